//! The bandwidth loop: a sending pump, a receiving pump, or both in turn.

use std::sync::atomic::Ordering::{Relaxed, Release};

use super::Fault;
use super::idle::Idler;
use super::measure::clock::Clock;
use super::pump::{Gate, Pump};
use super::shared::{FlowCounter, RUN, Shared, WIND_DOWN};
use crate::verbs::post::Poster;

/// A pump with the counter that it reports to.
pub struct Metered<'a, P, G> {
    pub pump: Pump<P, G>,
    counter: &'a FlowCounter,
    /// When the present wait began, or zero while completions keep coming.
    waiting_since: u64,
    waited_ticks: u64,
    running: bool,
}

impl<'a, P: Poster, G: Gate> Metered<'a, P, G> {
    pub fn new(pump: Pump<P, G>, counter: &'a FlowCounter) -> Self {
        Self {
            pump,
            counter,
            waiting_since: 0,
            waited_ticks: 0,
            running: true,
        }
    }

    /// From the start to the last completion.
    pub fn busy_percent(&self) -> Option<f64> {
        let span = self
            .counter
            .read()
            .1?
            .checked_sub(self.counter.started_at.load(Relaxed))
            .filter(|&ticks| ticks > 0)?;
        Some(100.0 * span.saturating_sub(self.waited_ticks) as f64 / span as f64)
    }

    /// One refill and one poll, as a [`Pass`].
    #[inline(always)]
    fn step(&mut self, clock: &Clock, finished: &dyn Fn()) -> Result<Option<bool>, Fault> {
        if !self.running {
            return Ok(None);
        }
        self.pump.refill()?;
        if !self.pump.reap()? {
            if self.waiting_since == 0 {
                self.waiting_since = clock.raw();
                self.counter.stamp(self.pump.completed, self.waiting_since);
            }
            return Ok(Some(false));
        }
        self.counter.publish(self.pump.completed);
        if self.waiting_since != 0 {
            let waited = clock
                .raw()
                .saturating_sub(std::mem::take(&mut self.waiting_since));
            self.waited_ticks += waited;
            self.counter.note_wait(waited);
        }
        self.finish_if_done(clock, finished);
        Ok(Some(true))
    }

    #[inline(always)]
    fn finish_if_done(&mut self, clock: &Clock, finished: &dyn Fn()) {
        if self.pump.completed >= self.pump.goal {
            self.stamp(clock);
            self.running = false;
            self.counter.finished.store(true, Release);
            finished();
        }
    }

    fn stamp(&mut self, clock: &Clock) {
        if self.running && self.waiting_since == 0 {
            self.counter.stamp(self.pump.completed, clock.raw());
        }
    }
}

pub struct Streams<'a, S, R, G> {
    pub sender: Option<Metered<'a, S, G>>,
    pub receiver: Option<Metered<'a, R, G>>,
}

/// What one pass of the loop does.
trait Pass {
    /// Whether anything completed, or None once there is nothing left to do.
    fn pass(&mut self, clock: &Clock, finished: &dyn Fn()) -> Result<Option<bool>, Fault>;

    fn wind_down(&mut self, _clock: &Clock, _finished: &dyn Fn()) {}
}

/// The sending pump, which winds down when told to.
struct Sending<'a, 'b, P, G>(&'a mut Metered<'b, P, G>);

/// The receiving pump, which goes on until the peer has finished.
struct Receiving<'a, 'b, P, G>(&'a mut Metered<'b, P, G>);

impl<P: Poster, G: Gate> Pass for Sending<'_, '_, P, G> {
    #[inline(always)]
    fn pass(&mut self, clock: &Clock, finished: &dyn Fn()) -> Result<Option<bool>, Fault> {
        self.0.step(clock, finished)
    }

    fn wind_down(&mut self, clock: &Clock, finished: &dyn Fn()) {
        if self.0.running {
            self.0.pump.wind_down();
            self.0.finish_if_done(clock, finished);
        }
    }
}

impl<P: Poster, G: Gate> Pass for Receiving<'_, '_, P, G> {
    #[inline(always)]
    fn pass(&mut self, clock: &Clock, finished: &dyn Fn()) -> Result<Option<bool>, Fault> {
        self.0.step(clock, finished)
    }
}

impl<Sender: Pass, Receiver: Pass> Pass for (Sender, Receiver) {
    #[inline(always)]
    fn pass(&mut self, clock: &Clock, finished: &dyn Fn()) -> Result<Option<bool>, Fault> {
        // Any pump that is running outranks one that has finished, and a busy one an idle one.
        Ok(self
            .0
            .pass(clock, finished)?
            .max(self.1.pass(clock, finished)?))
    }

    fn wind_down(&mut self, clock: &Clock, finished: &dyn Fn()) {
        self.0.wind_down(clock, finished);
    }
}

impl<S: Poster, R: Poster, G: Gate> Streams<'_, S, R, G> {
    /// Runs until each pump reaches its goal or the command is to stop. `finished` is called as each does.
    pub fn run(
        &mut self,
        slot: &Shared,
        idler: &mut Idler,
        clock: &Clock,
        finished: &dyn Fn(),
    ) -> Result<(), Fault> {
        let outcome = match (&mut self.sender, &mut self.receiver) {
            (Some(sender), Some(receiver)) => turn(
                (Sending(sender), Receiving(receiver)),
                slot,
                idler,
                clock,
                finished,
            ),
            (Some(sender), None) => turn(Sending(sender), slot, idler, clock, finished),
            (None, Some(receiver)) => turn(Receiving(receiver), slot, idler, clock, finished),
            (None, None) => Ok(()),
        };
        self.sender
            .iter_mut()
            .for_each(|sender| sender.stamp(clock));
        self.receiver
            .iter_mut()
            .for_each(|receiver| receiver.stamp(clock));
        outcome
    }
}

#[inline(never)]
fn turn(
    mut pumps: impl Pass,
    slot: &Shared,
    idler: &mut Idler,
    clock: &Clock,
    finished: &dyn Fn(),
) -> Result<(), Fault> {
    for command in [RUN, WIND_DOWN] {
        while slot.command.load(Relaxed) == command {
            match pumps.pass(clock, finished)? {
                Some(true) => {}
                Some(false) => idler.wait()?,
                None => return Ok(()),
            }
        }
        if slot.command.load(Relaxed) == WIND_DOWN {
            pumps.wind_down(clock, finished);
        }
    }
    Ok(())
}
