//! Plans: lists of dispatches that are recorded once and run many times. Knows nothing of what a kernel computes.
//!
//! A [`Recorder`] collects [`Dispatch`]es over named [`Memory`]. Building it gives a [`Plan`], whose pipelines
//! and bind groups all exist. Plans in a [`Pool`] share their scratch memory. A [`Submission`] runs plans on a [`Feed`].

mod cache;
mod placement;
mod plan;
mod pool;
mod profile;
mod recorder;
mod submission;

pub use cache::{PlanCache, bucket};
pub use plan::{Feed, Plan};
pub use pool::Pool;
pub use recorder::{Count, Dispatch, Input, Memory, Recorder};
pub use submission::{Pending, Submission};
