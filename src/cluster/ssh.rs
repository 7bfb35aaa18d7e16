//! Starting the ranks of `--hosts`. A remote shell sees only the program's path; all else comes through stdin.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::net::IpAddr;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::listener::own_host;
use crate::host::route;
use crate::model::error::{Result, error};
use crate::sys::wait;

/// sshd and the name service cope badly with a flood.
const MAX_STARTING: usize = 64;
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
const STDERR_TAIL_BYTES: i64 = 400;

/// What a rank that was started through ssh needs to know. It is one line of JSON.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Briefing {
    pub rank: u32,
    pub size: u32,
    /// Null for the address that ssh came from.
    pub coordinator: Option<String>,
    pub port: u16,
    pub flow_port: Option<u16>,
    pub join_timeout: Duration,
    pub secret: Vec<u8>,
    /// `TEST [FLAGS]`.
    pub test: Vec<String>,
}

impl Briefing {
    /// Reads it from stdin. When that closes, the coordinator or ssh has gone, and this process ends.
    pub fn receive() -> Result<Self> {
        let line = std::io::stdin()
            .lines()
            .next()
            .and_then(Result::ok)
            .unwrap_or_default();
        let mut briefing: Self = serde_json::from_str(&line).map_err(|cause| {
            error!(Usage, "the briefing from --hosts is unreadable ({cause}); install one version on all hosts")
        })?;
        std::thread::spawn(|| {
            let _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
            std::process::exit(1)
        });
        briefing.coordinator = briefing.coordinator.or_else(ssh_client_address);
        Ok(briefing)
    }
}

/// The address that ssh came from, which sshd puts first in `SSH_CONNECTION`.
fn ssh_client_address() -> Option<String> {
    let connection = std::env::var("SSH_CONNECTION").ok()?;
    connection.split(' ').next().map(String::from)
}

struct Started {
    child: Child,
    stderr: File,
}

pub struct Launch {
    pub hosts: Vec<String>,
    /// The path of rdmabench on them.
    program: String,
    pub briefing: Briefing,
    started: Vec<Started>,
}

/// This machine needs no sshd to take part under its own name or address.
fn is_this_host(host: &str) -> bool {
    let is_own = |address: IpAddr| !address.is_loopback() && route::interface_of(address).is_some();
    host.eq_ignore_ascii_case(&own_host()) || host.parse().is_ok_and(is_own)
}

impl Launch {
    pub fn new(hosts: Vec<String>, program: String, briefing: Briefing) -> Self {
        Self {
            hosts,
            program,
            briefing,
            started: Vec::new(),
        }
    }

    /// Starts further ranks, so that at most `MAX_STARTING` are starting at once. `settled` counts those that
    /// have joined or failed. Returns whether it started any.
    pub fn advance(&mut self, settled: usize) -> Result<bool> {
        let waiting = self.started.len()..self.hosts.len().min(settled + MAX_STARTING);
        for rank in waiting.clone() {
            let started = self.start(rank).map_err(|cause| {
                error!(
                    Resource,
                    "cannot run ssh for {}: {cause}; check that it is installed", self.hosts[rank]
                )
            })?;
            self.started.push(started);
        }
        Ok(!waiting.is_empty())
    }

    pub fn has_started(&self, rank: u32) -> bool {
        (rank as usize) < self.started.len()
    }

    fn start(&self, rank: usize) -> std::io::Result<Started> {
        let host = &self.hosts[rank];
        let mut briefing = Briefing {
            rank: rank as u32,
            ..self.briefing.clone()
        };
        let mut command = Command::new("ssh");
        if is_this_host(host) {
            command = Command::new(std::env::current_exe()?);
            command.args(["cluster", "--briefed"]);
            briefing.coordinator.get_or_insert("127.0.0.1".into());
        } else {
            let connect_timeout = format!(
                "ConnectTimeout={}",
                (briefing.join_timeout.as_secs() / 2).max(1)
            );
            let line = format!(
                "exec '{}' cluster --briefed",
                self.program.replace('\'', r"'\''")
            );
            command.args([
                "-T",
                "-o",
                "BatchMode=yes",
                "-o",
                &connect_timeout,
                "--",
                host,
                &line,
            ]);
        }
        let stderr = tempfile::tempfile()?;
        // In a group of its own, so that Ctrl-C reaches the coordinator alone, which then ends the ranks.
        command
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(stderr.try_clone()?);
        let mut child = command.spawn()?;
        // A child that is already gone shows in its exit status.
        if let Some(stdin) = &mut child.stdin {
            let _ = writeln!(stdin, "{}", serde_json::json!(briefing));
        }
        Ok(Started { child, stderr })
    }

    /// How the rank's process ended, and the last line of its stderr, if it has ended.
    pub fn exit_reason(&mut self, rank: u32) -> Option<String> {
        let Started { child, stderr } = self.started.get_mut(rank as usize)?;
        let status = child.try_wait().ok()??;
        let mut tail = Vec::new();
        let _ = stderr
            .seek(SeekFrom::End(-STDERR_TAIL_BYTES))
            .or_else(|_| stderr.seek(SeekFrom::Start(0)));
        let _ = stderr.read_to_end(&mut tail);
        let tail = String::from_utf8_lossy(&tail);
        let last_line = tail
            .lines()
            .map(str::trim)
            .rfind(|line| !line.is_empty())
            .unwrap_or("nothing was printed");
        let fix = if status.code() == Some(127) {
            "; install it there, or give --remote-program"
        } else {
            ""
        };
        Some(format!("starting it ended with {status}: {last_line}{fix}"))
    }
}

impl Drop for Launch {
    fn drop(&mut self) {
        // A rank exits when its stdin closes.
        for started in &mut self.started {
            drop(started.child.stdin.take());
        }
        let deadline = Instant::now() + CLOSE_TIMEOUT;
        for Started { child, .. } in &mut self.started {
            while matches!(child.try_wait(), Ok(None)) && wait::until(deadline).is_some() {
                std::thread::sleep(Duration::from_millis(5));
            }
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}
