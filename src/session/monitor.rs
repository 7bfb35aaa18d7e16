//! The control thread during a round: it samples, keeps the schedule, and listens to peer and device.

use std::time::Duration;

use super::bench::{Measured, Stage};
use super::watch::Watch;
use super::{LiveProgress, Observer};
use crate::control::{Channel, Message, Progress};
use crate::endpoint::EventMonitor;
use crate::engine::measure::{Meter, Reading, clock};
use crate::engine::{Flow, Workers};
use crate::model::error::Result;
use crate::model::plan::Plan;
use crate::model::report::Measurement;
use crate::model::spec::{Metric, Role};
use crate::sys::wait;

/// On a lossy transport, what has not arrived this long after the last arrival and the sender's end is lost.
const QUIET_SECONDS: f64 = 0.5;
/// A peer that does not announce its end may hang up this long before the last completion here.
const HANG_UP_SECONDS: f64 = 1.0;
const ROOT_CAUSE_PATIENCE: Duration = Duration::from_millis(200);

pub struct Observed {
    pub sent: Option<Measurement>,
    pub received: Option<Measurement>,
    pub measured: Measured,
    /// Whether either end ever had a completion.
    pub moved: bool,
}

/// One flow's window.
struct Track {
    flow: Flow,
    meter: Option<Meter>,
    closed: Option<Measurement>,
    latest: Reading,
}

pub struct Monitor<'a> {
    plan: &'a Plan,
    role: Role,
    stage: &'a Stage,
    workers: &'a Workers<'a>,
    event_monitor: &'a EventMonitor<'a>,
    origin: u64,
    /// Sends first, if this end has both flows.
    tracks: Vec<Track>,
    watch: Watch<'a>,
    announced_end: bool,
    /// When the peer said that it had finished, or hung up.
    peer_done_at: Option<f64>,
    measured: Measured,
}

impl<'a> Monitor<'a> {
    pub fn new(
        plan: &'a Plan,
        role: Role,
        stage: &'a Stage,
        workers: &'a Workers<'a>,
        event_monitor: &'a EventMonitor<'a>,
    ) -> Self {
        let receives = if plan.metric == Metric::Latency {
            plan.ping_pongs() && !plan.initiates(role)
        } else {
            plan.receives(role)
        };
        let flows = [
            (Flow::Sent, plan.initiates(role)),
            (Flow::Received, receives),
        ]
        .into_iter()
        .filter(|(_, exists)| *exists);
        Self {
            plan,
            role,
            stage,
            workers,
            event_monitor,
            origin: 0,
            tracks: flows
                .map(|(flow, _)| Track {
                    flow,
                    meter: None,
                    closed: None,
                    latest: Reading::default(),
                })
                .collect(),
            watch: Watch::new(
                plan,
                role,
                stage.round.size_bytes,
                event_monitor.rails,
                event_monitor.path_mtu_bytes,
            ),
            announced_end: false,
            peer_done_at: None,
            measured: Measured::default(),
        }
    }

    /// Starts the round through `barrier`, and stays with it to its end or its first fault.
    pub fn follow(
        mut self,
        channel: &mut Channel,
        observer: &mut dyn Observer,
        barrier: impl FnOnce(&mut Channel, &mut dyn FnMut()) -> Result<()>,
    ) -> Observed {
        let started = barrier(channel, &mut || {
            self.origin = clock::ticks();
            self.workers.start();
        });
        let ending = started.and_then(|()| {
            loop {
                self.sleep(channel);
                if self.step(channel, observer)? {
                    return Ok(());
                }
            }
        });
        if ending.is_err() && self.stage.round.cooperative && self.origin != 0 {
            self.sample(observer);
            channel.send(&Message::Beat(self.progress()));
        }
        let (mut closed, moved) = (
            [None, None],
            self.progress().completions > 0 || self.measured.peer_progress.completions > 0,
        );
        for track in self.tracks {
            let close = |meter: Meter| {
                meter.close(
                    &track.latest,
                    ending.is_err(),
                    self.stage.round.size_bytes,
                    self.plan.rails,
                )
            };
            closed[usize::from(track.flow == Flow::Received)] =
                track.closed.or(track.meter.map(close));
        }
        let [sent, received] = closed;
        Observed {
            sent,
            received,
            measured: Measured {
                error: ending.err(),
                ..self.measured
            },
            moved,
        }
    }

    fn now(&self) -> f64 {
        clock::seconds(clock::ticks().saturating_sub(self.origin))
    }

    fn sleep(&self, channel: &mut Channel) {
        let (now, schedule) = (self.now(), self.stage.schedule);
        let intervals = self
            .tracks
            .iter()
            .filter_map(|track| Some(track.meter.as_ref()?.next_interval_at()));
        let edges = [Some(schedule.open), schedule.close, schedule.end]
            .into_iter()
            .flatten()
            .chain(intervals);
        // The first look and the last arrivals come with no wake-up of their own.
        let unopened = schedule.open == 0.0
            && self
                .tracks
                .iter()
                .any(|track| track.meter.is_none() && track.closed.is_none());
        let longest = if unopened || (self.announced_end && self.peer_done_at.is_some()) {
            0.002
        } else {
            f64::INFINITY
        };
        let seconds = edges
            .map(|edge| edge - now)
            .filter(|&left| left > 0.0)
            .fold(longest, f64::min);
        let mut fds = channel.poll_fds();
        fds.extend(
            self.event_monitor
                .fds()
                .chain([self.workers.wake_fd()])
                .map(wait::for_reading),
        );
        if !(self.stage.round.cooperative && channel.has_message())
            && (self.announced_end || !self.has_sent_all())
        {
            wait::any(
                &mut fds,
                Duration::try_from_secs_f64(seconds).unwrap_or(wait::SLICE),
            );
        }
        channel.pump();
    }

    fn has_sent_all(&self) -> bool {
        !self.plan.initiates(self.role)
            || (self.workers.finished(Flow::Sent)
                && (!self.leads_probe() || self.workers.probe_finished()))
    }

    fn leads_probe(&self) -> bool {
        self.plan.latency_under_load && self.plan.probe().initiates(self.role)
    }

    /// True once the round is over.
    fn step(&mut self, channel: &mut Channel, observer: &mut dyn Observer) -> Result<bool> {
        // Asked before the faults and the counts, so that neither can be older than the answer.
        self.workers.clear_wake();
        let (sent_all, received_all) = (self.has_sent_all(), self.workers.finished(Flow::Received));
        let spoke = channel.has_unread();
        self.sample(observer);
        self.listen(channel)?;
        let fault = self
            .workers
            .fault()
            .map(|(lane, fault)| self.watch.explain(fault, lane, channel));
        if let Some(error) = fault.or_else(|| self.event_monitor.fault()) {
            return Err(if self.stage.round.cooperative {
                channel.root_cause(error, ROOT_CAUSE_PATIENCE)
            } else {
                error
            });
        }
        let (now, schedule) = (self.now(), self.stage.schedule);
        let closed = schedule.close.is_none()
            || self
                .tracks
                .first()
                .is_none_or(|track| track.closed.is_some());
        let time_is_up = schedule.end.is_some_and(|end| now >= end) && closed;
        if time_is_up || (self.plan.initiates(self.role) && self.workers.finished(Flow::Sent)) {
            self.workers.wind_down();
        }
        let progress = self.progress();
        if sent_all
            && !std::mem::replace(&mut self.announced_end, true)
            && self.stage.round.cooperative
        {
            channel.send(&Message::Done(
                self.track(Flow::Sent)
                    .map_or(0, |track| track.latest.total()),
            ));
        }
        let arrivals = self.track(Flow::Received).map(|track| &track.latest);
        let quiet_since = |since: f64| {
            !self.plan.is_reliable()
                && now - since.max(arrivals.map_or(0.0, |latest| latest.last_completion))
                    > QUIET_SECONDS
        };
        let over = if self.stage.round.cooperative {
            channel.beat(&Message::Beat(progress));
            let arrived = arrivals.is_none_or(|latest| latest.total() >= self.measured.peer_total);
            sent_all
                && self
                    .peer_done_at
                    .is_some_and(|since| arrived || quiet_since(since))
        } else {
            let gave_up = self.stage.round.quota.is_some()
                && arrivals.is_some_and(|latest| latest.total() > 0)
                && quiet_since(0.0);
            let told = self.stage.ends_when_peer_speaks
                && spoke
                && (self.plan.is_reliable() || quiet_since(0.0));
            time_is_up || told || (sent_all && (arrivals.is_none() || received_all || gave_up))
        };
        if !over {
            let heard = self
                .stage
                .round
                .cooperative
                .then_some(self.measured.peer_progress);
            self.watch
                .check(now, progress.completions, heard, channel)?;
        }
        Ok(over)
    }

    fn track(&self, flow: Flow) -> Option<&Track> {
        self.tracks.iter().find(|track| track.flow == flow)
    }

    fn progress(&self) -> Progress {
        let window = |track: &Track| match (&track.closed, &track.meter) {
            (Some(closed), _) => Some((closed.messages, closed.seconds)),
            (None, meter) => Some(meter.as_ref()?.so_far(&track.latest)),
        };
        let (messages, seconds) = self.track(Flow::Sent).and_then(window).unwrap_or_default();
        let completions = self.tracks.iter().map(|track| track.latest.total()).sum();
        Progress {
            completions,
            packets: self.watch.data_packets,
            messages,
            seconds,
        }
    }

    fn listen(&mut self, channel: &mut Channel) -> Result<()> {
        if !self.stage.round.cooperative {
            wait::check_signals()?;
            let (now, alive) = (self.now(), channel.check());
            let overdue =
                alive.is_err() && now - *self.peer_done_at.get_or_insert(now) > HANG_UP_SECONDS;
            return if overdue { alive } else { Ok(()) };
        }
        while let Some(message) = channel.poll_message()? {
            match message {
                // A peer that has finished sends empty heartbeats.
                Message::Beat(progress) if progress == Progress::default() => {}
                Message::Beat(progress) => self.measured.peer_progress = progress,
                Message::Done(total) if self.peer_done_at.is_none() => {
                    (self.measured.peer_total, self.peer_done_at) = (total, Some(self.now()))
                }
                Message::Seen(_) if self.measured.early_message.is_none() => {
                    self.measured.early_message = Some(message)
                }
                other => return Err(channel.unexpected(&other)),
            }
        }
        Ok(())
    }

    fn sample(&mut self, observer: &mut dyn Observer) {
        let (
            plan,
            Stage {
                round,
                schedule,
                measured,
                ..
            },
        ) = (self.plan, self.stage);
        for (index, track) in self.tracks.iter_mut().enumerate() {
            let reading = self.workers.read(track.flow, self.origin);
            if track.meter.is_none() && track.closed.is_none() && reading.now >= schedule.open {
                // A sender's time starts with its first post; a receiver's before that, so its rate is never too high.
                let start = if track.flow == Flow::Sent {
                    self.workers.started_at()
                } else {
                    Some(self.origin)
                };
                let opening = start
                    .map(|ticks| clock::seconds(ticks.saturating_sub(self.origin)))
                    .map(|at| match schedule.open {
                        0.0 => Reading {
                            now: at,
                            last_completion: at,
                            counts: vec![0; reading.counts.len()],
                            longest_wait: 0.0,
                        },
                        _ => Reading {
                            last_completion: reading.last_completion.max(at),
                            ..reading.clone()
                        },
                    });
                let in_flight = u64::from(plan.qps) * u64::from(plan.tx_depth);
                track.meter =
                    opening.map(|opening| Meter::open(opening, plan.interval_seconds, in_flight));
            }
            if let Some(meter) = &mut track.meter {
                let (interval, (messages, seconds)) =
                    (meter.sample(&reading), meter.so_far(&reading));
                if index == 0 && *measured {
                    interval
                        .into_iter()
                        .for_each(|interval| observer.interval(round.size_bytes, interval));
                    let counted = round
                        .quota
                        .map(|quota| reading.total() as f64 / (quota as f64 * f64::from(plan.qps)));
                    let share_done = counted.or(schedule.end.map(|end| reading.now / end));
                    observer.progress(LiveProgress {
                        size_bytes: round.size_bytes,
                        messages,
                        seconds,
                        share_done,
                    });
                }
                // On a link so slow that nothing has completed yet, the window stays open until something does.
                if messages > 0 && schedule.close.is_some_and(|close| reading.now >= close) {
                    track.closed = track
                        .meter
                        .take()
                        .map(|meter| meter.close(&reading, true, round.size_bytes, plan.rails));
                }
            }
            track.latest = reading;
        }
    }
}
