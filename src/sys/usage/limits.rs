//! The process's limits on files and locked memory, and telling when a limit is what made a call fail.

use std::io;

use rustix::io::Errno;
use rustix::process::{Resource, getrlimit, setrlimit};

use super::cgroup;
use crate::model::error::{Result, bail};
use crate::sys::sysfs::{Folder, field};

const CAP_IPC_LOCK: u32 = 14;
/// A run holds the standard streams, a pipe for signals, its sockets, and two descriptors for each open device.
const FEWEST_FILES: u64 = 16;

/// Raises the soft limits on files and locked memory to the hard ones, which any process may do.
pub fn raise_soft_limits() {
    for resource in [Resource::Nofile, Resource::Memlock] {
        let mut limit = getrlimit(resource);
        limit.current = limit.maximum;
        // Where a sandbox forbids this, a run that meets the old limit names it.
        let _ = setrlimit(resource, limit);
    }
}

/// The limit on locked memory in bytes, if there is one and it binds this process.
pub fn locked_memory_limit() -> Option<u64> {
    if may_lock_anything(&Folder::new("/proc")) == Some(true) {
        return None;
    }
    getrlimit(Resource::Memlock).current
}

/// `CAP_IPC_LOCK` lifts the limit, but only in the first user namespace.
pub fn may_lock_anything(proc: &Folder) -> Option<bool> {
    let status = proc.text("self/status")?;
    let capabilities = u64::from_str_radix(&field(&status, "CapEff")?, 16).ok()?;
    let has_capability = capabilities & (1 << CAP_IPC_LOCK) != 0;
    let uid_map = proc.text("self/uid_map");
    let in_first_namespace = uid_map.is_none_or(|map| map.ends_with(" 4294967295"));
    Some(has_capability && in_first_namespace)
}

/// Fails if no run could open its files. The RDMA libraries would report that as a missing device or module.
pub fn check_file_limit() -> Result<()> {
    if let Some(files @ ..FEWEST_FILES) = getrlimit(Resource::Nofile).current {
        bail!(
            Resource,
            "a run needs at least {FEWEST_FILES} open files. {}",
            file_limit_advice(files)
        );
    }
    Ok(())
}

fn file_limit_advice(files: u64) -> String {
    format!(
        "The limit on open files is {files}; raise it with `ulimit -n`, in /etc/security/limits.conf or with LimitNOFILE"
    )
}

/// The limit that made a call on `device` fail and how to raise it, if the cause is a limit on files or RDMA objects.
pub fn limit_behind(cause: &io::Error, device: &str) -> Option<String> {
    match Errno::from_io_error(cause)? {
        Errno::MFILE => getrlimit(Resource::Nofile).current.map(file_limit_advice),
        Errno::NFILE => Some("The host has no file left to open; raise fs.file-max".into()),
        // This is what the kernel's `rdmacg_try_charge` returns.
        Errno::AGAIN => {
            let limits = cgroup::rdma_limits(device);
            if limits.is_empty() {
                return None;
            }
            Some(format!(
                "The rdma cgroup limits {device} to {}; raise that, or lower -q or --threads",
                limits.join(" and ")
            ))
        }
        _ => None,
    }
}
