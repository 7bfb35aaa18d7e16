//! What a stream needs on iWARP: perftest's credits, and a stand-in for immediate data.

use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Acquire;

use super::Fault;
use super::measure::clock;
use super::window::Window;
use crate::endpoint::{PerftestCredits, QpState, WorkerResources};
use crate::verbs::WcArray;

/// A credit that is smaller than a third of the receives waits this long. The peer's queue may be shorter
/// than this end's, and it would then wait for ever for a whole third.
const SMALL_CREDIT_SECONDS: f64 = 1e-3;

fn refused(cause: io::Error) -> Fault {
    Fault::Post {
        errno: cause.raw_os_error().unwrap_or(libc::EOPNOTSUPP),
    }
}

/// Follows each write with an empty send, which iWARP delivers only once the write has been placed.
pub struct Announcer<'a> {
    qps: &'a [QpState],
    announced: Vec<u64>,
}

impl<'a> Announcer<'a> {
    pub fn new(qps: &'a [QpState], sends: &[Window]) -> Self {
        Self {
            qps,
            announced: sends.iter().map(|window| window.posted).collect(),
        }
    }

    pub fn announce(&mut self, sends: &[Window]) -> Result<(), Fault> {
        for (queue, window) in sends.iter().enumerate() {
            while self.announced[queue] < window.posted {
                self.qps[queue].qp.post_empty_send(false).map_err(refused)?;
                self.announced[queue] += 1;
            }
        }
        Ok(())
    }
}

/// The sender's side of perftest's credits. Like perftest, it takes the peer's `-r` to be its own.
pub struct PerftestSpender<'a> {
    credits: &'a PerftestCredits,
    /// The receives that the peer is sure to have posted beyond those that it has reported as used.
    window: u32,
    posted_at_start: Vec<u64>,
}

impl<'a> PerftestSpender<'a> {
    pub fn new(resources: &'a WorkerResources, sends: &[Window]) -> Option<Self> {
        let credits = resources.perftest_credits.as_ref()?;
        let plan = &resources.plan;
        credits.restart();
        Some(Self {
            credits,
            window: plan.rx_depth + 1 - plan.recv_post_list.unwrap_or(1),
            posted_at_start: sends.iter().map(|window| window.posted).collect(),
        })
    }

    pub fn allowance(&self, queue: u32, window: &Window) -> u32 {
        let sent = (window.posted - self.posted_at_start[queue as usize]) as u32;
        let untaken = sent.wrapping_sub(self.credits.taken_by_peer(queue as usize));
        self.window.saturating_sub(untaken)
    }

    /// The sending pump has reaped a credit, since in a two-way test they share its CQ.
    pub fn credit_completed(&self, queue: u32) {
        self.credits.in_flight[queue as usize].set(false);
    }
}

/// The receiver's side of perftest's credits.
pub struct PerftestGranter<'a> {
    resources: &'a WorkerResources,
    credits: &'a PerftestCredits,
    /// Set once the sending pump has stopped polling the send CQs.
    sender_finished: &'a AtomicBool,
    queues: Vec<Granted>,
    polled: WcArray,
}

struct Granted {
    completed_at_start: u64,
    taken: u64,
    at_ticks: u64,
}

impl<'a> PerftestGranter<'a> {
    pub fn new(
        resources: &'a WorkerResources,
        receives: &[Window],
        sender_finished: &'a AtomicBool,
    ) -> Option<Self> {
        let nothing_yet = |window: &Window| Granted {
            completed_at_start: window.completed(),
            taken: 0,
            at_ticks: 0,
        };
        Some(Self {
            resources,
            credits: resources.perftest_credits.as_ref()?,
            sender_finished,
            queues: receives.iter().map(nothing_yet).collect(),
            polled: WcArray::new(resources.plan.poll_batch),
        })
    }

    pub fn grant(&mut self, receives: &[Window]) -> Result<(), Fault> {
        let plan = &self.resources.plan;
        if !plan.sends(self.resources.role) || self.sender_finished.load(Acquire) {
            self.reap()?;
        }
        let depth = u64::from(plan.rx_depth);
        let now = clock::ticks();
        let overdue_before = now.saturating_sub(clock::ticks_in(SMALL_CREDIT_SECONDS));
        for (queue, window) in receives.iter().enumerate() {
            let granted = &mut self.queues[queue];
            // A message counts once its receive is posted again, or if none is left to post.
            let replaced = if window.remaining == 0 {
                window.completed()
            } else {
                window.posted.saturating_sub(depth)
            };
            let taken = replaced.saturating_sub(granted.completed_at_start);
            let fresh = taken.saturating_sub(granted.taken);
            let is_due = fresh >= depth / 3 || granted.at_ticks < overdue_before;
            if fresh > 0 && is_due && !self.credits.in_flight[queue].get() {
                let state = &self.resources.qps[queue];
                self.credits
                    .grant(queue, state, taken as u32)
                    .map_err(refused)?;
                granted.taken = taken;
                granted.at_ticks = now;
            }
        }
        Ok(())
    }

    fn reap(&mut self) -> Result<(), Fault> {
        for cq in &self.resources.send_cqs {
            for completion in cq.poll(&mut self.polled).ok_or(Fault::BrokenCq)? {
                if completion.status != 0 {
                    return Err(Fault::Completion {
                        status: completion.status,
                        vendor_error: completion.vendor_err,
                    });
                }
                self.credits.in_flight[completion.wr_id as usize].set(false);
            }
        }
        Ok(())
    }
}
