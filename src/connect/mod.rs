//! One end's queues and memory, and the two routes that connect them: by hand, and through rdma_cm.

pub mod cm;
mod describe;
mod direct_check;
mod endpoint;
mod lane;
mod manual;
mod posting;
mod seat;
mod site;
mod through_cm;
mod wire;

use std::io::ErrorKind;

use rustix::process::{Resource, getrlimit};

pub use endpoint::{Endpoint, Sentinel};
pub use lane::{CREDIT_RECORD_BYTES, CreditLink, Lane};
pub use posting::check_inline_limit;
pub use site::{check_host, check_site};
pub use through_cm::CmPort;
pub use wire::{Keys, Wire};

use crate::error::{Error, error};
use crate::spec::Bytes;

/// Words a failure to make `what`, for a test that pins `pinned_bytes`.
pub fn resource_error(what: &str, device: &str, cause: &std::io::Error, pinned_bytes: u64) -> Error {
    let fix = match (cause.kind(), getrlimit(Resource::Memlock).current) {
        (ErrorKind::OutOfMemory | ErrorKind::PermissionDenied, Some(limit)) => format!(
            "The test must lock {pinned_bytes} bytes ({}) and its queues, and the memlock limit is {limit} bytes ({}). \
             Raise it with `ulimit -l unlimited`, in /etc/security/limits.conf or with LimitMEMLOCK, or lower -s or -q",
            Bytes(pinned_bytes),
            Bytes(limit)
        ),
        (ErrorKind::OutOfMemory, None) => "The host or the adapter is out of memory; lower -s, -q, -t or -r".into(),
        (ErrorKind::InvalidInput, _) => "The device refuses these sizes; lower -q, -t or -r".into(),
        (ErrorKind::Unsupported, _) => "The device does not support it".into(),
        _ => "See dmesg, and run `rdmabench doctor`".into(),
    };
    error!(Resource, "cannot make {what} on {device}: {cause}. {fix}")
}
