//! The workers of one round, as the control thread sees them.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{Acquire, Release};
use std::thread::Thread;

use crossbeam::sync::WaitGroup;
use rustix::event::{EventfdFlags, eventfd};

use super::Fault;
use super::measure::{Reading, clock};
use super::shared::{FlowCounter, HOLD, RUN, STOP, Shared, WIND_DOWN};
use super::worker::{QueueState, Round, Worker, WorkerTotals};
use crate::endpoint::WorkerResources;
use crate::model::error::{Result, error};

#[derive(Clone, Copy, PartialEq)]
pub enum Flow {
    Sent,
    Received,
}

pub struct Workers<'a> {
    slots: &'a [Shared],
    /// How many of the slots belong to the test itself. A probe's comes after them.
    measured: usize,
    threads: Vec<Thread>,
    wake: &'a OwnedFd,
}

/// Starts a worker on each lane, holds them once their receives are posted, and hands them to `control`.
/// They are stopped when it returns.
pub fn run<Outcome>(
    lanes: &mut [WorkerResources],
    ledgers: &mut [QueueState],
    round: &Round,
    control: impl FnOnce(&Workers) -> Outcome,
) -> Result<(Outcome, Vec<WorkerTotals>)> {
    let no_thread =
        |cause: std::io::Error| error!(Resource, "cannot start a worker: {cause}; lower --threads");
    let wake = &eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
        .map_err(|cause| no_thread(cause.into()))?;
    let slots: Vec<Shared> = lanes.iter().map(|_| Shared::default()).collect();
    let measured = lanes[0].plan.threads as usize;
    let probe_round = Round {
        size_bytes: lanes[lanes.len() - 1].plan.largest_size(),
        quota: None,
        keep_samples: 0,
        ..round.clone()
    };
    std::thread::scope(|scope| {
        let mut workers = Workers {
            slots: &slots,
            measured,
            threads: Vec::new(),
            wake,
        };
        let (all_ready, mut handles) = (WaitGroup::new(), Vec::new());
        for (index, ((lane, ledger), slot)) in lanes.iter_mut().zip(ledgers).zip(&slots).enumerate()
        {
            let (ready, round) = (
                all_ready.clone(),
                if index < measured {
                    round
                } else {
                    &probe_round
                },
            );
            let thread = std::thread::Builder::new().name(format!("worker {index}"));
            let worker = thread
                .spawn_scoped(scope, move || work(lane, ledger, round, slot, ready, wake))
                .map_err(no_thread)?;
            workers.threads.push(worker.thread().clone());
            handles.push(worker);
        }
        all_ready.wait();
        let outcome = control(&workers);
        drop(workers);
        Ok((
            outcome,
            handles
                .into_iter()
                .map(|worker| worker.join().unwrap_or_default())
                .collect(),
        ))
    })
}

fn work(
    lane: &WorkerResources,
    ledger: &mut QueueState,
    round: &Round,
    slot: &Shared,
    ready: WaitGroup,
    wake: &OwnedFd,
) -> WorkerTotals {
    let (ready, mut totals) = (std::cell::Cell::new(Some(ready)), WorkerTotals::default());
    let notify = || _ = rustix::io::write(wake, &1u64.to_ne_bytes());
    let wait_for_start = || {
        ready.take();
        while slot.command.load(Acquire) == HOLD {
            std::thread::park();
        }
    };
    let worker = Worker {
        resources: lane,
        round,
        shared: slot,
        wait_for_start: &wait_for_start,
        notify: &notify,
    };
    let outcome = match lane.placement.core {
        core if !core.pin() => Err(Fault::Unpinned { core: core.id }),
        _ => catch_unwind(AssertUnwindSafe(|| worker.work(ledger, &mut totals)))
            .unwrap_or(Err(Fault::Panic)),
    };
    if let Err(fault) = outcome {
        slot.fault.get_or_init(|| fault);
    }
    [&slot.sent, &slot.received]
        .iter()
        .for_each(|counter| counter.finished.store(true, Release));
    notify();
    totals
}

impl Workers<'_> {
    fn command(&self, command: u8) {
        self.slots
            .iter()
            .for_each(|slot| _ = slot.command.fetch_max(command, Release));
        self.threads.iter().for_each(Thread::unpark);
    }

    pub fn start(&self) {
        self.command(RUN);
    }

    /// Senders post no more, and finish what is in flight.
    pub fn wind_down(&self) {
        self.command(WIND_DOWN);
    }

    /// Readable when a flow has finished or failed, until [`Self::clear_wake`] is called.
    pub fn wake_fd(&self) -> BorrowedFd<'_> {
        self.wake.as_fd()
    }

    pub fn clear_wake(&self) {
        let _ = rustix::io::read(self.wake, &mut [0; 8]);
    }

    /// The first lane that failed, and how.
    pub fn fault(&self) -> Option<(usize, Fault)> {
        self.slots
            .iter()
            .enumerate()
            .find_map(|(lane, slot)| Some((lane, *slot.fault.get()?)))
    }

    fn counters(&self, flow: Flow) -> impl Iterator<Item = &FlowCounter> {
        self.slots[..self.measured].iter().map(move |slot| {
            if flow == Flow::Sent {
                &*slot.sent
            } else {
                &*slot.received
            }
        })
    }

    pub fn finished(&self, flow: Flow) -> bool {
        self.counters(flow)
            .all(|counter| counter.finished.load(Acquire))
    }

    /// Whether a probe that this end leads has had its last answer.
    pub fn probe_finished(&self) -> bool {
        self.slots[self.measured..]
            .iter()
            .all(|slot| slot.sent.finished.load(Acquire))
    }

    /// When the first worker started, in ticks.
    pub fn started_at(&self) -> Option<u64> {
        self.counters(Flow::Sent)
            .map(|counter| counter.started_at.load(Acquire))
            .filter(|&ticks| ticks != 0)
            .min()
    }

    /// The counts now, with times in seconds since `origin`.
    pub fn read(&self, flow: Flow, origin: u64) -> Reading {
        let readings: Vec<(u64, Option<u64>)> =
            self.counters(flow).map(FlowCounter::read).collect();
        let (now, since) = (clock::ticks(), |ticks: u64| {
            clock::seconds(ticks.saturating_sub(origin))
        });
        let last = readings
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(_, stamp)| stamp.unwrap_or(now))
            .max();
        Reading {
            now: since(now),
            last_completion: last.map_or(0.0, since),
            counts: readings.iter().map(|(count, _)| *count).collect(),
            longest_wait: clock::seconds(
                self.counters(flow)
                    .map(FlowCounter::take_longest_wait)
                    .max()
                    .unwrap_or(0),
            ),
        }
    }
}

impl Drop for Workers<'_> {
    fn drop(&mut self) {
        self.command(STOP);
    }
}
