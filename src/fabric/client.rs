//! Keeps many management requests in flight, and retries each until it is answered or has failed.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use super::local::{self, LocalPort};
use super::node_names::NodeNames;
use super::planes::DevicePair;
use super::umad::Umad;
use crate::model::error::Result;
use crate::model::fabric::answer::{Answer, Failure};
use crate::model::fabric::mad::{
    self, Agent, Class, MadAddress, Packet, Reply, Request, UNICAST_LIDS,
};
use crate::sys::wait;

/// Subnet management travels without flow control, so a node drops what it has no buffer for.
const IN_FLIGHT_PER_AGENT: usize = 4;
const MAX_REDIRECTS: u8 = 3;
/// How often a wait looks for signals and overdue requests.
const TICK: Duration = Duration::from_millis(50);
/// The kernel reports time-outs itself. This much later, a request counts as lost without its word.
const GRACE: Duration = Duration::from_millis(250);

pub trait MadChannel: Send {
    fn send(&mut self, to: &MadAddress, packet: &Packet, timeout: Duration) -> Result<()>;
    fn receive(&mut self, wait: Duration) -> Result<Option<Arrival<'_>>>;
}

pub struct Arrival<'a> {
    pub packet: &'a [u8],
    /// The packet is then the request's own header.
    pub timed_out: bool,
}

#[derive(Clone)]
pub struct ClientOptions {
    pub device: Option<String>,
    pub port: Option<u8>,
    /// For one attempt.
    pub timeout: Duration,
    pub retries: u8,
    /// The most SMPs on their way at once.
    pub in_flight: usize,
    /// The same for counter requests and other general services, which have flow control.
    pub counters_in_flight: usize,
    pub node_names: NodeNames,
    pub m_key: u64,
}

impl ClientOptions {
    pub const TIMEOUT_MS: u32 = 500;
    pub const RETRIES: u8 = 3;
    /// SMPs share VL15 with the subnet manager's own, and a full buffer drops either. This is
    /// opensm's limit.
    pub const IN_FLIGHT: u16 = 4;
    pub const COUNTERS_IN_FLIGHT: u16 = 32;
}

impl Default for ClientOptions {
    fn default() -> Self {
        Self {
            device: None,
            port: None,
            timeout: Duration::from_millis(Self::TIMEOUT_MS.into()),
            retries: Self::RETRIES,
            in_flight: Self::IN_FLIGHT.into(),
            counters_in_flight: Self::COUNTERS_IN_FLIGHT.into(),
            node_names: NodeNames::new(),
            m_key: 0,
        }
    }
}

#[derive(Clone, Copy)]
struct Attempt {
    request: usize,
    retries: u8,
    redirects: u8,
    /// When it may be sent; once sent, when it is overdue.
    due: Instant,
}

/// An attempt that has been sent and awaits its reply.
struct InFlight {
    transaction: u32,
    attempt: Attempt,
}

pub struct Client {
    channel: Box<dyn MadChannel>,
    pub local: LocalPort,
    pub options: ClientOptions,
    pub packets_sent: u64,
    redirections: HashMap<(Agent, Option<u8>), MadAddress>,
}

impl Client {
    pub fn open(options: ClientOptions) -> Result<Self> {
        let umad = Umad::load()?;
        let local = local::choose(&umad.ports(), options.device.as_deref(), options.port)?;
        let channel: Box<dyn MadChannel> = match &local.data_port {
            None => Box::new(umad.open(&local, |_| true)?),
            Some(data_port) => Box::new(DevicePair::new(
                umad.open(&local, Class::is_subnet_management)?,
                Umad::load()?.open(data_port, |class| !class.is_subnet_management())?,
            )),
        };
        Ok(Self::over(channel, local, options))
    }

    pub fn over(channel: Box<dyn MadChannel>, local: LocalPort, options: ClientOptions) -> Self {
        Self {
            channel,
            local,
            options,
            packets_sent: 0,
            redirections: HashMap::new(),
        }
    }

    pub fn ask(&mut self, request: Request) -> Result<Answer> {
        Ok(self.ask_all(&[request])?.remove(0))
    }

    /// The answers, in the order of the requests. Only a signal or a fault of the local port fails the whole call.
    pub fn ask_all(&mut self, requests: &[Request]) -> Result<Vec<Answer>> {
        let mut answers = vec![Err(Failure::Silent); requests.len()];
        let mut waiting = interleave(requests);
        let mut in_flight: Vec<InFlight> = Vec::new();
        while !(waiting.is_empty() && in_flight.is_empty()) {
            if let Err(signal) = wait::check_signals() {
                self.drain(in_flight.len());
                return Err(signal);
            }
            let now = Instant::now();
            while let Some(mut attempt) =
                self.take_sendable(requests, &mut waiting, &in_flight, now)
            {
                let transaction = self.send(&requests[attempt.request])?;
                attempt.due = Instant::now() + self.options.timeout + GRACE;
                in_flight.push(InFlight {
                    transaction,
                    attempt,
                });
            }
            let Some((mut attempt, reply)) = self.take_finished(requests, &mut in_flight, now)?
            else {
                continue;
            };
            match self.settle(&requests[attempt.request], &mut attempt, reply) {
                Some(answer) => answers[attempt.request] = answer,
                None => waiting.push_back(attempt),
            }
        }
        Ok(answers)
    }

    /// Takes a waiting attempt that is due, if both its window and its agent have room for it.
    fn take_sendable(
        &self,
        requests: &[Request],
        waiting: &mut VecDeque<Attempt>,
        in_flight: &[InFlight],
        now: Instant,
    ) -> Option<Attempt> {
        let is_smp = |attempt: &Attempt| {
            let class = requests[attempt.request].agent.address().class;
            class.is_subnet_management()
        };
        let smps = in_flight
            .iter()
            .filter(|sent| is_smp(&sent.attempt))
            .count();
        let is_sendable = |attempt: &Attempt| {
            let window_has_room = if is_smp(attempt) {
                smps < self.options.in_flight
            } else {
                in_flight.len() - smps < self.options.counters_in_flight
            };
            let agent = &requests[attempt.request].agent;
            let to_same_agent = in_flight
                .iter()
                .filter(|sent| requests[sent.attempt.request].agent == *agent);
            window_has_room && attempt.due <= now && to_same_agent.count() < IN_FLIGHT_PER_AGENT
        };
        // Only the front of the queue is searched, which bounds the cost in a large sweep.
        let both_windows = self.options.in_flight + self.options.counters_in_flight;
        let mut front = waiting.iter().take(both_windows);
        let index = front.position(is_sendable)?;
        waiting.remove(index)
    }

    /// Waits up to a tick for a packet, and takes the attempt that it answers, or else one that is overdue. An attempt
    /// that timed out has no reply.
    fn take_finished(
        &mut self,
        requests: &[Request],
        in_flight: &mut Vec<InFlight>,
        now: Instant,
    ) -> Result<Option<(Attempt, Option<Reply>)>> {
        if let Some(Arrival { packet, timed_out }) = self.channel.receive(TICK)?
            && let Some(transaction) = mad::transaction(packet)
            && let Some(index) = in_flight
                .iter()
                .position(|sent| sent.transaction == transaction)
        {
            let attempt = in_flight.swap_remove(index).attempt;
            if timed_out {
                return Ok(Some((attempt, None)));
            }
            let reply = requests[attempt.request].decode_reply(packet);
            return Ok(Some((attempt, Some(reply))));
        }
        let Some(overdue) = in_flight.iter().position(|sent| sent.attempt.due < now) else {
            return Ok(None);
        };
        let attempt = in_flight.swap_remove(overdue).attempt;
        Ok(Some((attempt, None)))
    }

    /// Sleeps, but not through a signal.
    pub fn pause(&self, time: Duration) -> Result<()> {
        let start = Instant::now();
        while let Some(left) = time.checked_sub(start.elapsed()) {
            wait::check_signals()?;
            std::thread::sleep(left.min(TICK));
        }
        Ok(())
    }

    fn send(&mut self, request: &Request) -> Result<u32> {
        self.packets_sent += 1;
        let transaction = self.packets_sent as u32;
        let redirected = self.redirections.get(&redirection_key(request)).copied();
        let address = redirected.unwrap_or_else(|| request.agent.address());
        self.channel.send(
            &address,
            &request.encode(transaction, self.options.m_key),
            self.options.timeout,
        )?;
        Ok(transaction)
    }

    /// The final answer, or None if the request is to be sent again.
    fn settle(
        &mut self,
        request: &Request,
        attempt: &mut Attempt,
        reply: Option<Reply>,
    ) -> Option<Answer> {
        attempt.due = Instant::now();
        let failure = match reply {
            Some(Reply::Data(data)) => return Some(Ok(data)),
            Some(Reply::Rejected(status)) => return Some(Err(Failure::Rejected(status))),
            Some(Reply::Redirect(to))
                if attempt.redirects < MAX_REDIRECTS && UNICAST_LIDS.contains(&to.lid) =>
            {
                attempt.redirects += 1;
                self.redirections.insert(redirection_key(request), to);
                return None;
            }
            Some(Reply::Redirect(_)) => return Some(Err(Failure::BadRedirect)),
            Some(Reply::Busy) => {
                attempt.due += TICK;
                Failure::Busy
            }
            Some(Reply::Malformed) => Failure::Malformed,
            None => Failure::Silent,
        };
        if attempt.retries == self.options.retries {
            return Some(Err(failure));
        }
        attempt.retries += 1;
        None
    }

    /// Takes in the replies that are on their way, so that the port is not closed under them.
    fn drain(&mut self, replies: usize) {
        for _ in 0..replies {
            if !matches!(self.channel.receive(GRACE), Ok(Some(_))) {
                break;
            }
        }
    }
}

/// A performance agent may hand each of its ports, named in the second byte, to a different place.
fn redirection_key(request: &Request) -> (Agent, Option<u8>) {
    (request.agent.clone(), request.data.get(1).copied())
}

/// Orders the requests so that neighbours go to different agents, which can work at the same time.
fn interleave(requests: &[Request]) -> VecDeque<Attempt> {
    // Every agent's first request is in round 0, its second in round 1, and so on.
    let mut next_round: HashMap<&Agent, usize> = HashMap::new();
    let mut order = Vec::new();
    for (index, request) in requests.iter().enumerate() {
        let round = next_round.entry(&request.agent).or_default();
        order.push((*round, index));
        *round += 1;
    }
    order.sort_unstable();
    let due = Instant::now();
    order
        .into_iter()
        .map(|(_, request)| Attempt {
            request,
            retries: 0,
            redirects: 0,
            due,
        })
        .collect()
}
