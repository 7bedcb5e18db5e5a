//! The golden-output harness and the benchmark. They serve this crate's binaries and tests, and are no stable API.

#[cfg(feature = "cli")]
pub mod bench;
mod compare;
pub mod golden;
pub mod hooks;
pub mod kernels;
pub mod shapes;

use crate::error::{Result, error};

static WEIGHTS: include_dir::Dir<'static> = include_dir::include_dir!("$CARGO_MANIFEST_DIR/weights");

/// The tiny checkpoint of this name.
fn tiny(name: &str) -> Result<&'static include_dir::Dir<'static>> {
    WEIGHTS.get_dir(name).ok_or_else(|| error!(Options, "there is no tiny checkpoint `{name}`"))
}
