//! A connected endpoint, and one round of traffic on it.

use super::Session;
use super::monitor::{Monitor, Observed};
use crate::control::{Channel, Message, Progress, Seen};
use crate::endpoint::Endpoint;
use crate::engine::measure::clock;
use crate::engine::{self, Ledger, Round, WorkerTotals};
use crate::host::cores;
use crate::host::counters::Snapshot;
use crate::model::error::{Error, Result};
use crate::model::plan::Plan;
use crate::model::report::{EndOutcome, Latency, Measurement, Span, fairness};
use crate::sys::usage::CpuTime;
use crate::sys::wait;

/// When the window opens and closes and when senders stop, in seconds since the start.
#[derive(Clone, Copy, Debug)]
pub struct Schedule {
    pub open: f64,
    /// None closes at the last completion.
    pub close: Option<f64>,
    /// None leaves it to the quota or a signal.
    pub end: Option<f64>,
}

impl Schedule {
    pub const WHOLE: Self = Self {
        open: 0.0,
        close: None,
        end: None,
    };

    pub fn window(warm_up: f64, window: f64, cool_down: f64) -> Self {
        Self {
            open: warm_up,
            close: Some(warm_up + window),
            end: Some(warm_up + window + cool_down),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Stage {
    pub round: Round,
    pub schedule: Schedule,
    /// False for a warm-up or cool-down.
    pub measured: bool,
    /// For a receiver whose peer announces nothing: any byte from it shows that it has sent all.
    pub ends_when_peer_speaks: bool,
}

impl Stage {
    pub fn new(
        size_bytes: u32,
        quota: Option<u64>,
        schedule: Schedule,
        measured: bool,
        keep_samples: usize,
    ) -> Self {
        let recorded = schedule.open..schedule.close.unwrap_or(f64::INFINITY);
        let keep_samples = if measured { keep_samples } else { 0 };
        Self {
            round: Round {
                size_bytes,
                quota,
                recorded,
                keep_samples,
                cooperative: true,
            },
            schedule,
            measured,
            ends_when_peer_speaks: false,
        }
    }
}

/// This end's account of a round, as far as it got.
#[derive(Default)]
pub struct Measured {
    pub seen: Seen,
    pub samples_us: Vec<f64>,
    pub error: Option<Error>,
    /// What the peer says that it sent.
    pub peer_total: u64,
    pub peer_progress: Progress,
    /// The peer's next message, if it came before the round had ended here.
    pub early_message: Option<Message>,
}

impl Measured {
    /// What the heartbeats told of a peer that will tell no more.
    pub fn last_word_of_peer(&self, size_bytes: u32) -> Seen {
        let Progress {
            messages, seconds, ..
        } = self.peer_progress;
        let sent = (messages > 0).then(|| Measurement::new(size_bytes, messages, seconds));
        Seen {
            outcome: EndOutcome {
                sent,
                ..EndOutcome::default()
            },
            ..Seen::default()
        }
    }
}

pub struct Bench {
    pub endpoint: Endpoint,
    ledgers: Vec<Ledger>,
    pub(super) atomics_aimed_here: u64,
}

impl Bench {
    pub fn new(endpoint: Endpoint) -> Self {
        Self {
            ledgers: endpoint.workers.iter().map(|_| Ledger::default()).collect(),
            endpoint,
            atomics_aimed_here: 0,
        }
    }

    /// Runs one round. Once receives are posted, `barrier` meets the peer and calls its second argument to start.
    pub fn measure(
        &mut self,
        session: &mut Session,
        channel: &mut Channel,
        stage: &Stage,
        barrier: impl FnOnce(&mut Channel, &mut dyn FnMut()) -> Result<()>,
    ) -> Measured {
        let (plan, role) = (self.endpoint.plan.clone(), self.endpoint.role);
        let (event_monitor, workers) = self.endpoint.event_monitor();
        let busy: Vec<_> = workers
            .iter()
            .filter(|lane| lane.plan.works(role))
            .map(|lane| lane.placement.core)
            .collect();
        let counters = || {
            event_monitor
                .rails
                .local
                .iter()
                .filter(|_| stage.measured)
                .map(|rail| Snapshot::read(&rail.port))
                .collect::<Vec<_>>()
        };
        let (counters_before, mut cpu_before) = (counters(), None);
        // The first reading calibrates the clock, which must not happen after the start.
        clock::ticks();
        cores::avoid(&busy);
        let ran = engine::run(workers, &mut self.ledgers, &stage.round, |workers| {
            cpu_before = CpuTime::read();
            Monitor::new(&plan, role, stage, workers, &event_monitor).follow(
                channel,
                session.observer,
                barrier,
            )
        });
        cores::avoid(&[]);
        let (observed, mut tallies) = match ran {
            Ok(ran) => ran,
            Err(error) => {
                return Measured {
                    error: Some(error),
                    ..Measured::default()
                };
            }
        };
        let Observed {
            sent,
            received,
            mut measured,
            moved,
        } = observed;
        if !moved {
            measured.error = measured
                .error
                .map(|error| session.with_route_advice(error, &event_monitor.rails.local[0]));
        }
        let probe = tallies.split_off(plan.threads as usize).pop();
        let total = |count: fn(&WorkerTotals) -> &Vec<u64>| tallies.iter().flat_map(count).sum();
        measured.seen = Seen {
            outcome: EndOutcome {
                sent: sent.map(|sent| detailed(sent, &plan, &tallies, 0)),
                received: received.map(|received| detailed(received, &plan, &tallies, 1)),
                total_sent_messages: total(|tally| &tally.sent),
                total_received_messages: total(|tally| &tally.received),
                cpu_percent: CpuTime::read()
                    .zip(cpu_before)
                    .and_then(|(after, before)| after.busy_percent_since(before)),
                counters: counters()
                    .iter()
                    .zip(&counters_before)
                    .map(|(after, before)| after.since(before))
                    .collect(),
            },
            latency: latency(&tallies[0], &plan),
            loaded_latency: probe
                .filter(|_| plan.probe().initiates(role))
                .and_then(|tally| latency(&tally, &plan.probe())),
            verified: tallies.iter().map(|tally| tally.verified).sum(),
        };
        let us_per_tick = clock::seconds(1) * if plan.ping_pongs() { 0.5e6 } else { 1e6 };
        measured.samples_us = tallies[0]
            .latency
            .iter()
            .flat_map(|recorder| &recorder.kept)
            .map(|&ticks| ticks as f64 * us_per_tick)
            .collect();
        measured
    }

    /// Returns a note if the deadline passed first.
    pub fn tear_down(self) -> Option<String> {
        let timeout = self.endpoint.local.timeout;
        let _ = wait::sleep(self.endpoint.local.pause_before_teardown);
        (!self.endpoint.tear_down(timeout)).then(|| {
            "warning: the device has not freed its queues within --timeout; see dmesg".into()
        })
    }
}

/// Adds what the workers counted for themselves. `flow` is 0 for sends and 1 for receives.
fn detailed(
    mut measurement: Measurement,
    plan: &Plan,
    tallies: &[WorkerTotals],
    flow: usize,
) -> Measurement {
    if plan.metric == crate::model::spec::Metric::Bandwidth {
        measurement.busy_percent = tallies
            .iter()
            .filter_map(|tally| tally.busy_percent[flow])
            .reduce(f64::max);
    }
    if flow == 0 || !plan.srq {
        measurement.qp_messages = tallies
            .iter()
            .flat_map(|tally| [&tally.sent, &tally.received][flow])
            .copied()
            .collect();
        measurement.qp_fairness =
            fairness(measurement.qp_messages.iter().map(|&count| count as f64));
    }
    measurement
}

fn latency(tally: &WorkerTotals, plan: &Plan) -> Option<Latency> {
    let span = if plan.ping_pongs() {
        Span::HalfRoundTrip
    } else {
        Span::RoundTrip
    };
    let summary = tally
        .latency
        .as_ref()?
        .summary(span, clock::seconds(1) * 1e6)?;
    Some(Latency {
        clock_cost: Some(clock::cost() * 1e6),
        ..summary
    })
}
