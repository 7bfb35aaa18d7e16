//! Starting the ranks of `--hosts`. Each talks to the coordinator through its ssh, unless `--coordinator` names an
//! address to call.

use std::io::{self, BufRead, Write};
use std::net::{IpAddr, Ipv4Addr, Shutdown, SocketAddr, ToSocketAddrs};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::hub::Entrance;
use crate::control::Channel;
use crate::model::error::{Result, error};
use crate::model::spec::Role;
use crate::ssh::{self, Greeting, Process, Program, Stream};

/// sshd and the name service cope badly with a flood.
const MAX_STARTING: usize = 64;
/// In a flow's order, this stands for the coordinator's host.
const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

/// What a rank that was started through ssh needs to know. It is one line of JSON.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Briefing {
    pub rank: u32,
    pub size: u32,
    /// Null for the address that ssh came from.
    pub coordinator: Option<String>,
    /// Left out if the coordinator does not listen. A released rank then refuses the briefing at once.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    pub flow_port: Option<u16>,
    pub join_timeout: Duration,
    pub secret: Vec<u8>,
    /// `TEST [FLAGS]`.
    pub test: Vec<String>,
}

impl Briefing {
    /// Reads it from stdin.
    pub fn receive() -> Result<Self> {
        let mut line = String::new();
        let _ = io::stdin().lock().read_line(&mut line);
        let mut briefing: Self = serde_json::from_str(&line).map_err(|cause| {
            error!(Usage, "the briefing from --hosts is unreadable ({cause}); install one version on all hosts")
        })?;
        let callers_address = Greeting::own().callers_address;
        briefing.coordinator = briefing
            .coordinator
            .or(callers_address.map(|address| address.to_string()));
        Ok(briefing)
    }
}

/// Copies stdin to `sink`. When stdin closes, the coordinator or ssh has gone, and this process ends.
pub fn end_with_stdin(mut sink: impl Write + Send + 'static) {
    std::thread::spawn(move || {
        let _ = io::copy(&mut io::stdin(), &mut sink);
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        std::process::exit(1)
    });
}

/// A rank's channel to the coordinator, through stdin and stdout.
pub fn channel_through_ssh(timeout: Duration) -> Result<Channel> {
    let failed = |cause: io::Error| error!(Resource, "cannot make a socket pair: {cause}");
    let mut way_home = ssh::greet()?;
    let (socket, mut bridge) = UnixStream::pair().map_err(failed)?;
    end_with_stdin(bridge.try_clone().map_err(failed)?);
    std::thread::spawn(move || {
        let _ = io::copy(&mut bridge, &mut way_home);
        // This tells the closing channel that its last frame has left.
        bridge.shutdown(Shutdown::Both)
    });
    let greeting = Greeting::own();
    let [own, coordinators] = [greeting.own_address, greeting.callers_address]
        .map(|address| SocketAddr::new(address.unwrap_or(LOOPBACK), 0));
    Channel::over_stream(socket, Role::Server, own, coordinators, timeout).map_err(failed)
}

pub struct Launch {
    pub hosts: Vec<String>,
    program: Program,
    pub briefing: Briefing,
    started: Vec<Process>,
    /// Set whenever a part of the program has left for some host.
    is_copying: Arc<AtomicBool>,
}

impl Launch {
    pub fn new(hosts: Vec<String>, program: Program, briefing: Briefing) -> Self {
        Self {
            hosts,
            program,
            briefing,
            started: Vec::new(),
            is_copying: Arc::default(),
        }
    }

    /// Whether the ranks call the coordinator's port, and do not answer through ssh.
    pub fn needs_port(&self) -> bool {
        self.briefing.coordinator.is_some()
    }

    /// Starts further ranks, so that at most `MAX_STARTING` are starting at once. `settled` counts those that
    /// have joined or failed. Returns whether it started any, or a copy of the program has moved on.
    pub fn advance(&mut self, settled: usize, entrance: &Entrance) -> Result<bool> {
        let waiting = self.started.len()..self.hosts.len().min(settled + MAX_STARTING);
        for rank in waiting.clone() {
            let process = self.start(rank, entrance.clone())?;
            self.started.push(process);
        }
        Ok(self.is_copying.swap(false, Ordering::Relaxed) || !waiting.is_empty())
    }

    pub fn has_started(&self, rank: u32) -> bool {
        (rank as usize) < self.started.len()
    }

    fn start(&self, rank: usize, entrance: Entrance) -> Result<Process> {
        let login = self.hosts[rank].clone();
        let briefing = Briefing {
            rank: rank as u32,
            ..self.briefing.clone()
        };
        let arguments = ["cluster", "--briefed"];
        let (process, mut stream) =
            ssh::start(&login, &self.program, &arguments, briefing.join_timeout / 2)?;
        let is_copying = self.is_copying.clone();
        // A rank that has gone shows in its exit status, so this thread's errors are not needed.
        let brief_and_admit = move || -> io::Result<()> {
            stream.deliver_program(|| is_copying.store(true, Ordering::Relaxed))?;
            let line = format!("{}\n", serde_json::json!(briefing));
            stream.socket.write_all(line.as_bytes())?;
            if briefing.port.is_none() {
                let channel = channel_to_rank(&login, stream, entrance.timeout())?;
                entrance.admit(channel);
            }
            Ok(())
        };
        std::thread::Builder::new()
            .spawn(brief_and_admit)
            .map_err(|cause| {
                error!(
                    Resource,
                    "cannot start a thread: {cause}; raise `ulimit -u`"
                )
            })?;
        Ok(process)
    }

    /// How the rank's process ended, and the last line of its stderr, if it has ended.
    pub fn exit_reason(&mut self, rank: u32) -> Option<String> {
        let reason = self.started.get_mut(rank as usize)?.exit_reason()?;
        Some(format!("starting it {reason}"))
    }
}

/// The channel's peer address is the one at which other ranks will call this one.
fn channel_to_rank(login: &str, mut stream: Stream, timeout: Duration) -> io::Result<Channel> {
    let greeting = stream.receive_greeting()?;
    let address = match greeting.own_address {
        _ if ssh::is_this_host(login) => LOOPBACK,
        Some(address) => address,
        None => {
            let mut addresses = (ssh::login::without_user(login), 0).to_socket_addrs()?;
            addresses.next().ok_or(io::ErrorKind::NotFound)?.ip()
        }
    };
    let [own, ranks] = [LOOPBACK, address].map(|address| SocketAddr::new(address, 0));
    Channel::over_stream(stream.socket, Role::Client, own, ranks, timeout)
}

impl Drop for Launch {
    /// All are told before any is waited for.
    fn drop(&mut self) {
        self.started.iter_mut().for_each(Process::hang_up);
    }
}
