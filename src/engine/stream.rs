//! The bandwidth loop: a sending pump, a receiving pump, or both in turn.

use std::sync::atomic::Ordering::{Relaxed, Release};

use super::Fault;
use super::idle::Idler;
use super::measure::clock::{self, Clock};
use super::pump::{Gate, Pump};
use super::shared::{FlowCounter, QUEUE_FINISHED, ROLL_CALL, RUN, STOP, Shared, WIND_DOWN};
use super::window::Window;
use super::worker::FlowTotals;
use crate::verbs::post::Poster;

/// A pump with the counter that it reports to.
pub struct Metered<'a, P, G> {
    pub pump: Pump<P, G>,
    counter: &'a FlowCounter,
    /// When the present wait began, or zero while completions keep coming.
    waiting_since: u64,
    waited_ticks: u64,
    running: bool,
    /// The count and the time of the first poll that found nothing after something had completed.
    first_pause: (u64, u64),
    /// What each queue had completed in earlier rounds.
    completed_before: Box<[u64]>,
}

impl<'a, P: Poster, G: Gate> Metered<'a, P, G> {
    pub fn new(pump: Pump<P, G>, counter: &'a FlowCounter) -> Self {
        Self {
            first_pause: (0, 0),
            completed_before: pump.windows.iter().map(Window::completed).collect(),
            pump,
            counter,
            waiting_since: 0,
            waited_ticks: 0,
            running: true,
        }
    }

    /// What the flow did, once its loop has ended.
    pub fn totals(&self) -> FlowTotals {
        let started_at = self.counter.started_at.load(Relaxed);
        let ended_at = self.counter.read().1.unwrap_or(started_at);
        let seconds = |&finished_at: &u64| {
            let at = if finished_at == 0 {
                ended_at
            } else {
                finished_at.min(ended_at)
            };
            clock::seconds(at.saturating_sub(started_at))
        };
        FlowTotals {
            by_queue: self.completed_by_queue().collect(),
            seconds_by_queue: self.pump.finished_at.iter().map(seconds).collect(),
            busy_percent: self.busy_percent(),
            began_at: self.began_at(ended_at),
        }
    }

    fn completed_by_queue(&self) -> impl Iterator<Item = u64> {
        let windows = self.pump.windows.iter().zip(&self.completed_before);
        windows.map(|(window, before)| window.completed() - before)
    }

    /// When the flow began, if what came before the first pause came at the rate of the rest. A count
    /// at a pause is exact, however late the worker was in taking its first completions.
    fn began_at(&self, ended_at: u64) -> Option<u64> {
        let (early, paused_at) = self.first_pause;
        let rest = self.pump.completed - early;
        if early == 0 || rest < early {
            return None;
        }
        let ticks_each = ended_at.saturating_sub(paused_at) as f64 / rest as f64;
        Some(paused_at.saturating_sub((early as f64 * ticks_each) as u64))
    }

    #[cold]
    #[inline(never)]
    fn answer_roll_call(&self) {
        let queues = self.pump.windows.iter().zip(self.completed_by_queue());
        for ((window, completed), published) in queues.zip(&self.counter.by_queue) {
            let progress = if window.is_finished() {
                QUEUE_FINISHED
            } else {
                completed
            };
            published.store(progress, Relaxed);
        }
    }

    /// From the start to the last completion.
    fn busy_percent(&self) -> Option<f64> {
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
                if self.first_pause.0 == 0 {
                    self.first_pause = (self.pump.completed, self.waiting_since);
                }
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

    /// Only a sender winds down. A receiver goes on until the peer has finished.
    fn wind_down(&mut self, clock: &Clock, finished: &dyn Fn()) {
        if self.running {
            self.pump.wind_down();
            self.finish_if_done(clock, finished);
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
}

impl<P: Poster, G: Gate> Pass for &mut Metered<'_, P, G> {
    #[inline(always)]
    fn pass(&mut self, clock: &Clock, finished: &dyn Fn()) -> Result<Option<bool>, Fault> {
        self.step(clock, finished)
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
        let mut obeyed = RUN;
        let outcome = loop {
            let command = slot.command.load(Relaxed);
            let order = command & !ROLL_CALL;
            if order == STOP {
                break Ok(());
            }
            if order == WIND_DOWN
                && obeyed == RUN
                && let Some(sender) = &mut self.sender
            {
                sender.wind_down(clock, finished);
            }
            obeyed = order;
            match self.run_while(command, slot, idler, clock, finished) {
                Ok(Turn::CommandChanged) => self.answer_roll_call(),
                Ok(Turn::Finished) => break Ok(()),
                Err(fault) => break Err(fault),
            }
        };
        if let Some(sender) = &mut self.sender {
            sender.stamp(clock);
        }
        if let Some(receiver) = &mut self.receiver {
            receiver.stamp(clock);
        }
        self.answer_roll_call();
        outcome
    }

    fn run_while(
        &mut self,
        command: u8,
        slot: &Shared,
        idler: &mut Idler,
        clock: &Clock,
        finished: &dyn Fn(),
    ) -> Result<Turn, Fault> {
        match (&mut self.sender, &mut self.receiver) {
            (Some(sender), Some(receiver)) => {
                turn((sender, receiver), command, slot, idler, clock, finished)
            }
            (Some(sender), None) => turn(sender, command, slot, idler, clock, finished),
            (None, Some(receiver)) => turn(receiver, command, slot, idler, clock, finished),
            (None, None) => Ok(Turn::Finished),
        }
    }

    fn answer_roll_call(&self) {
        if let Some(sender) = &self.sender {
            sender.answer_roll_call();
        }
        if let Some(receiver) = &self.receiver {
            receiver.answer_roll_call();
        }
    }
}

/// Why the loop was left.
enum Turn {
    Finished,
    CommandChanged,
}

#[inline(never)]
fn turn(
    mut pumps: impl Pass,
    command: u8,
    slot: &Shared,
    idler: &mut Idler,
    clock: &Clock,
    finished: &dyn Fn(),
) -> Result<Turn, Fault> {
    while slot.command.load(Relaxed) == command {
        match pumps.pass(clock, finished)? {
            Some(true) => {}
            Some(false) => idler.wait()?,
            None => return Ok(Turn::Finished),
        }
    }
    Ok(Turn::CommandChanged)
}
