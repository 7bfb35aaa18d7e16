//! One plan between two ends of ours, from allocation to teardown. Both ends run this.

use std::net::SocketAddr;
use std::time::Duration;

use super::Session;
use super::bench::{Bench, Measured, Schedule, Stage};
use super::outcome::{median_of, outcome};
use super::tcp_baseline;
use crate::control::{Channel, Message, Progress, Seen, receive_as};
use crate::endpoint::Endpoint;
use crate::fabric::PathWatch;
use crate::model::error::{Result, bail};
use crate::model::plan::{Plan, Settings};
use crate::model::rail::Rail;
use crate::model::rail::RailPairs;
use crate::model::spec::{Exchange, LocalOptions, Metric, Role, Stop, Verb};

/// How long to listen for the peer's own account of a failure to connect.
const ROOT_CAUSE_PATIENCE: Duration = Duration::from_millis(100);

/// The rounds that measure one size once. Where messages can be lost, or each is timed, the margins are
/// rounds of their own, so that the window holds exactly the messages that the other figures describe.
fn stages(plan: &Plan, size_bytes: u32, keep_samples: usize) -> Vec<Stage> {
    let stage =
        |quota, schedule, measured| Stage::new(size_bytes, quota, schedule, measured, keep_samples);
    let lasting = |seconds: f64, measured| {
        (seconds > 0.0).then(|| {
            stage(
                None,
                Schedule {
                    end: Some(seconds),
                    ..Schedule::WHOLE
                },
                measured,
            )
        })
    };
    let mut stages = Vec::from_iter(
        (plan.warm_up_messages > 0)
            .then(|| stage(Some(plan.warm_up_messages), Schedule::WHOLE, false)),
    );
    match plan.stop {
        Stop::Count { messages_per_qp } => {
            stages.push(stage(Some(messages_per_qp), Schedule::WHOLE, true))
        }
        Stop::Never => stages.push(stage(None, Schedule::WHOLE, true)),
        Stop::Time {
            warm_up_seconds,
            window_seconds,
            cool_down_seconds,
        } if plan.metric == Metric::Latency || !plan.is_reliable() => {
            stages.extend(
                [
                    lasting(warm_up_seconds, false),
                    lasting(window_seconds, true),
                    lasting(cool_down_seconds, false),
                ]
                .into_iter()
                .flatten(),
            );
        }
        Stop::Time {
            warm_up_seconds,
            window_seconds,
            cool_down_seconds,
        } => {
            stages.push(stage(
                None,
                Schedule::window(warm_up_seconds, window_seconds, cool_down_seconds),
                true,
            ));
        }
    }
    stages
}

impl Session<'_> {
    pub(super) fn trial(
        &mut self,
        channel: &mut Channel,
        plan: &Plan,
        rails: RailPairs,
    ) -> Result<()> {
        let endpoint = self.allocate(channel, plan, rails)?;
        self.connect_and_measure(channel, endpoint)
    }

    pub(super) fn allocate(
        &mut self,
        channel: &mut Channel,
        plan: &Plan,
        rails: RailPairs,
    ) -> Result<Endpoint> {
        let run = &mut self.report.body;
        (run.test, run.settings, run.results) = (
            Some(plan.test().to_string()),
            Some(plan.to_settings()),
            Vec::new(),
        );
        let local = LocalOptions {
            posting: self.posting,
            ..self.job.local.clone()
        };
        let mut notes = Vec::new();
        let endpoint =
            channel.while_beating(|| Endpoint::open(plan, self.role, &local, rails, &mut notes));
        notes
            .into_iter()
            .for_each(|note| self.note(note.to_string()));
        endpoint
    }

    pub(super) fn connect_and_measure(
        &mut self,
        channel: &mut Channel,
        endpoint: Endpoint,
    ) -> Result<()> {
        let mut bench = Bench::new(endpoint);
        let ending = self
            .connect(channel, &mut bench.endpoint)
            .and_then(|()| self.measure_all(channel, &mut bench));
        if let Err(cause) = &ending {
            // The peer hears the cause before it sees its queues die.
            channel.send_error(cause);
        }
        channel
            .while_beating(|| Ok(bench.tear_down()))?
            .into_iter()
            .for_each(|note| self.note(note));
        ending
    }

    fn connect(&mut self, channel: &mut Channel, endpoint: &mut Endpoint) -> Result<()> {
        let through_cm = endpoint.plan.exchange == Exchange::RdmaCm;
        let doors = (through_cm && self.role == Role::Server)
            .then(|| endpoint.listen_through_cm(None))
            .transpose()?;
        let own_keys = endpoint.keys();
        let cm_ports = doors.iter().flat_map(|doors| doors.ports.clone()).collect();
        channel.send(&Message::Keys {
            keys: own_keys.clone(),
            cm_ports,
        });
        let (peer_keys, cm_ports) =
            receive_as!(channel, Message::Keys { keys, cm_ports } => (keys, cm_ports))?;
        endpoint.set_peer_keys(&peer_keys)?;
        let connected = channel.while_beating(|| {
            match doors {
                Some(doors) => endpoint
                    .accept_through_cm(doors)
                    .and_then(|()| endpoint.address_datagrams()),
                None if through_cm => endpoint.dial_through_cm(&cm_ports),
                None => endpoint.connect_by_hand(),
            }?;
            endpoint.describe()
        });
        let local = connected.map_err(|error| {
            match self.with_route_advice(error.clone(), &endpoint.rails[0]) {
                advised if advised != error => advised,
                _ => channel.root_cause(error, ROOT_CAUSE_PATIENCE),
            }
        })?;
        channel.send(&Message::Connected(Box::new(local.clone())));
        (self.report.body.local, self.report.body.settings) = (
            Some(local),
            Some(Settings {
                mtu_bytes: endpoint.path_mtu_bytes,
                ..endpoint.plan.to_settings()
            }),
        );
        self.report.body.remote = Some(*receive_as!(channel, Message::Connected(end) => end)?);
        self.observer
            .connected(&self.report.body, [&own_keys, &peer_keys]);
        Ok(())
    }

    fn measure_all(&mut self, channel: &mut Channel, bench: &mut Bench) -> Result<()> {
        let (plan, endpoint) = (bench.endpoint.plan.clone(), &bench.endpoint);
        let start_watch = |((own, peer), adapter): ((&Rail, &Rail), &Option<String>)| {
            PathWatch::start(
                &own.port.device,
                own.port.number,
                adapter.as_deref(),
                own.port.lid,
                peer.port.lid,
            )
        };
        let watched = endpoint
            .rails
            .iter()
            .zip(&endpoint.peer_rails)
            .zip(self.job.watch_path.iter().cycle());
        let watches = watched.map(start_watch).collect::<Result<Vec<_>>>()?;
        let ending = plan
            .sizes_bytes
            .iter()
            .try_for_each(|&size| self.measure_size(channel, bench, &plan, size));
        if let Err(cause) = &ending {
            channel.send_error(cause);
        }
        for watch in watches {
            match watch.finish() {
                Ok(findings) => self.report.findings.extend(findings),
                Err(cause) => self.note(format!(
                    "warning: --watch-path has no second sample: {cause}"
                )),
            }
        }
        ending?;
        if plan.tcp_baseline {
            self.measure_tcp(channel, &bench.endpoint)
        } else {
            Ok(())
        }
    }

    fn measure_size(
        &mut self,
        channel: &mut Channel,
        bench: &mut Bench,
        plan: &Plan,
        size: u32,
    ) -> Result<()> {
        let (mut repeats, mut samples_us, mut verified) = (Vec::new(), Vec::new(), 0);
        let rounds = stages(plan, size, self.job.keep_samples);
        let ending = rounds
            .iter()
            .cycle()
            .take(rounds.len() * plan.repeat as usize)
            .try_for_each(|stage| {
                let (mut own, peer) = self.round(channel, bench, stage);
                verified = own.seen.verified.saturating_add(verified);
                verified = verified.saturating_add(peer.as_ref().map_or(0, |seen| seen.verified));
                if stage.measured {
                    let remote = peer.clone().unwrap_or_else(|_| own.last_word_of_peer(size));
                    let mut result =
                        outcome(plan, self.role, size, own.seen, remote, peer.is_err());
                    result.verified_messages = plan.verify.then(|| std::mem::take(&mut verified));
                    // A broken repeat would bend the spread, so it stands only where there is no whole one.
                    if peer.is_ok() || (repeats.is_empty() && result.measurement.messages > 0) {
                        repeats.push(result);
                        samples_us.append(&mut own.samples_us);
                    }
                }
                peer.map(drop)
            });
        if let Some(mut result) = median_of(repeats) {
            result.partial |= ending.is_err();
            self.record(result, &samples_us);
        }
        ending
    }

    /// Returns what this end saw, and what the peer saw or why the round failed.
    fn round(
        &mut self,
        channel: &mut Channel,
        bench: &mut Bench,
        stage: &Stage,
    ) -> (Measured, Result<Seen>) {
        let mut keep_alive = || {
            channel.pump();
            channel.beat(&Message::Beat(Progress::default()));
            channel.check()
        };
        if let Some(Err(cause)) = stage
            .measured
            .then(|| self.observer.before_traffic(&mut keep_alive))
        {
            return (Measured::default(), Err(cause));
        }
        // The end that starts the traffic hears last, so the other's clock is already running.
        let plan = &bench.endpoint.plan;
        let hears_last = plan.initiates(self.role)
            && (self.role == Role::Client || !plan.initiates(Role::Client));
        let barrier = |channel: &mut Channel, start: &mut dyn FnMut()| {
            if hears_last {
                channel.send(&Message::Ready);
                receive_as!(channel, Message::Go => start())
            } else {
                receive_as!(channel, Message::Ready => start()).map(|()| channel.send(&Message::Go))
            }
        };
        let mut own = bench.measure(self, channel, stage, barrier);
        let peer = own.error.take().map_or(Ok(()), Err).and_then(|()| {
            own.seen.verified = own
                .seen
                .verified
                .saturating_add(check_atomics(bench, own.peer_total)?);
            channel.send(&Message::Seen(Box::new(own.seen.clone())));
            match own
                .early_message
                .take()
                .map_or_else(|| channel.receive(), Ok)?
            {
                Message::Seen(seen) => seen.check(&bench.endpoint.plan).map(|()| *seen),
                other => Err(channel.unexpected(&other)),
            }
        });
        (own, peer)
    }

    /// Between the first rail's addresses where it has them, else between the control channel's.
    fn measure_tcp(&mut self, channel: &mut Channel, endpoint: &Endpoint) -> Result<()> {
        let on_rail = endpoint.rails[0]
            .address
            .zip(endpoint.peer_rails[0].address)
            .filter(|(own, peer)| own.is_ipv4() == peer.is_ipv4());
        let (own, peer) =
            on_rail.unwrap_or((channel.local_address.ip(), channel.peer_address.ip()));
        let timeout = channel.timeout;
        let measured = if self.role == Role::Server {
            let receiver = tcp_baseline::Receiver::bind(own)?;
            channel.send(&Message::BaselinePort(receiver.port()));
            let measured = channel.while_beating(|| receiver.measure(peer, timeout))?;
            channel.send(&Message::Baseline(measured.clone()));
            measured
        } else {
            let to: SocketAddr = crate::host::route::scoped(
                peer,
                receive_as!(channel, Message::BaselinePort(port) => port)?,
                own,
            );
            channel.while_beating(|| tcp_baseline::send(own, to, timeout))?;
            receive_as!(channel, Message::Baseline(measured) => measured)?
        };
        self.report.body.tcp_baseline = Some(measured);
        Ok(())
    }
}

/// With `--verify`, the target's counters must add up to the atomics that the peer has completed.
fn check_atomics(bench: &mut Bench, in_this_round: u64) -> Result<u64> {
    let endpoint = &bench.endpoint;
    if !endpoint.plan.verify
        || endpoint.plan.verb != Verb::Atomic
        || !endpoint.plan.initiates(endpoint.role.other())
    {
        return Ok(0);
    }
    bench.atomics_aimed_here = bench.atomics_aimed_here.wrapping_add(in_this_round);
    let workers = &endpoint.workers[..endpoint.plan.threads as usize];
    let (expected, found) = (
        bench.atomics_aimed_here,
        workers
            .iter()
            .map(|lane| lane.atomic_total())
            .fold(0, u64::wrapping_add),
    );
    if found != expected {
        bail!(
            Corruption,
            "--verify found corruption: {expected} atomic updates completed, but the counters add up to {found}"
        );
    }
    Ok(in_this_round)
}
