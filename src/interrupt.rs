//! Giving up a long call from the thread that made it.

use std::cell::Cell;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use crate::error::{Error, Result};

/// Asking can be costly, so short calls never do.
const INTERVAL: Duration = Duration::from_millis(50);

#[derive(Clone, Copy)]
struct Watch {
    give_up: fn() -> bool,
    due: Instant,
}

thread_local! {
    static WATCH: Cell<Option<Watch>> = const { Cell::new(None) };
}

/// Puts the outer watch back, also after a panic.
struct Restore(Option<Watch>);

impl Drop for Restore {
    fn drop(&mut self) {
        WATCH.set(self.0);
    }
}

/// Runs `work`, whose calls fail with [`Error::Interrupted`] once `give_up` returns true.
///
/// `give_up` is called on this thread, at most every 50 ms: between batches, while waiting for a generation and
/// during downloads.
///
/// ```no_run
/// use std::sync::atomic::{AtomicBool, Ordering};
/// static CANCELLED: AtomicBool = AtomicBool::new(false);
/// let t5 = headwise::Generator::load("google-t5/t5-small")?;
/// let german = headwise::interruptible(|| CANCELLED.load(Ordering::Relaxed), || t5.translate(&["Hi."], "en", "de"))?;
/// # Ok::<(), headwise::Error>(())
/// ```
pub fn interruptible<T>(give_up: fn() -> bool, work: impl FnOnce() -> T) -> T {
    let _outer = Restore(WATCH.replace(Some(Watch { give_up, due: Instant::now() + INTERVAL })));
    work()
}

pub fn check() -> Result<()> {
    let Some(watch) = WATCH.get().filter(|watch| watch.due <= Instant::now()) else { return Ok(()) };
    if (watch.give_up)() {
        return Err(Error::Interrupted);
    }
    WATCH.set(Some(Watch { due: Instant::now() + INTERVAL, ..watch }));
    Ok(())
}

/// The next message, or `None` if the sender is gone.
pub fn receive<T>(messages: &Receiver<T>) -> Result<Option<T>> {
    loop {
        check()?;
        match messages.recv_timeout(INTERVAL) {
            Err(RecvTimeoutError::Timeout) => {}
            received => return Ok(received.ok()),
        }
    }
}
