//! Starting rdmabench on another host, for `--ssh`, `--from` and `cluster --hosts`.
//!
//! The remote shell sees the program's path and fixed words, and nothing else. All that the user typed goes
//! through stdin, and the remote process ends when stdin closes, so none is left behind.

mod greeting;
pub mod login;
mod process;
mod program;

use std::net::IpAddr;
use std::process::Command;
use std::time::Duration;

pub use greeting::{Greeting, greet};
pub use process::{Process, Stream};
pub use program::Program;

use crate::host::route;
use crate::model::error::{Result, bail, error};

/// This machine needs no sshd to take part under its own name or address.
pub fn is_this_host(login: &str) -> bool {
    let is_own = |address: IpAddr| !address.is_loopback() && route::interface_of(address).is_some();
    let own_name = rustix::system::uname();
    login.eq_ignore_ascii_case(&own_name.nodename().to_string_lossy())
        || login.parse().is_ok_and(is_own)
}

/// Starts `program` with `arguments` at `login`. It does not wait for the login.
pub fn start(
    login: &str,
    program: &Program,
    arguments: &[&'static str],
    connect_timeout: Duration,
) -> Result<(Process, Stream)> {
    if !login::is_login(login) {
        bail!(Usage, "{}", login::refusal(login));
    }
    if is_this_host(login) {
        let mut command = Command::new(program::own_path()?);
        // If the user came here through ssh, that connection says nothing about this process.
        command.args(arguments).env_remove("SSH_CONNECTION");
        return Process::start(command, None)
            .map_err(|cause| error!(Resource, "cannot start a second process: {cause}"));
    }
    let connect_timeout = format!("ConnectTimeout={}", connect_timeout.as_secs().max(1));
    let mut command = Command::new("ssh");
    command.args(["-T", "-o", "BatchMode=yes", "-o", &connect_timeout]);
    command.args(["--", login, &program.shell_line(arguments)]);
    Process::start(command, program.bytes()).map_err(|cause| {
        error!(
            Resource,
            "cannot run ssh for {login}: {cause}; check that it is installed"
        )
    })
}
