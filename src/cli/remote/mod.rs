//! The flags that put an end on another host.

pub mod agent;
pub mod server_flags;

use super::values::Parsed;
use super::workload::Style;
use crate::model::error::{Result, bail};
use crate::remote::Places;
use crate::ssh::{Program, login};

const ENDS: &str = "Ends";

/// The long names of the flags that say where to log in and what to run there. No suite's file may hold them.
pub const LOGIN_FLAGS: &[&str] = &["ssh", "from", "remote-program", "copy-program"];

#[derive(clap::Args, Clone, Debug, Default)]
pub struct RemoteFlags {
    /// Start the server through ssh, on HOST or at this login. HOST may then be USER@HOST
    #[arg(long, value_name = "LOGIN", require_equals = true, value_parser = checked_login, help_heading = ENDS)]
    ssh: Option<Option<String>>,
    /// Run the client on this host, through ssh. The output and the files stay here
    #[arg(long, value_name = "LOGIN", value_parser = checked_login, help_heading = ENDS)]
    pub from: Option<String>,
    /// With --ssh, the server's flags for path, cores and memory [default: the same as this command's]
    #[arg(long, value_name = "FLAGS", allow_hyphen_values = true, help_heading = ENDS)]
    pub server_flags: Option<String>,
    /// The path of rdmabench on those hosts [default: the same as here, or else the one in their PATH]
    #[arg(long, value_name = "PATH", help_heading = ENDS)]
    remote_program: Option<String>,
    /// Copy this binary to those hosts that lack it, into ~/.cache/rdmabench
    #[arg(long, conflicts_with = "remote_program", help_heading = ENDS)]
    copy_program: bool,
}

/// An IPv6 address may stand in brackets, which ssh does not take.
fn checked_login(text: &str) -> Parsed<String> {
    let (user, host) = text.split_at(text.find('@').map_or(0, |at| at + 1));
    let address = host
        .strip_prefix('[')
        .and_then(|rest| rest.strip_suffix(']'));
    let login = format!("{user}{}", address.unwrap_or(host));
    if login::is_login(&login) {
        Ok(login)
    } else {
        Err(login::refusal(text))
    }
}

impl RemoteFlags {
    pub fn starts_server(&self) -> bool {
        self.ssh.is_some()
    }

    pub fn is_used(&self) -> bool {
        self.starts_server() || self.from.is_some()
    }

    pub fn check(&self, host: Option<&str>, style: Style) -> Result<()> {
        if self.server_flags.is_some() && !self.starts_server() {
            bail!(
                Usage,
                "--server-flags is for a server that --ssh starts; add --ssh, or give them to the server"
            );
        }
        if !self.is_used() {
            if self.remote_program.is_some() || self.copy_program {
                bail!(
                    Usage,
                    "--remote-program and --copy-program are for --ssh or --from; add one"
                );
            }
            return Ok(());
        }
        if style == Style::Perftest {
            bail!(
                Usage,
                "--ssh and --from are not for perftest's names; use them as in `rdmabench write-bw --ssh HOST`"
            );
        }
        let Some(host) = host else {
            bail!(
                Usage,
                "--ssh and --from need the server's HOST, as in `--ssh --from node2 node1`"
            );
        };
        if let Err(cause) = checked_login(host) {
            bail!(Usage, "{cause}");
        }
        if host.contains('@') && self.ssh != Some(None) {
            bail!(
                Usage,
                "nothing logs in at {host}; leave out its user, or give a plain --ssh"
            );
        }
        Ok(())
    }

    /// None if no end is started through ssh. The flags have passed [`Self::check`].
    pub fn places(&self, host: Option<&str>) -> Result<Option<Places>> {
        let Some(Ok(host)) = host.filter(|_| self.is_used()).map(checked_login) else {
            return Ok(None);
        };
        Ok(Some(Places {
            host: login::without_user(&host).into(),
            server: self.ssh.clone().map(|login| login.unwrap_or(host)),
            client: self.from.clone(),
            program: Program::choose(self.remote_program.as_deref(), self.copy_program)?,
        }))
    }
}
