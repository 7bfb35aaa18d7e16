//! Waiting for descriptors, and the signals that cut a wait short.

use std::fs::File;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::sync::atomic::{AtomicI32, AtomicU64, Ordering};
use std::sync::{Once, OnceLock};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use signal_hook::low_level;

use crate::model::error::{Error, Result, bail};
use crate::text::output;

/// No sleep is longer, so that every thread sees a signal this soon.
pub const SLICE: Duration = Duration::from_millis(100);
/// Signals this soon after the first are the same request. `timeout` sends two, a closing terminal several,
/// and a user may press Ctrl-C twice. It is ample time to tell the peer and write the report.
const ONE_REQUEST: Duration = Duration::from_secs(5);
/// With the real-time signals, all that would end the process and do not mean that it has crashed.
const ENDING_SIGNALS: [i32; 14] = [
    libc::SIGHUP,
    libc::SIGINT,
    libc::SIGQUIT,
    libc::SIGABRT,
    libc::SIGUSR1,
    libc::SIGUSR2,
    libc::SIGALRM,
    libc::SIGTERM,
    libc::SIGSTKFLT,
    libc::SIGXCPU,
    libc::SIGVTALRM,
    libc::SIGPROF,
    libc::SIGIO,
    libc::SIGPWR,
];

/// The first signal, or 0.
static CAUGHT: AtomicI32 = AtomicI32::new(0);
/// When it came, in milliseconds since signals were first caught.
static CAUGHT_AT_MS: AtomicU64 = AtomicU64::new(u64::MAX);
static STOPPED_BECAUSE: OnceLock<Error> = OnceLock::new();

/// From now on, a signal that would end the process fails [`check_signals`] instead. One that comes more than
/// [`ONE_REQUEST`] after the first ends the process at once.
pub fn catch_signals() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        // A caught signal no longer ends a write that is blocked, so this thread must not make one.
        output::detach();
        let _ = unblock_stderr();
        let origin = Instant::now();
        let real_time = libc::SIGRTMIN()..=libc::SIGRTMAX();
        for signal in ENDING_SIGNALS.into_iter().chain(real_time) {
            // What `nohup` ignores stays ignored, and a profiler keeps its handler. SIGINT is the exception:
            // a script's shell ignores it in every background job, and scripts stop those jobs with it.
            if signal == libc::SIGINT || has_default_action(signal) {
                // SAFETY: the handler only reads the clock, uses atomics and calls `_exit`, all of which are
                // async-signal-safe. Registering fails only for a signal that an emulator keeps for itself.
                let _ = unsafe { low_level::register(signal, move || on_signal(signal, origin)) };
            }
        }
    });
}

/// Providers print to stderr by themselves, from whichever thread called them. If it is a pipe, this makes such
/// a write fail when the pipe is full, where it would wait. The pipe is opened anew, since other processes share
/// the flags of the inherited descriptor. Our own lines still wait for room, on their spool's thread.
fn unblock_stderr() -> std::io::Result<()> {
    let path = "/proc/self/fd/2";
    if std::fs::metadata(path)?.file_type().is_fifo() {
        let pipe = File::options()
            .write(true)
            .custom_flags(libc::O_NONBLOCK)
            .open(path)?;
        // SAFETY: both descriptors are open, and stderr goes on naming the same pipe.
        unsafe { libc::dup2(pipe.as_raw_fd(), libc::STDERR_FILENO) };
    }
    Ok(())
}

/// Makes a write past `ulimit -f` fail like any other, where it would kill the process. Rust's runtime has done
/// the same for SIGPIPE.
pub fn survive_failed_writes() {
    // SAFETY: ignoring a signal installs no code.
    unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
}

fn has_default_action(signal: i32) -> bool {
    // SAFETY: zeroes are a valid `sigaction`, and with no new action the call only fills in the old one.
    unsafe {
        let mut old: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut old) == 0
            && old.sa_sigaction == libc::SIG_DFL
    }
}

fn on_signal(signal: i32, origin: Instant) {
    let now_ms = origin.elapsed().as_millis() as u64;
    let first_ms = CAUGHT_AT_MS.fetch_min(now_ms, Ordering::Relaxed);
    if Duration::from_millis(now_ms.saturating_sub(first_ms)) > ONE_REQUEST {
        low_level::exit(128 + signal);
    }
    let _ = CAUGHT.compare_exchange(0, signal, Ordering::Relaxed, Ordering::Relaxed);
    output::hurry();
}

/// Ends the run as a signal would, for another cause.
pub fn stop(cause: Error) {
    let _ = STOPPED_BECAUSE.set(cause);
}

pub fn check_signals() -> Result<()> {
    if let Some(cause) = STOPPED_BECAUSE.get() {
        return Err(cause.clone());
    }
    match CAUGHT.load(Ordering::Relaxed) {
        0 => Ok(()),
        libc::SIGINT => bail!(Interrupted, "interrupted by SIGINT"),
        signal => match low_level::signal_name(signal) {
            Some(name) => bail!(Terminated, "ended by {name}"),
            None => bail!(Terminated, "ended by signal {signal}"),
        },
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
