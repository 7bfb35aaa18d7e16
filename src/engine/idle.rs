//! What a worker does when a poll finds nothing: spin, give way, or sleep until an event.

use std::time::Duration;

use super::Fault;
use crate::endpoint::WorkerResources;
use crate::sys::wait;

/// On a shared core, a worker gives way after this many empty polls.
const POLLS_BEFORE_YIELD: u32 = 64;

pub struct Idler<'a> {
    lane: &'a WorkerResources,
    /// The longest sleep, which bounds how late a command or a pacing deadline is seen.
    nap: Duration,
    empty_polls: u32,
    armed: bool,
}

impl<'a> Idler<'a> {
    pub fn new(lane: &'a WorkerResources) -> Self {
        let gated = lane.plan.rate_limit.is_some()
            || lane.plan.flow_control
            || lane.perftest_credits.is_some();
        Self {
            lane,
            nap: Duration::from_micros(if gated { 200 } else { 20_000 }),
            empty_polls: 0,
            armed: false,
        }
    }

    pub fn sleeps(&self) -> bool {
        self.lane.channel.is_some()
    }

    #[inline(always)]
    pub fn wait(&mut self) -> Result<(), Fault> {
        if self.sleeps() || self.lane.placement.shared {
            self.give_way()
        } else {
            Ok(())
        }
    }

    #[cold]
    fn give_way(&mut self) -> Result<(), Fault> {
        let Some(channel) = &self.lane.channel else {
            self.empty_polls += 1;
            if self.empty_polls >= POLLS_BEFORE_YIELD {
                self.empty_polls = 0;
                std::thread::yield_now();
            }
            return Ok(());
        };
        // The caller polls once more between arming and sleeping, so that no completion slips between them.
        if !std::mem::replace(&mut self.armed, true) {
            return self
                .lane
                .send_cqs
                .iter()
                .chain(&self.lane.recv_cqs)
                .try_for_each(|cq| cq.arm().map_err(|_| Fault::BrokenCq));
        }
        wait::readable(channel.fd(), self.nap);
        while channel.take_event() {
            self.armed = false;
        }
        Ok(())
    }
}
