//! One worker's part in one round: choose the loop, build it, run it, and count up.

use std::ops::Range;
use std::sync::atomic::Ordering::{Relaxed, Release};

use super::Fault;
use super::credits::{Account, Granter, Spender};
use super::extras::Extras;
use super::gauge::Slot;
use super::idle::Idler;
use super::pacer::Pacer;
use super::ping_pong::{Markers, PingPong};
use super::pump::{Gate, Open, Pump};
use super::stream::{Metered, Streams};
use super::verify::{Tag, Verifier};
use super::window::{Rules, Window};
use crate::connect::Lane;
use crate::measure::{Recorder, clock};
use crate::plan::GRH_BYTES;
use crate::spec::{AtomicOperation, Metric, Transport, Verb};
use crate::verbs::{Inlet, Receives, Sends, Shape};

/// One stretch of traffic at one size.
#[derive(Clone, Debug)]
pub struct Round {
    pub size_bytes: u32,
    /// Messages per QP. None runs until told.
    pub quota: Option<u64>,
    /// The seconds since the start in which latency is recorded.
    pub recorded: Range<f64>,
    /// How many latency samples to keep in order, beside the statistics.
    pub keep_samples: usize,
    /// Whether both ends have waited for each other since the round before, and answers echo their pings.
    pub cooperative: bool,
}

/// What a lane's queues hold between rounds.
#[derive(Default)]
pub struct Ledger {
    sends: Vec<Window>,
    receives: Vec<Window>,
    credit_accounts: Vec<Account>,
    credit_writes: Window,
}

/// What one worker did in one round.
#[derive(Default)]
pub struct Tally {
    /// By QP.
    pub sent: Vec<u64>,
    /// By receive queue.
    pub received: Vec<u64>,
    pub verified: u64,
    /// The share of time not spent waiting for send, and for receive, completions.
    pub busy_percent: [Option<f64>; 2],
    pub latency: Option<Recorder>,
}

pub struct Worker<'a> {
    pub lane: &'a Lane,
    pub round: &'a Round,
    pub slot: &'a Slot,
    /// Says that receives are posted, and blocks until the start.
    pub wait_for_start: &'a dyn Fn(),
    /// Wakes the control thread.
    pub notify: &'a dyn Fn(),
}

impl<'a> Worker<'a> {
    pub fn work(&self, ledger: &'a mut Ledger, tally: &mut Tally) -> Result<(), Fault> {
        let (lane, plan) = (self.lane, &self.lane.plan);
        ledger.sends.resize(lane.wires.len(), Window::default());
        ledger.receives.resize(if plan.srq { 1 } else { lane.wires.len() }, Window::default());
        ledger.credit_accounts.resize(lane.wires.len(), Account::default());
        let Ledger { sends, receives, credit_accounts, credit_writes } = ledger;
        if plan.verify && plan.verb == Verb::Read && plan.initiates(lane.role.other()) {
            let mut filler = self.verifier(false);
            let slots = u64::from(plan.slots(self.round.size_bytes).count);
            (0..lane.wires.len() as u32).for_each(|queue| (0..slots).for_each(|slot| filler.fill(queue, slot)));
        }
        if !plan.works(lane.role) {
            return Ok(());
        }
        if plan.metric == Metric::Latency {
            return self.ping_pong(sends, receives, tally);
        }
        if plan.rate_limit.is_none() && !plan.flow_control && !plan.verify {
            return self.stream((Open, Open), sends, receives, tally).1;
        }
        let mut sending = self.verification(true, plan.verb == Verb::Read);
        sending.pacer = plan.rate_limit.map(|rate| {
            let (qps, ticks_per_second) = (lane.wires.len() as u64, clock::ticks_in(1.0) as f64);
            let rate = rate.messages_per_second(self.round.size_bytes) * qps as f64 / f64::from(plan.qps);
            let total = self.round.quota.map_or(u64::MAX, |quota| quota * qps);
            Pacer::new(rate, ticks_per_second, plan.burst_messages, plan.tx_depth, total)
        });
        sending.spender =
            lane.credits.as_ref().map(|link| Spender { link, accounts: credit_accounts, lossy: !plan.is_reliable() });
        let mut receiving = self.verification(false, true);
        receiving.granter = lane.credits.as_ref().map(|link| Granter::new(link, *credit_writes, receives.len()));
        let (gates, outcome) = self.stream((sending, receiving), sends, receives, tally);
        for gate in gates.into_iter().flatten() {
            tally.verified += gate.checker.map_or(0, |checker| checker.checked);
            *credit_writes = gate.granter.map_or(*credit_writes, |granter| granter.pump.windows[0]);
        }
        outcome
    }

    fn stream<G: Gate>(
        &self,
        (sending, receiving): (G, G),
        sends: &mut [Window],
        receives: &mut [Window],
        tally: &mut Tally,
    ) -> ([Option<G>; 2], Result<(), Fault>) {
        let (plan, role, quota) = (&self.lane.plan, self.lane.role, self.round.quota);
        let mut streams = Streams {
            sender: plan.sends(role).then(|| Metered::new(self.send_pump(sending, sends, quota), &self.slot.sent)),
            receiver: plan
                .receives(role)
                .then(|| Metered::new(self.receive_pump(receiving, receives), &self.slot.received)),
        };
        let (mut idler, clock) = (Idler::new(self.lane), clock::clock());
        let outcome = streams.receiver.as_mut().map_or(Ok(false), |receiver| receiver.pump.refill()).and_then(|_| {
            self.start();
            streams.run(self.slot, &mut idler, &clock, self.notify)
        });
        let sending = streams.sender.map(|sender| {
            (tally.sent, tally.busy_percent[0]) = (carry_over(sends, &sender.pump.windows), sender.busy_percent());
            sender.pump.gate
        });
        let receiving = streams.receiver.map(|receiver| {
            (tally.received, tally.busy_percent[1]) =
                (carry_over(receives, &receiver.pump.windows), receiver.busy_percent());
            receiver.pump.gate
        });
        ([sending, receiving], outcome)
    }

    fn ping_pong(&self, sends: &mut [Window], receives: &mut [Window], tally: &mut Tally) -> Result<(), Fault> {
        let (lane, plan, round) = (self.lane, &self.lane.plan, self.round);
        let (wire, last) = (&lane.wires[0], round.size_bytes as usize - 1);
        let lossy = !plan.is_reliable() && round.cooperative;
        let markers = (plan.polls_memory() || lossy).then(|| Markers {
            outgoing: lane.buffer.byte(wire.outgoing.offset + last),
            incoming: lane.buffer.byte(wire.incoming.offset + plan.payload_offset() as usize + last),
        });
        if let Some(markers) = markers.filter(|_| round.cooperative) {
            markers.incoming.store(0, Relaxed);
        }
        let leads = plan.initiates(lane.role);
        let mut game = PingPong {
            sends: self.send_pump(Open, sends, None),
            receives: plan.two_sided().then(|| self.receive_pump(Open, receives)),
            markers,
            verification: self.verification(true, true),
            lossy,
            quota: round.quota.filter(|_| leads || !lossy).unwrap_or(u64::MAX),
            gap_ticks: clock::ticks_in(plan.latency_gap_us as f64 / 1e6),
            recorded: clock::ticks_in(round.recorded.start)..clock::ticks_in(round.recorded.end),
            recorder: Recorder::new(round.keep_samples),
            slot: self.slot,
            idler: Idler::new(lane),
            clock: clock::clock(),
            sent: 0,
        };
        let outcome = game.receives.as_mut().map_or(Ok(false), Pump::refill).and_then(|_| {
            let started_at = self.start();
            if leads { game.lead(started_at) } else { game.follow(started_at) }
        });
        // Bytes past a shorter message's end must not pass for a longer one's marker.
        markers.inspect(|markers| {
            if outcome.is_ok() && game.sends.windows[0].in_flight == 0 {
                markers.outgoing.store(0, Relaxed)
            }
        });
        sends.copy_from_slice(&game.sends.windows);
        game.receives.inspect(|pump| receives.copy_from_slice(&pump.windows));
        *(if leads { &mut tally.sent } else { &mut tally.received }) = vec![game.sent];
        tally.verified = game.verification.checker.map_or(0, |checker| checker.checked);
        tally.latency = Some(game.recorder);
        outcome
    }

    fn start(&self) -> u64 {
        (self.wait_for_start)();
        let now = clock::ticks();
        [&self.slot.sent, &self.slot.received].iter().for_each(|gauge| gauge.started_at.store(now, Release));
        now
    }

    fn send_pump<G: Gate>(&self, gate: G, windows: &[Window], quota: Option<u64>) -> Pump<'a, Sends, G> {
        let (lane, plan, bytes) = (self.lane, &self.lane.plan, self.round.size_bytes);
        let rules =
            Rules { depth: plan.tx_depth, moderation: plan.moderation_at(bytes), list: plan.post_list.unwrap_or(1) };
        let shape = Shape {
            opcode: lane.opcode,
            bytes,
            inline: bytes <= lane.inline_bytes(),
            slots: plan.slots(bytes),
            moderation: rules.moderation,
            list: if plan.metric == Metric::Latency { 1 } else { plan.post_list.unwrap_or(plan.tx_depth) },
            depth: plan.tx_depth,
        };
        let sends = Sends::new(shape, lane.wires.iter().map(|wire| (&wire.qp, wire.outgoing, wire.remote())));
        Pump::new((sends, gate), &lane.send_cqs, windows, rules, quota, plan.poll_batch)
    }

    fn receive_pump<G: Gate>(&self, gate: G, windows: &[Window]) -> Pump<'a, Receives, G> {
        let (lane, plan) = (self.lane, &self.lane.plan);
        let header = if plan.transport == Transport::Ud { GRH_BYTES } else { 0 };
        let bytes = if plan.verb == Verb::Send { plan.largest_size() + header } else { 0 };
        let inlets = lane.wires.iter().take(windows.len()).map(|wire| {
            let inlet = wire.qp.request.srq.as_deref().map_or(Inlet::Qp(&wire.qp), Inlet::Shared);
            (inlet, wire.incoming.after((plan.payload_offset() - header) as usize))
        });
        let rules = Rules { depth: plan.rx_depth, moderation: 1, list: plan.recv_post_list.unwrap_or(1) };
        let receives = Receives::new(
            bytes,
            plan.slots(self.round.size_bytes),
            (plan.recv_post_list.unwrap_or(plan.rx_depth), plan.rx_depth),
            inlets,
        );
        let quota = self.round.quota.filter(|_| plan.metric == Metric::Bandwidth);
        let quota = quota.map(|quota| quota * (lane.wires.len() / windows.len()) as u64);
        // A ping-pong answers each arrival by itself.
        let poll_batch = if plan.metric == Metric::Latency { 1 } else { plan.poll_batch };
        Pump::new((receives, gate), &lane.recv_cqs, windows, rules, quota, poll_batch)
    }

    /// With `--verify`, the parts that fill what this gate `posts` and that check what it `completes`.
    fn verification(&self, posts: bool, completes: bool) -> Extras<'a> {
        let plan = &self.lane.plan;
        let carries_payload = plan.verify && matches!(plan.verb, Verb::Send | Verb::Write);
        let reads = plan.verify && plan.verb == Verb::Read;
        let swaps = plan.verify && plan.atomic_operation == Some(AtomicOperation::CompareAndSwap);
        Extras {
            filler: (carries_payload && posts).then(|| self.verifier(true)),
            checker: ((carries_payload || reads) && completes).then(|| self.verifier(reads)),
            counting_slots: swaps.then(|| plan.slots(self.round.size_bytes).count),
            ..Extras::default()
        }
    }

    fn verifier(&self, outgoing: bool) -> Verifier<'a> {
        let (lane, plan, size) = (self.lane, &self.lane.plan, self.round.size_bytes);
        let start = |wire: &crate::connect::Wire| match outgoing {
            true => wire.outgoing.offset,
            false => wire.incoming.offset + plan.payload_offset() as usize,
        };
        let tag = match plan.verb {
            Verb::Read => Tag::Slot,
            _ if plan.is_reliable() => Tag::Sequence,
            _ => Tag::Own,
        };
        let marked = plan.ping_pongs() && (plan.polls_memory() || !plan.is_reliable());
        Verifier::new(
            &lane.buffer,
            lane.wires.iter().map(start).collect(),
            plan.slots(size),
            size - u32::from(marked),
            tag,
        )
    }
}

/// Stores a round's final windows in the ledger, and returns what each queue completed in it.
fn carry_over(ledger: &mut [Window], after: &[Window]) -> Vec<u64> {
    ledger
        .iter_mut()
        .zip(after)
        .map(|(before, after)| after.completed() - std::mem::replace(before, *after).completed())
        .collect()
}
