//! What came of one management request.

use super::mad::Data;

/// Why one request has no answer. Worded to follow the name of whoever was asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    #[error("does not answer")]
    Silent,
    #[error("stays busy")]
    Busy,
    #[error("rejects the request ({})", status_text(*.0))]
    Rejected(u16),
    #[error("sends a reply that does not fit the request")]
    Malformed,
    #[error("redirects requests in a circle, or to a GID without a LID")]
    BadRedirect,
}

pub type Answer<T = Data> = Result<T, Failure>;

fn status_text(status: u16) -> String {
    match status >> 2 & 7 {
        1 => "unsupported version".into(),
        2 | 3 => "unsupported attribute".into(),
        7 => "invalid value".into(),
        _ => format!("status {status:#06x}"),
    }
}
