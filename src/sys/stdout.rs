//! Taking stdout away from the C libraries.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;

/// Returns the only descriptor for what stdout was. Descriptor 1 then leads where stderr does.
pub fn take() -> io::Result<File> {
    let taken = io::stdout().as_fd().try_clone_to_owned()?;
    // SAFETY: both descriptors are open, and stdout stays open, so nothing that borrows it is left dangling.
    if unsafe { libc::dup2(libc::STDERR_FILENO, libc::STDOUT_FILENO) } < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(taken.into())
}
