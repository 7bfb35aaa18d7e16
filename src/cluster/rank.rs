//! A rank: it joins, serves the flows aimed at it, and runs those that it is told to. It keeps no results.

use std::collections::HashMap;
use std::io::Read;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam::channel::{Sender, unbounded};

use super::listener;
use super::listener::own_host;
use super::message::{Account, Door, Down, Join, Order, Up, beat, send};
use super::{flow, workload};
use crate::control::{self, Channel, Greeting, Listener, secret};
use crate::host::route::Route;
use crate::model::error::{Error, Kind, Result, bail, error};
use crate::model::rail::Rail;
use crate::model::spec::{Exchange, LocalOptions, Role, Secret};
use crate::session::{Job, NoObserver, Session};
use crate::sys::wait;

#[derive(Clone, Debug)]
pub struct Member {
    pub job: Job,
    pub rank: u32,
    pub size: u32,
    /// Names or addresses of the coordinator's host. Its port is the job's.
    pub coordinator: Vec<String>,
    pub join_timeout: Duration,
    /// The first rail's port, if ports are not left to the kernel.
    pub flow_port: Option<u16>,
}

impl Member {
    /// Takes part until the coordinator says that the run is over.
    pub fn run(&self) -> Result<()> {
        self.run_on(self.reach_coordinator()?)
    }

    /// As rank 0. Once it has joined, the coordinator in this process tells of its troubles.
    pub fn run_beside_coordinator(&self) {
        match self.reach_coordinator() {
            Ok(channel) => drop(self.run_on(channel)),
            Err(cause) => crate::text::output::warn(format_args!("rank 0 cannot join: {cause}")),
        }
    }

    fn run_on(&self, mut channel: Channel) -> Result<()> {
        let ending = self.take_part(&mut channel);
        channel.close_with(ending.as_ref().err());
        ending
    }

    /// Keeps trying, since rank 0 may start last, and its name may not resolve before it does.
    fn reach_coordinator(&self) -> Result<Channel> {
        let (deadline, timeout) = (Instant::now() + self.join_timeout, self.job.local.timeout);
        let mut local = LocalOptions {
            exchange: Exchange::Tcp,
            ..self.job.local.clone()
        };
        loop {
            local.timeout = wait::until(deadline)
                .unwrap_or_default()
                .clamp(wait::SLICE, timeout);
            let addresses = self
                .coordinator
                .iter()
                .map(|host| control::resolve(host, &local));
            let dialled = addresses.collect::<Result<Vec<_>>>().and_then(|addresses| {
                let (mut channel, greeting) =
                    control::dial(&addresses.concat(), &local, &Rail::default())?;
                if greeting != Greeting::Native {
                    bail!(
                        Protocol,
                        "perftest listens at {}; give --coordinator a free port",
                        channel.peer_address
                    );
                }
                channel.timeout = timeout;
                secret::authenticate_server(&mut channel, local.secret.as_ref()).map(|()| channel)
            });
            match dialled {
                Err(cause)
                    if matches!(cause.kind, Kind::Peer | Kind::Path)
                        && wait::until(deadline).is_some() =>
                {
                    wait::sleep(wait::SLICE)?;
                }
                Err(cause) if cause.kind == Kind::Peer => bail!(
                    Peer,
                    "found no coordinator at {} port {} within {} s. Check that rank 0 runs there and that no \
                     firewall is in the way, or give --coordinator or --join-timeout",
                    self.coordinator.join(" or "),
                    local.control_port,
                    self.join_timeout.as_secs_f64()
                ),
                settled => return settled,
            }
        }
    }

    /// The job of each rail by itself.
    fn rail_jobs(&self) -> Vec<Job> {
        let on_rail = |rail: usize| {
            let mut job = self.job.clone();
            job.local.rails = Vec::from_iter(self.job.local.rails.get(rail).cloned());
            job.local.control_port = self.flow_port.map_or(0, |first| first + rail as u16);
            job
        };
        (0..self.job.local.rails.len().max(1))
            .map(on_rail)
            .collect()
    }

    fn take_part(&self, channel: &mut Channel) -> Result<()> {
        let mut jobs = self.rail_jobs();
        let route = Route::from(channel.local_address.ip(), channel.peer_address.ip());
        let opened: Vec<_> =
            channel.with_heartbeats(|| Ok(jobs.iter().map(|job| open(job, &route)).collect()))?;
        let doors = opened
            .iter()
            .map(|opened| opened.as_ref().map(|(door, _)| *door).map_err(Error::clone))
            .collect();
        let (rank, size, workload) = (self.rank, self.size, workload(&self.job));
        send(
            channel,
            &Up::Join(Join {
                rank,
                size,
                host: own_host(),
                workload,
                doors,
            }),
        );

        let (mut flows, mut unserved) = (Flows::new()?, opened);
        loop {
            while let Some(frame) = channel.poll_frame().map_err(coordinator_gone)? {
                match frame {
                    Down::Welcome(key) => {
                        for (job, opened) in jobs.iter_mut().zip(std::mem::take(&mut unserved)) {
                            job.local.secret.get_or_insert(Secret(key.into()));
                            opened.map_or(Ok(()), |(_, listener)| serve(listener, job.clone()))?;
                        }
                    }
                    Down::Run(orders) => {
                        orders
                            .into_iter()
                            .for_each(|order| flows.start(&jobs, order, channel.peer_address));
                    }
                    Down::Go => flows.release(),
                    Down::Finish => return Ok(()),
                    Down::Beat(_) => {}
                    Down::Failed(cause) => {
                        let kind = if cause.is_signal() {
                            Kind::Peer
                        } else {
                            cause.kind
                        };
                        return Err(Error::new(
                            kind,
                            format!("the coordinator says: {:.2000}", cause.message),
                        ));
                    }
                }
            }
            flows.pass_on(channel);
            if channel.heard_at.elapsed() > channel.timeout {
                bail!(
                    Peer,
                    "the coordinator at {} has been silent for {} s; check its host, or raise --timeout",
                    channel.peer_address.ip(),
                    channel.timeout.as_secs_f64()
                );
            }
            beat(channel);
            let mut fds = channel.poll_fds();
            fds.push(wait::for_reading(flows.bell.as_fd()));
            wait::any(&mut fds, channel.timeout / 4);
            channel.pump();
        }
    }
}

fn coordinator_gone(cause: Error) -> Error {
    match cause.kind {
        Kind::Peer => error!(
            Peer,
            "the coordinator has gone; its --json file holds the rounds that had finished"
        ),
        _ => cause,
    }
}

/// Checks that a rail can run the test, and listens for its flows.
fn open(job: &Job, route: &Route) -> Result<(Door, Listener)> {
    let rail = Session::new(job, Role::Client, &mut NoObserver)
        .preflight(Some(route.clone()))?
        .remove(0);
    let mut listener = Listener::new(&job.local);
    if job.local.exchange == Exchange::Tcp {
        listener.open_tcp()?;
        return Ok((
            Door {
                address: None,
                port: listener.port,
            },
            listener,
        ));
    }
    let Some(address) = rail.address else {
        bail!(Path, "{} has no IP address, which rdma_cm needs", rail.port)
    };
    listener.open_cm()?;
    Ok((
        Door {
            address: Some(address),
            port: listener.port,
        },
        listener,
    ))
}

/// A flow's client reports its failure, and this end's with it.
fn serve(listener: Listener, job: Job) -> Result<()> {
    listener::keep(listener, move |channel| {
        drop(Session::new(&job, Role::Server, &mut NoObserver).serve_client(channel))
    })
}

/// The threads of this rank's flows. None is joined: a rank that must leave does not wait for them.
struct Flows {
    news: (Sender<Up>, crossbeam::channel::Receiver<Up>),
    /// Readable when there is news.
    bell: UnixStream,
    rope: Arc<UnixStream>,
    gates: HashMap<u32, Sender<Instant>>,
    waiting: Vec<u32>,
}

impl Flows {
    fn new() -> Result<Self> {
        let pair = UnixStream::pair()
            .and_then(|(bell, rope)| bell.set_nonblocking(true).map(|()| (bell, rope)));
        let (bell, rope) =
            pair.map_err(|cause| error!(Resource, "cannot make a socket pair: {cause}"))?;
        Ok(Self {
            news: unbounded(),
            bell,
            rope: rope.into(),
            gates: HashMap::new(),
            waiting: Vec::new(),
        })
    }

    fn start(&mut self, jobs: &[Job], mut order: Order, coordinator: SocketAddr) {
        if order.server.ip().is_loopback() {
            let port = order.server.port();
            order.server = coordinator;
            order.server.set_port(port);
        }
        let (news, rope, (gate, go)) = (self.news.0.clone(), self.rope.clone(), unbounded());
        let tell = move |frame| {
            let _ = news.send(frame);
            let _ = rustix::net::send(
                &rope,
                &[0],
                rustix::net::SendFlags::DONTWAIT | rustix::net::SendFlags::NOSIGNAL,
            );
        };
        let (job, tell_here) = (jobs.get(usize::from(order.rail)).cloned(), tell.clone());
        let run = move || {
            let run = || Some(flow::run(job?, order, &|| tell(Up::Ready(order.id)), go));
            let account = std::panic::catch_unwind(std::panic::AssertUnwindSafe(run))
                .ok()
                .flatten();
            let lost = || {
                Account::failed(error!(
                    Other,
                    "the flow's thread failed; see its rank's output"
                ))
            };
            tell(Up::Done(order.id, Box::new(account.unwrap_or_else(lost))));
        };
        self.gates.insert(order.id, gate);
        if let Err(cause) = std::thread::Builder::new().spawn(run) {
            let cause = error!(
                Resource,
                "cannot start a thread: {cause}; raise `ulimit -u`"
            );
            tell_here(Up::Done(order.id, Box::new(Account::failed(cause))));
        }
    }

    fn release(&mut self) {
        let now = Instant::now();
        self.waiting
            .drain(..)
            .filter_map(|id| self.gates.get(&id))
            .for_each(|gate| _ = gate.send(now));
    }

    fn pass_on(&mut self, channel: &mut Channel) {
        let _ = self.bell.read(&mut [0; 4096]);
        let mut frames = Vec::new();
        // A signal fails every flow too. The rank reports the signal, so that no path takes the blame.
        for frame in self
            .news
            .1
            .try_iter()
            .filter(|_| wait::check_signals().is_ok())
        {
            match frame {
                Up::Ready(id) => self.waiting.push(id),
                Up::Done(id, _) => drop(self.gates.remove(&id)),
                _ => {}
            }
            frames.extend(control::frame::encode(&frame));
        }
        if !frames.is_empty() {
            channel.write(frames);
        }
    }
}
