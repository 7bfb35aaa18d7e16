//! The first line that a started process prints. A login script may print others before it.

use std::fs::File;
use std::io::Write;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::model::error::{Result, error};
use crate::sys;

pub(super) const MARK: &str = "rdmabench-greeting ";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Greeting {
    pub version: String,
    /// The address that ssh reached the host at, and the one that it came from, if sshd has said.
    pub own_address: Option<IpAddr>,
    pub callers_address: Option<IpAddr>,
}

impl Greeting {
    pub fn own() -> Self {
        // It holds the caller's address and port, and then this host's.
        let connection = std::env::var("SSH_CONNECTION").unwrap_or_default();
        let address = |field| {
            connection
                .split(' ')
                .nth(field)?
                .split('%')
                .next()?
                .parse()
                .ok()
        };
        Self {
            version: env!("CARGO_PKG_VERSION").into(),
            own_address: address(2),
            callers_address: address(0),
        }
    }
}

/// Greets the process that started this one, and returns the way to it. From now on stdout leads to stderr, so
/// that nothing which a provider prints can get between the messages.
pub fn greet() -> Result<File> {
    let failed = |cause| error!(Resource, "cannot write to ssh: {cause}");
    let mut way_home = sys::stdout::take().map_err(failed)?;
    let line = format!("\n{MARK}{}\n", serde_json::json!(Greeting::own()));
    way_home.write_all(line.as_bytes()).map_err(failed)?;
    Ok(way_home)
}
