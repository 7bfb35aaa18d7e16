//! An agent as the command at home sees it: a process on another host, which runs one end.

use std::io::ErrorKind;
use std::time::{Duration, Instant};

use crossbeam::channel::{Receiver, RecvTimeoutError, Sender, bounded, unbounded};

use super::message::{Event, Order};
use super::wire::{self, BEAT_PERIOD, Pulse};
use crate::host::facts::site;
use crate::model::error::{Error, Result, bail, error};
use crate::model::spec::Role;
use crate::ssh::{self, Greeting, Process, Program};
use crate::sys::wait;
use crate::text::output::{self, printable};

/// A login may take this many time-outs, since it can wait for a name service or a home folder.
const LOGIN_TIMEOUTS: u32 = 3;
const MIN_LOGIN_TIME: Duration = Duration::from_secs(10);
const MAX_RELAYED_LINES: usize = 10;

pub struct Agent {
    /// Such as `the server on node1`.
    pub name: String,
    login: String,
    timeout: Duration,
    process: Process,
    pulse: Pulse,
    greetings: Receiver<Greeting>,
    orders: Sender<Order>,
    /// An error says why a message could not be read.
    events: Receiver<Result<Event, String>>,
    /// How much ssh and the login had printed on stderr when the agent greeted.
    banner_bytes: Option<u64>,
}

impl Agent {
    /// Does not wait for the login, so that both ends can log in at once.
    pub fn start(role: Role, login: &str, program: &Program, timeout: Duration) -> Result<Self> {
        let (process, mut stream) = ssh::start(login, program, &["agent"], timeout)?;
        let (orders, unsent) = unbounded();
        let (received, events) = unbounded();
        let (greeted, greetings) = bounded(1);
        let pulse = Pulse::new();
        let its_pulse = pulse.clone();
        // Any other error than a senseless message shows in how ssh exits.
        wire::spawn(move || -> std::io::Result<()> {
            stream.deliver_program(|| its_pulse.renew())?;
            let greeting = stream.receive_greeting()?;
            its_pulse.renew();
            let sink = stream.socket.try_clone()?;
            wire::spawn(move || wire::write_all(&unsent, sink)).map_err(std::io::Error::other)?;
            let _ = greeted.send(greeting);
            let ending = wire::read_all(stream.socket, &its_pulse, |event| {
                drop(received.send(Ok(event)))
            });
            if let Err(cause) = &ending
                && cause.kind() == ErrorKind::InvalidData
            {
                let _ = received.send(Err(cause.to_string()));
            }
            ending
        })?;
        let agent = Self {
            name: format!("the {role} on {login}"),
            login: login.into(),
            // A few heartbeats may be late.
            timeout: timeout.max(BEAT_PERIOD * 4),
            process,
            pulse,
            greetings,
            orders,
            events,
            banner_bytes: None,
        };
        let thresholds = site::counter_thresholds();
        agent.send(Order::Begin {
            patience: agent.patience(),
            counter_thresholds: thresholds.file.is_some().then(|| thresholds.clone()),
        });
        Ok(agent)
    }

    pub fn is_on(&self, host: &str) -> bool {
        ssh::login::without_user(&self.login) == host
    }

    /// How long a login, or an answer that needs no traffic, may take.
    pub fn patience(&self) -> Duration {
        (self.timeout * LOGIN_TIMEOUTS).max(MIN_LOGIN_TIME)
    }

    pub fn wait_for_greeting(&mut self) -> Result<Greeting> {
        let greeting = loop {
            wait::check_signals()?;
            match self.greetings.recv_timeout(wait::SLICE) {
                Ok(greeting) => break greeting,
                Err(RecvTimeoutError::Disconnected) => {
                    let reason = self.exit_reason();
                    bail!(Peer, "cannot start {}: it {reason}", self.name)
                }
                Err(RecvTimeoutError::Timeout) if self.pulse.silence() > self.patience() => bail!(
                    Peer,
                    "cannot start {}: nothing came from it within {} s; check `ssh {} true`, or raise --timeout",
                    self.name,
                    self.patience().as_secs_f64(),
                    self.login
                ),
                Err(RecvTimeoutError::Timeout) => {}
            }
        };
        self.banner_bytes = Some(self.process.stderr_bytes());
        let own_version = Greeting::own().version;
        if greeting.version != own_version {
            bail!(
                Peer,
                "{} is rdmabench {:.40}, and this is {own_version}; install one version, or give --copy-program",
                self.name,
                greeting.version
            );
        }
        Ok(greeting)
    }

    /// An agent that has gone shows at the next [`Self::next_event`].
    pub fn send(&self, order: Order) {
        let _ = self.orders.send(order);
    }

    /// The next event, if one comes within `max_wait`. Fails if the agent is lost.
    pub fn next_event(&mut self, max_wait: Duration) -> Result<Option<Event>> {
        match self.events.recv_timeout(max_wait) {
            Ok(Ok(event)) => Ok(Some(event)),
            Ok(Err(cause)) => Err(self.senseless(&cause)),
            Err(RecvTimeoutError::Disconnected) => {
                let reason = self.exit_reason();
                bail!(Peer, "{} was lost: it {reason}", self.name)
            }
            Err(RecvTimeoutError::Timeout) if self.pulse.silence() > self.timeout => bail!(
                Peer,
                "{} has been silent for {} s: its process is stopped, or the ssh connection is down. \
                 Check both, or raise --timeout",
                self.name,
                self.timeout.as_secs_f64()
            ),
            Err(RecvTimeoutError::Timeout) => Ok(None),
        }
    }

    /// Waits for the answer to `Serve`.
    pub fn wait_for_port(&mut self) -> Result<Result<u16>> {
        let deadline = Instant::now() + self.patience();
        while wait::until(deadline).is_some() {
            wait::check_signals()?;
            if let Some(Event::Listening(port)) = self.next_event(wait::SLICE)? {
                return Ok(port);
            }
        }
        bail!(
            Peer,
            "{} did not start to listen; run `rdmabench doctor` there, or raise --timeout",
            self.name
        )
    }

    fn senseless(&self, cause: &str) -> Error {
        error!(
            Protocol,
            "{} sent what this version cannot read ({cause:.200}); install one build on both hosts, or give --copy-program",
            self.name
        )
    }

    fn exit_reason(&mut self) -> String {
        self.process.wait_briefly();
        self.process
            .exit_reason()
            .unwrap_or_else(|| "closed its output".into())
    }

    pub fn hang_up(&mut self) {
        self.process.hang_up();
    }
}

impl Drop for Agent {
    /// Providers print to stderr by themselves, and their words may be all that explains a failure.
    fn drop(&mut self) {
        let Some(banner_bytes) = self.banner_bytes else {
            // It has had no order, so it has nothing to finish.
            return self.process.kill();
        };
        self.process.wait_briefly();
        let mut lines = self.process.last_lines(banner_bytes);
        lines.dedup();
        for line in &lines[lines.len().saturating_sub(MAX_RELAYED_LINES)..] {
            output::warn(printable(&format!("{} printed: {line}", self.name)));
        }
    }
}
