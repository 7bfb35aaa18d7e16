//! Telling a dead path or peer from a slow one, and putting faults into words.
//!
//! A slow link delays completions and heartbeats alike. So a wait may outlast the time-out, but only while
//! data flows, and only for as much data as could be queued ahead of what is awaited.

use crate::control::{Channel, Progress};
use crate::engine::Fault;
use crate::host::counters::{self, Packets};
use crate::model::error::{Error, Result, error};
use crate::model::plan::Plan;
use crate::model::rail::Rail;
use crate::model::rail::RailPairs;
use crate::model::report::LinkLayer;
use crate::model::spec::{Role, Verb};
use crate::verbs::diagnosis;

/// A wait is excused for this many full queues of data, which allows for retransmission.
const QUEUES_OF_PATIENCE: u64 = 3;

/// The last time that a count rose, and how much data had flowed by then.
#[derive(Clone, Copy, Default)]
struct Mark {
    at: f64,
    count: u64,
    traffic: u64,
}

impl Mark {
    fn advance(&mut self, at: f64, count: u64, traffic: u64) {
        if count > self.count {
            *self = Self { at, count, traffic };
        }
    }
}

/// What the control channel shows of a peer whose RDMA packets are not arriving.
enum ControlChannel {
    Working,
    Silent,
    /// A stock peer sends none, so its silence means nothing.
    NoHeartbeats,
}

pub struct Watchdog<'a> {
    plan: &'a Plan,
    rails: RailPairs<'a>,
    mtu_bytes: u32,
    packets_per_message: u64,
    /// The longest pause that the test itself makes.
    pause_seconds: f64,
    /// Whether payloads arrive at this end. Acknowledgements and refusals are no sign of progress.
    takes_data: bool,
    /// The last completion on either end.
    completed: Mark,
    /// The last word from the peer.
    heard: Mark,
    /// The last sign that data is moving.
    flowed: Mark,
    /// Packets that arrived while counters were being read, less the control channel's.
    pub data_packets: u64,
    /// The ports' and the control channel's packets at the last reading, while a wait is long.
    last_reading: Option<(Packets, u64)>,
    /// The ports' packets when the round or the present long wait began.
    baseline: Option<Packets>,
}

fn packets(rails: &[Rail]) -> Option<Packets> {
    rails.iter().try_fold(Packets::default(), |sum, rail| {
        let more = counters::packets(&rail.port)?;
        Some(Packets {
            sent: sum.sent.wrapping_add(more.sent),
            received: sum.received.wrapping_add(more.received),
        })
    })
}

impl<'a> Watchdog<'a> {
    pub fn new(
        plan: &'a Plan,
        role: Role,
        size_bytes: u32,
        rails: RailPairs<'a>,
        mtu_bytes: u32,
    ) -> Self {
        let burst = plan
            .burst_messages
            .unwrap_or(1)
            .max(plan.post_list.unwrap_or(1));
        let burst_of_all_workers = f64::from(burst) * f64::from(plan.threads);
        let paced = plan.rate_limit.map_or(0.0, |rate| {
            burst_of_all_workers / rate.messages_per_second(size_bytes)
        });
        // A read's data flows towards the end that posted it.
        let poster = if plan.verb == Verb::Read {
            role
        } else {
            role.other()
        };
        Self {
            plan,
            rails,
            mtu_bytes,
            packets_per_message: size_bytes.div_ceil(mtu_bytes).into(),
            pause_seconds: paced + plan.latency_gap_us as f64 / 1e6,
            takes_data: plan.sends(poster),
            completed: Mark::default(),
            heard: Mark::default(),
            flowed: Mark::default(),
            data_packets: 0,
            last_reading: None,
            baseline: packets(rails.local),
        }
    }

    /// `peer` is None if the peer sends no heartbeats.
    pub fn check(
        &mut self,
        now: f64,
        completions: u64,
        peer: Option<Progress>,
        channel: &Channel,
    ) -> Result<()> {
        let timeout = channel.timeout.as_secs_f64();
        let peer_progress = peer.unwrap_or_default();
        let heard_at = if peer.is_some() {
            now - channel.heard_at.elapsed().as_secs_f64()
        } else {
            now
        };
        // Reading the ports' counters is slow, so it starts only once a wait has grown long.
        if now - self.completed.at.min(heard_at) > timeout / 3.0 + self.pause_seconds {
            self.count_packets(channel);
        } else {
            self.last_reading = None;
        }
        let traffic = completions
            .saturating_mul(self.packets_per_message)
            .saturating_add(self.data_packets)
            .saturating_add(peer_progress.packets);
        self.flowed.advance(now, traffic, traffic);
        self.completed.advance(
            now,
            completions.saturating_add(peer_progress.completions),
            traffic,
        );
        if heard_at > self.heard.at + 1e-3 {
            self.heard = Mark {
                at: heard_at,
                count: 0,
                traffic,
            };
        }

        let stalled = self.is_overdue(
            self.completed,
            timeout + self.pause_seconds,
            now,
            traffic,
            timeout,
        );
        let silent = self.is_overdue(self.heard, timeout, now, traffic, timeout);
        let waited = now - self.completed.at;
        if stalled || (silent && waited > timeout / 2.0 + self.pause_seconds) {
            let control = match peer {
                None => ControlChannel::NoHeartbeats,
                Some(_) if now - heard_at > timeout / 2.0 => ControlChannel::Silent,
                Some(_) => ControlChannel::Working,
            };
            let cause = format!("nothing has completed for {waited:.1} s");
            return Err(self.not_arriving(&cause, 0, control, channel));
        }
        if silent {
            return Err(channel.silence());
        }
        Ok(())
    }

    /// Whether more than `allowed` seconds have passed since `mark`, and a slow link is no excuse.
    fn is_overdue(&self, mark: Mark, allowed: f64, now: f64, traffic: u64, timeout: f64) -> bool {
        let queued_messages = u64::from(self.plan.qps) * u64::from(self.plan.tx_depth);
        let queued_packets = queued_messages.saturating_mul(self.packets_per_message);
        let flowing = now - self.flowed.at < timeout && self.flowed.count > 0;
        let packets_since = traffic.saturating_sub(mark.traffic);
        let excused = flowing && packets_since <= queued_packets.saturating_mul(QUEUES_OF_PATIENCE);
        now - mark.at > allowed && !excused
    }

    fn count_packets(&mut self, channel: &Channel) {
        let Some(now) = packets(self.rails.local) else {
            return;
        };
        match self.last_reading.replace((now, channel.rdma_packets())) {
            None => self.baseline = Some(now),
            Some((before, control_before)) if self.takes_data => {
                let control = 2 * (channel.rdma_packets() - control_before);
                self.data_packets += now
                    .received
                    .saturating_sub(before.received)
                    .saturating_sub(control);
            }
            Some(_) => {}
        }
    }

    fn not_arriving(
        &self,
        cause: &str,
        rail: usize,
        control: ControlChannel,
        channel: &Channel,
    ) -> Error {
        let own = &self.rails.local[rail];
        let peer = &self.rails.remote[rail];
        let mtu = self.mtu_bytes;
        let counted = match (packets(self.rails.local), self.baseline) {
            (Some(now), Some(then)) => {
                let sent = now.sent.saturating_sub(then.sent);
                let received = now.received.saturating_sub(then.received);
                format!(
                    "Meanwhile this port's counters show {sent} packets sent and {received} received"
                )
            }
            _ => "This port has no packet counters".into(),
        };
        let network = match own.port.link_layer {
            LinkLayer::Ethernet => {
                "Check that the GIDs can reach each other, that no firewall drops UDP port 4791, and the MTU of every hop"
            }
            LinkLayer::Infiniband => {
                "Check the route with `rdmabench path`, and the SL, P_Key and MTU"
            }
        };
        let advice = match control {
            ControlChannel::Silent => format!(
                "And {} is silent too: its process is stopped, or the link is down. Check both",
                channel.peer_name()
            ),
            ControlChannel::Working => format!("The control channel still works. {network}"),
            ControlChannel::NoHeartbeats => format!(
                "The peer may be stopped, or have other flags: -n, -D, -s, -q, -a and -b must match. If they do: {network}"
            ),
        };
        error!(
            Transfer,
            "RDMA packets are not arriving between {own} and the peer's {peer}, at MTU {mtu}: {cause}. {counted}. {advice}"
        )
    }

    pub fn explain(&self, fault: Fault, worker: usize, channel: &Channel) -> Error {
        // Workers take the rails in turn, and the probe is on the first.
        let rail = if worker < self.plan.threads as usize {
            worker % self.rails.local.len()
        } else {
            0
        };
        let port = &self.rails.local[rail].port;
        match fault {
            Fault::Completion { status, .. } if diagnosis::is_unanswered(status) => {
                let control = if channel.heard_at.elapsed().as_secs() >= 1 {
                    ControlChannel::Silent
                } else {
                    ControlChannel::Working
                };
                self.not_arriving(
                    &format!("{} (status {status})", diagnosis::completion(status)),
                    rail,
                    control,
                    channel,
                )
            }
            Fault::Completion {
                status,
                vendor_error,
            } => {
                error!(
                    Transfer,
                    "a request on {port} ended with status {status} (vendor code {vendor_error:#x}): {}",
                    diagnosis::completion(status)
                )
            }
            Fault::Post { errno } => {
                let cause = std::io::Error::from_raw_os_error(errno.abs());
                error!(
                    Transfer,
                    "{port} refused a request: {cause}; try --use_old_post_send or -I 0, and see dmesg"
                )
            }
            Fault::BrokenCq => error!(
                Transfer,
                "a completion queue of {port} cannot be polled; see dmesg"
            ),
            Fault::Corrupt {
                queue,
                sequence,
                offset,
                expected,
                found,
            } => error!(
                Corruption,
                "--verify found corruption on {port}: byte {offset} of message {sequence} on QP {queue} of thread {worker} is \
                 {found:#04x}, not {expected:#04x}. Suspect the memory, the PCIe path or relaxed ordering (--disable_pcie_relaxed)"
            ),
            Fault::Unpinned { core } => {
                error!(
                    Resource,
                    "cannot pin a worker to core {core}; the cpuset has changed, so start again"
                )
            }
            Fault::Panic => error!(
                Other,
                "worker {worker} panicked; please report this, with the lines above"
            ),
        }
    }
}
