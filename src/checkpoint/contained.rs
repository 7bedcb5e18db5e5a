//! Running the tokenizers crate, which panics on some damaged files.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

thread_local! {
    static CONTAINING: Cell<bool> = const { Cell::new(false) };
}

/// Turns a panic in `call` into an error, and keeps it off standard error. Other panics are reported as before.
pub fn contained<T>(call: impl FnOnce() -> tokenizers::Result<T>) -> tokenizers::Result<T> {
    static HOOK: Once = Once::new();
    if !std::thread::panicking() {
        HOOK.call_once(|| {
            let report = panic::take_hook();
            panic::set_hook(Box::new(move |info| {
                if !CONTAINING.get() {
                    report(info);
                }
            }));
        });
    }
    let outer = CONTAINING.replace(true);
    let result = panic::catch_unwind(AssertUnwindSafe(call));
    CONTAINING.set(outer);
    result.unwrap_or_else(|_| Err("its file is damaged".into()))
}
