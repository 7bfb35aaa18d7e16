//! One worker's part in one round: choose the loop, build it, run it, and count up.

use std::ops::Range;
use std::sync::atomic::Ordering::Release;

use super::Fault;
use super::credits::{Account, Granter, Spender};
use super::extras::Extras;
use super::gauge::Slot;
use super::idle::Idler;
use super::measure::{Recorder, clock};
use super::pacer::Pacer;
use super::ping_pong::{Markers, PingPong};
use super::pump::{Gate, Open, Pump};
use super::stream::{Metered, Streams};
use super::verify::{Tag, Verifier};
use super::window::{Rules, Window};
use crate::endpoint::WorkerResources;
use crate::model::plan::GRH_BYTES;
use crate::model::spec::{AtomicOperation, Metric, PostingMethod, Verb};
use crate::verbs::Qp;
use crate::verbs::mlx5::{DirectReceiver, DirectSender};
use crate::verbs::post::{
    PostSender, Receiver, RecvTemplate, SendTemplate, Sender, VerbsReceiver, WrSender,
};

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
pub struct WorkerTotals {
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
    pub lane: &'a WorkerResources,
    pub round: &'a Round,
    pub slot: &'a Slot,
    /// Says that receives are posted, and blocks until the start.
    pub wait_for_start: &'a dyn Fn(),
    /// Wakes the control thread.
    pub notify: &'a dyn Fn(),
}

impl<'a> Worker<'a> {
    pub fn work(&self, ledger: &'a mut Ledger, tally: &mut WorkerTotals) -> Result<(), Fault> {
        match self.lane.method() {
            PostingMethod::Direct => self.work_with::<DirectSender, DirectReceiver>(ledger, tally),
            PostingMethod::Wr => self.work_with::<WrSender, VerbsReceiver>(ledger, tally),
            PostingMethod::Send => self.work_with::<PostSender, VerbsReceiver>(ledger, tally),
        }
    }

    fn work_with<S: Sender<'a>, R: Receiver<'a>>(
        &self,
        ledger: &'a mut Ledger,
        tally: &mut WorkerTotals,
    ) -> Result<(), Fault> {
        let (lane, plan) = (self.lane, &self.lane.plan);
        ledger.sends.resize(lane.qps.len(), Window::default());
        ledger
            .receives
            .resize(if plan.srq { 1 } else { lane.qps.len() }, Window::default());
        ledger
            .credit_accounts
            .resize(lane.qps.len(), Account::default());
        let Ledger {
            sends,
            receives,
            credit_accounts,
            credit_writes,
        } = ledger;
        if plan.verify && plan.verb == Verb::Read && plan.initiates(lane.role.other()) {
            let mut filler = self.verifier(false);
            let slots = u64::from(plan.slots(self.round.size_bytes).count);
            (0..lane.qps.len() as u32)
                .for_each(|queue| (0..slots).for_each(|slot| filler.fill(queue, slot)));
        }
        if !plan.works(lane.role) {
            return Ok(());
        }
        if plan.metric == Metric::Latency {
            return self.ping_pong::<S, R>(sends, receives, tally);
        }
        if plan.rate_limit.is_none() && !plan.flow_control && !plan.verify {
            return self
                .stream::<S, R, _>((Open, Open), sends, receives, tally)
                .1;
        }
        let mut sending = self.verification(true, plan.verb == Verb::Read);
        sending.pacer = plan.rate_limit.map(|rate| {
            let (qps, ticks_per_second) = (lane.qps.len() as u64, clock::ticks_in(1.0) as f64);
            let rate =
                rate.messages_per_second(self.round.size_bytes) * qps as f64 / f64::from(plan.qps);
            let total = self.round.quota.map_or(u64::MAX, |quota| quota * qps);
            Pacer::new(
                rate,
                ticks_per_second,
                plan.burst_messages,
                plan.tx_depth,
                total,
            )
        });
        sending.spender = lane.credits.as_ref().map(|link| Spender {
            link,
            accounts: credit_accounts,
            lossy: !plan.is_reliable(),
        });
        let mut receiving = self.verification(false, true);
        receiving.granter = lane
            .credits
            .as_ref()
            .map(|link| Granter::new(link, *credit_writes, receives.len()));
        let (gates, outcome) = self.stream::<S, R, _>((sending, receiving), sends, receives, tally);
        for gate in gates.into_iter().flatten() {
            tally.verified += gate.checker.map_or(0, |checker| checker.checked);
            *credit_writes = gate
                .granter
                .map_or(*credit_writes, |granter| granter.pump.windows[0]);
        }
        outcome
    }

    fn stream<S: Sender<'a>, R: Receiver<'a>, G: Gate>(
        &self,
        (sending, receiving): (G, G),
        sends: &mut [Window],
        receives: &mut [Window],
        tally: &mut WorkerTotals,
    ) -> ([Option<G>; 2], Result<(), Fault>) {
        let (plan, role, quota) = (&self.lane.plan, self.lane.role, self.round.quota);
        let mut streams = Streams {
            sender: plan.sends(role).then(|| {
                Metered::new(
                    self.send_pump::<S, _>(sending, sends, quota),
                    &self.slot.sent,
                )
            }),
            receiver: plan.receives(role).then(|| {
                Metered::new(
                    self.receive_pump::<R, _>(receiving, receives),
                    &self.slot.received,
                )
            }),
        };
        let (mut idler, clock) = (Idler::new(self.lane), clock::clock());
        let outcome = streams
            .receiver
            .as_mut()
            .map_or(Ok(false), |receiver| receiver.pump.refill())
            .and_then(|_| {
                self.start();
                streams.run(self.slot, &mut idler, &clock, self.notify)
            });
        let sending = streams.sender.map(|sender| {
            (tally.sent, tally.busy_percent[0]) = (
                carry_over(sends, &sender.pump.windows),
                sender.busy_percent(),
            );
            sender.pump.gate
        });
        let receiving = streams.receiver.map(|receiver| {
            (tally.received, tally.busy_percent[1]) = (
                carry_over(receives, &receiver.pump.windows),
                receiver.busy_percent(),
            );
            receiver.pump.gate
        });
        ([sending, receiving], outcome)
    }

    fn ping_pong<S: Sender<'a>, R: Receiver<'a>>(
        &self,
        sends: &mut [Window],
        receives: &mut [Window],
        tally: &mut WorkerTotals,
    ) -> Result<(), Fault> {
        let (lane, plan, round) = (self.lane, &self.lane.plan, self.round);
        let (wire, last) = (&lane.qps[0], round.size_bytes as usize - 1);
        let lossy = !plan.is_reliable() && round.cooperative;
        let markers = (plan.polls_memory() || lossy).then(|| Markers {
            outgoing: lane.buffer.byte(wire.outgoing_offset() + last),
            incoming: lane
                .buffer
                .byte(wire.incoming_offset() + plan.payload_offset() as usize + last),
        });
        if let Some(markers) = markers.filter(|_| round.cooperative) {
            markers.incoming.set(0);
        }
        let leads = plan.initiates(lane.role);
        let mut game = PingPong {
            sends: self.send_pump::<S, _>(Open, sends, None),
            receives: plan
                .two_sided()
                .then(|| self.receive_pump::<R, _>(Open, receives)),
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
        let outcome = game
            .receives
            .as_mut()
            .map_or(Ok(false), Pump::refill)
            .and_then(|_| {
                let started_at = self.start();
                if leads {
                    game.lead(started_at)
                } else {
                    game.follow(started_at)
                }
            });
        // Bytes past a shorter message's end must not pass for a longer one's marker.
        markers.inspect(|markers| {
            if outcome.is_ok() && game.sends.windows[0].in_flight == 0 {
                markers.outgoing.set(0)
            }
        });
        sends.copy_from_slice(&game.sends.windows);
        game.receives
            .inspect(|pump| receives.copy_from_slice(&pump.windows));
        *(if leads {
            &mut tally.sent
        } else {
            &mut tally.received
        }) = vec![game.sent];
        tally.verified = game
            .verification
            .checker
            .map_or(0, |checker| checker.checked);
        tally.latency = Some(game.recorder);
        outcome
    }

    fn start(&self) -> u64 {
        (self.wait_for_start)();
        let now = clock::ticks();
        [&self.slot.sent, &self.slot.received]
            .iter()
            .for_each(|gauge| gauge.started_at.store(now, Release));
        now
    }

    fn send_pump<S: Sender<'a>, G: Gate>(
        &self,
        gate: G,
        windows: &[Window],
        quota: Option<u64>,
    ) -> Pump<S, G> {
        let lane = self.lane;
        let plan = &lane.plan;
        let bytes = self.round.size_bytes;
        let rules = Rules {
            depth: plan.tx_depth,
            moderation: plan.moderation_at(bytes),
            list: plan.post_list.unwrap_or(1),
        };
        let template = SendTemplate {
            opcode: lane.qps[0].qp.spec().opcode,
            bytes,
            inline: bytes <= lane.inline_bytes() && matches!(plan.verb, Verb::Send | Verb::Write),
            contents_change: plan.verify || plan.marks_payloads(),
            slots: plan.slots(bytes),
            moderation: rules.moderation,
            list: if plan.metric == Metric::Latency {
                1
            } else {
                plan.post_list.unwrap_or(plan.tx_depth)
            },
            depth: plan.tx_depth,
            poll_batch: plan.poll_batch,
        };
        let routes: Vec<_> = lane
            .qps
            .iter()
            .map(|wire| (&wire.qp, wire.destination()))
            .collect();
        Pump::new(S::new(template, &routes), gate, windows, rules, quota)
    }

    fn receive_pump<R: Receiver<'a>, G: Gate>(&self, gate: G, windows: &[Window]) -> Pump<R, G> {
        let lane = self.lane;
        let plan = &lane.plan;
        let header = if plan.transport.receives_grh() {
            GRH_BYTES
        } else {
            0
        };
        let template = RecvTemplate {
            bytes: if plan.verb == Verb::Send {
                plan.largest_size() + header
            } else {
                0
            },
            start: plan.payload_offset() - header,
            slots: plan.slots(self.round.size_bytes),
            list: plan.recv_post_list.unwrap_or(plan.rx_depth),
            depth: plan.rx_depth,
            // A ping-pong answers each arrival by itself.
            poll_batch: if plan.metric == Metric::Latency {
                1
            } else {
                plan.poll_batch
            },
        };
        let qps: Vec<&Qp> = lane.qps.iter().map(|wire| &wire.qp).collect();
        let rules = Rules {
            depth: plan.rx_depth,
            moderation: 1,
            list: plan.recv_post_list.unwrap_or(1),
        };
        let qps_per_queue = (qps.len() / windows.len()) as u64;
        let quota = match plan.metric {
            Metric::Bandwidth => self.round.quota.map(|quota| quota * qps_per_queue),
            Metric::Latency => None,
        };
        Pump::new(R::new(template, &qps), gate, windows, rules, quota)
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
        let start = |wire: &crate::endpoint::QpState| match outgoing {
            true => wire.outgoing_offset(),
            false => wire.incoming_offset() + plan.payload_offset() as usize,
        };
        let tag = match plan.verb {
            Verb::Read => Tag::Slot,
            _ if plan.transport.keeps_sequence() => Tag::Sequence,
            _ => Tag::Own,
        };
        let marked = plan.marks_payloads();
        Verifier::new(
            &lane.buffer,
            lane.qps.iter().map(start).collect(),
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
