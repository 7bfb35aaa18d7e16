//! The coordinator's links to the ranks: who has joined, what they say, and who has gone.

use std::collections::VecDeque;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use crossbeam::channel::{Receiver, Sender, unbounded};
use rustix::event::PollFd;

use super::listener::AcceptLoops;
use super::message::{Account, Down, Join, Up, beat, send};
use crate::control::{Channel, Listener, frame, secret};
use crate::model::error::{Error, Kind, Result, bail, error};
use crate::model::spec::LocalOptions;
use crate::sys::wait;
use crate::text::output::{self, printable};

const JOIN_CAP_BYTES: usize = 256 << 10;
/// A rank that shows life may take this many time-outs to check its devices.
const JOIN_TIMEOUTS: u32 = 6;
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

pub enum Event {
    Ready(u32),
    Done(u32, Box<Account>),
    Lost(Error),
}

pub struct Hub {
    /// 0 if it does not listen.
    pub port: u16,
    pub entrance: Entrance,
    /// Callers that have passed the secret and said who they are.
    pub arrivals: Receiver<(Channel, Join)>,
    accept_loops: AcceptLoops,
    links: Vec<Option<Channel>>,
    /// Each with the rank that it is about.
    events: VecDeque<(u32, Event)>,
}

fn receive_join(channel: &mut Channel, local: &LocalOptions) -> Result<Join> {
    secret::authenticate_client(channel, local.secret.as_ref())?;
    channel.frame_cap = JOIN_CAP_BYTES;
    let deadline = Instant::now() + local.timeout * JOIN_TIMEOUTS;
    while wait::until(deadline).is_some() && channel.heard_at.elapsed() < local.timeout {
        match channel.poll_frame() {
            Ok(Some(Up::Join(join))) => return Ok(join),
            Ok(Some(Up::Beat(_))) => {}
            Ok(None) => channel.sleep(wait::SLICE),
            Err(cause) if cause.kind != Kind::Protocol => return Err(cause),
            _ => bail!(
                Refused,
                "this port is a cluster's coordinator, which takes only its own ranks; check -p"
            ),
        }
        beat(channel);
    }
    Err(channel.silence())
}

/// Where a caller proves the secret and says who it is, whether it came by TCP or through ssh.
#[derive(Clone)]
pub struct Entrance {
    local: LocalOptions,
    arrived: Sender<(Channel, Join)>,
}

impl Entrance {
    pub fn timeout(&self) -> Duration {
        self.local.timeout
    }

    /// Blocks until the caller has joined or been turned away.
    pub fn admit(&self, mut channel: Channel) {
        match receive_join(&mut channel, &self.local) {
            Ok(join) => drop(self.arrived.send((channel, join))),
            Err(cause) if cause.is_signal() => {}
            Err(cause) => refuse(channel, &cause),
        }
    }
}

impl Hub {
    pub fn open(local: &LocalOptions, size: u32, listens: bool) -> Result<Self> {
        let (arrived, arrivals) = unbounded();
        let mut accept_loops = AcceptLoops::default();
        let entrance = Entrance {
            local: local.clone(),
            arrived,
        };
        let mut port = 0;
        if listens {
            let mut listener = Listener::new(local);
            listener.open_tcp()?;
            port = listener.port;
            let entrance = entrance.clone();
            accept_loops.spawn(listener, move |channel| entrance.admit(channel))?;
        }
        Ok(Self {
            port,
            entrance,
            arrivals,
            accept_loops,
            links: (0..size).map(|_| None).collect(),
            events: VecDeque::new(),
        })
    }

    pub fn add_rank(&mut self, rank: u32, mut channel: Channel) {
        channel.frame_cap = frame::DEFAULT_CAP_BYTES;
        self.links[rank as usize] = Some(channel);
    }

    pub fn send(&mut self, rank: u32, frame: &Down) {
        if let Some(channel) = &mut self.links[rank as usize] {
            send(channel, frame);
        }
    }

    /// Hangs up on a rank. If it ever wakes, it finds why and exits.
    pub fn drop_rank(&mut self, rank: u32, cause: Error) {
        self.send(
            rank,
            &Down::Failed(error!(Peer, "this rank was given up, since {cause}")),
        );
        if self.links[rank as usize].take().is_some() {
            self.events.push_back((rank, Event::Lost(cause)));
        }
    }

    /// The next event, if one comes within `max_wait`.
    pub fn next(&mut self, max_wait: Duration) -> Result<Option<(u32, Event)>> {
        if self.events.is_empty() {
            self.poll_ranks(None, max_wait);
        }
        // Asked last: the signal that ends this process has often just ended a rank too.
        wait::check_signals()?;
        Ok(self.events.pop_front())
    }

    /// Sleeps until a rank speaks or `also` is readable, and does what is due. Returns whether `also` is.
    fn poll_ranks(&mut self, also: Option<PollFd>, max_wait: Duration) -> bool {
        // `ranks[i]` owns `fds[i]`, and `also` comes after them all.
        let mut ranks = Vec::new();
        let mut fds = Vec::new();
        let mut has_buffered = false;
        for (rank, link) in self.links.iter().enumerate() {
            let Some(channel) = link else { continue };
            // Writing to a channel reads from it too, so it may hold a frame or an error that poll cannot see.
            has_buffered = has_buffered || channel.has_message() || channel.check().is_err();
            for fd in channel.poll_fds() {
                ranks.push(rank);
                fds.push(fd);
            }
        }
        fds.extend(also);
        let skip_wait = has_buffered && wait::check_signals().is_ok();
        wait::any(&mut fds, if skip_wait { Duration::ZERO } else { max_wait });
        let ready: Vec<bool> = fds.iter().map(|fd| !fd.revents().is_empty()).collect();
        for (&rank, &is_ready) in ranks.iter().zip(&ready) {
            if is_ready && let Some(channel) = &mut self.links[rank] {
                channel.pump();
            }
        }
        for rank in 0..self.links.len() as u32 {
            match self.read_frames(rank) {
                Err(cause) if !cause.is_signal() => self.drop_rank(rank, cause),
                _ => {}
            }
        }
        ready.get(ranks.len()) == Some(&true)
    }

    fn read_frames(&mut self, rank: u32) -> Result<()> {
        let Some(channel) = &mut self.links[rank as usize] else {
            return Ok(());
        };
        let gone = |cause: Error| match cause.kind {
            Kind::Peer => error!(
                Peer,
                "its connection closed without a word: it was killed or has crashed"
            ),
            _ => cause,
        };
        beat(channel);
        while let Some(frame) = channel.poll_frame().map_err(gone)? {
            match frame {
                Up::Ready(id) => self.events.push_back((rank, Event::Ready(id))),
                Up::Done(id, account) => self.events.push_back((rank, Event::Done(id, account))),
                Up::Beat(_) => {}
                Up::Failed(cause) if cause.is_signal() => {
                    bail!(Peer, "it was {:.100}", cause.message)
                }
                Up::Failed(cause) => bail!(Peer, "it left: {:.2000}", cause.message),
                Up::Join(_) => bail!(Protocol, "it joined twice"),
            }
        }
        if channel.heard_at.elapsed() > channel.timeout {
            let seconds = channel.timeout.as_secs_f64();
            bail!(
                Peer,
                "it was silent for {seconds} s: its process is stopped, or its host or network is down"
            );
        }
        Ok(())
    }

    /// Runs `work` on another thread, and keeps the links alive meanwhile.
    pub fn with_heartbeats<Outcome: Send>(
        &mut self,
        work: impl FnOnce() -> Result<Outcome> + Send,
    ) -> Result<Outcome> {
        let (done, working) =
            std::io::pipe().map_err(|cause| error!(Resource, "cannot make a pipe: {cause}"))?;
        std::thread::scope(|scope| {
            let worker = scope.spawn(move || {
                let outcome = work();
                // Closing the pipe makes `done` readable, which ends the loop below.
                drop(working);
                outcome
            });
            while !self.poll_ranks(Some(wait::for_reading(done.as_fd())), wait::SLICE) {}
            worker
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    /// Sends the last frame, and lets the ranks close first, so that no TCP reset overtakes it.
    pub fn close(mut self, last: &Down) {
        // In a suite the ranks call again at once, and must reach the next run's hub.
        drop(std::mem::take(&mut self.accept_loops));
        for rank in 0..self.links.len() as u32 {
            self.send(rank, last);
        }
        let deadline = Instant::now() + CLOSE_TIMEOUT;
        while let Some(left) = wait::until(deadline)
            && self.links.iter().any(Option::is_some)
        {
            self.poll_ranks(None, left);
            if wait::check_signals().is_err() {
                break;
            }
        }
    }
}

/// Tells a caller why it has no place, without waiting for it.
pub fn refuse(channel: Channel, cause: &Error) {
    output::warn(format_args!(
        "turned away {}: {}",
        channel.peer_address.ip(),
        printable(&cause.message)
    ));
    let cause = cause.clone();
    let _ = std::thread::Builder::new().spawn(move || channel.close_with(Some(&cause)));
}
