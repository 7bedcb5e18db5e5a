//! Plans: lists of dispatches that are recorded once and run many times. Knows nothing of what a kernel computes.
//!
//! A [`Recorder`] collects [`Dispatch`]es over named [`Memory`]. Building it gives a [`Plan`], whose scratch memory
//! comes from a [`Pool`] and whose pipelines and bind groups all exist. A [`Submission`] runs plans on a [`Feed`].

mod cache;
mod plan;
mod pool;
mod profile;
mod recorder;
mod submission;

pub use cache::PlanCache;
pub use plan::{Feed, Plan};
pub use pool::Pool;
pub use recorder::{Count, Dispatch, Input, Memory, Recorder};
pub use submission::{Pending, Submission};
