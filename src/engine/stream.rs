//! The bandwidth loop: a sending pump, a receiving pump, or both in turn.

use std::sync::atomic::Ordering::{Relaxed, Release};

use super::Fault;
use super::gauge::{Gauge, RUN, Slot, WIND_DOWN};
use super::idle::Idler;
use super::pump::{Gate, Pump};
use crate::verbs::{Post, Receives, Sends};

/// A pump with the gauge that it reports to.
pub struct Metered<'a, Poster, G> {
    pub pump: Pump<'a, Poster, G>,
    gauge: &'a Gauge,
    /// When the present wait began, or zero while completions keep coming.
    waiting_since: u64,
    waited_ticks: u64,
    running: bool,
}

impl<'a, Poster: Post, G: Gate> Metered<'a, Poster, G> {
    pub fn new(pump: Pump<'a, Poster, G>, gauge: &'a Gauge) -> Self {
        Self { pump, gauge, waiting_since: 0, waited_ticks: 0, running: true }
    }

    /// From the start to the last completion.
    pub fn busy_percent(&self) -> Option<f64> {
        let span = self.gauge.read().1?.checked_sub(self.gauge.started_at.load(Relaxed)).filter(|&ticks| ticks > 0)?;
        Some(100.0 * span.saturating_sub(self.waited_ticks) as f64 / span as f64)
    }

    /// One refill and one poll. Returns whether anything completed.
    #[inline(always)]
    fn step(&mut self, clock: &quanta::Clock, finished: &dyn Fn()) -> Result<bool, Fault> {
        self.pump.refill()?;
        if !self.pump.reap()? {
            if self.waiting_since == 0 {
                self.waiting_since = clock.raw();
                self.gauge.stamp(self.pump.completed, self.waiting_since);
            }
            return Ok(false);
        }
        self.gauge.publish(self.pump.completed);
        if self.waiting_since != 0 {
            let waited = clock.raw().saturating_sub(std::mem::take(&mut self.waiting_since));
            self.waited_ticks += waited;
            self.gauge.note_wait(waited);
        }
        self.finish_if_done(clock, finished);
        Ok(true)
    }

    #[inline(always)]
    fn finish_if_done(&mut self, clock: &quanta::Clock, finished: &dyn Fn()) {
        if self.pump.completed >= self.pump.goal {
            self.stamp(clock);
            self.running = false;
            self.gauge.finished.store(true, Release);
            finished();
        }
    }

    fn stamp(&mut self, clock: &quanta::Clock) {
        if self.running && self.waiting_since == 0 {
            self.gauge.stamp(self.pump.completed, clock.raw());
        }
    }
}

pub struct Streams<'a, G> {
    pub sender: Option<Metered<'a, Sends, G>>,
    pub receiver: Option<Metered<'a, Receives, G>>,
}

impl<G: Gate> Streams<'_, G> {
    /// Runs until each pump reaches its goal or the command is to stop. `finished` is called as each does.
    #[inline(never)]
    pub fn run(
        &mut self,
        slot: &Slot,
        idler: &mut Idler,
        clock: &quanta::Clock,
        finished: &dyn Fn(),
    ) -> Result<(), Fault> {
        let outcome = self.turn(slot, idler, clock, finished);
        self.sender.iter_mut().for_each(|sender| sender.stamp(clock));
        self.receiver.iter_mut().for_each(|receiver| receiver.stamp(clock));
        outcome
    }

    #[inline(always)]
    fn turn(
        &mut self,
        slot: &Slot,
        idler: &mut Idler,
        clock: &quanta::Clock,
        finished: &dyn Fn(),
    ) -> Result<(), Fault> {
        let mut obeyed = RUN;
        loop {
            let sender = self.sender.as_mut().filter(|sender| sender.running);
            let receiver = self.receiver.as_mut().filter(|receiver| receiver.running);
            let command = slot.command.load(Relaxed);
            if command != obeyed {
                match (command, sender) {
                    (WIND_DOWN, Some(sender)) => {
                        sender.pump.wind_down();
                        sender.finish_if_done(clock, finished);
                    }
                    (WIND_DOWN, None) => {}
                    _ => return Ok(()),
                }
                obeyed = command;
                continue;
            }
            let busy = match (sender, receiver) {
                (None, None) => return Ok(()),
                (sender, receiver) => {
                    sender.map_or(Ok(false), |sender| sender.step(clock, finished))?
                        | receiver.map_or(Ok(false), |receiver| receiver.step(clock, finished))?
                }
            };
            if !busy {
                idler.wait()?;
            }
        }
    }
}
