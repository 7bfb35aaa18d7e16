//! Waiting for descriptors, and the signals that cut a wait short.

use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::model::error::{Result, bail};

/// No sleep is longer, so that every thread sees a signal this soon.
pub const SLICE: Duration = Duration::from_millis(100);

static CAUGHT: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);

/// From now on, a first SIGINT or SIGTERM fails [`check_signals`], and a second ends the process at once.
pub fn catch_signals() {
    let seen = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        register(signal, &seen).expect("SIGINT and SIGTERM can be caught");
    }
}

/// Handlers run in the order of registration, so the shutdown sees only an earlier signal's flag.
fn register(signal: i32, seen: &Arc<AtomicBool>) -> std::io::Result<()> {
    signal_hook::flag::register_conditional_shutdown(signal, 128 + signal, seen.clone())?;
    signal_hook::flag::register(signal, seen.clone())?;
    signal_hook::flag::register_usize(signal, CAUGHT.clone(), signal as usize)?;
    Ok(())
}

pub fn check_signals() -> Result<()> {
    match CAUGHT.load(Ordering::Relaxed) as i32 {
        0 => Ok(()),
        SIGINT => bail!(Interrupted, "interrupted by SIGINT"),
        _ => bail!(Terminated, "ended by SIGTERM"),
    }
}

pub fn for_reading(fd: BorrowedFd) -> PollFd {
    PollFd::from_borrowed_fd(fd, PollFlags::IN)
}

/// Sleeps until one of `fds` is ready, for `longest` or a [`SLICE`] at most. It does not say which.
pub fn any(fds: &mut [PollFd], longest: Duration) {
    let timeout = longest.min(SLICE).try_into().ok();
    let _ = poll(fds, timeout.as_ref());
}

pub fn readable(fd: BorrowedFd, longest: Duration) {
    any(&mut [for_reading(fd)], longest);
}

/// The time left until `deadline`, or None once it has passed.
pub fn until(deadline: Instant) -> Option<Duration> {
    deadline.checked_duration_since(Instant::now())
}

pub fn sleep(duration: Duration) -> Result<()> {
    let deadline = Instant::now() + duration;
    while let Some(left) = until(deadline) {
        check_signals()?;
        any(&mut [], left);
    }
    Ok(())
}
