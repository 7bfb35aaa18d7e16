//! The coordinator's links to the ranks: who has joined, what they say, and who has gone.

use std::collections::VecDeque;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use crossbeam::channel::{Receiver, unbounded};
use rustix::event::PollFd;

use super::listener;
use super::message::{Account, Down, Join, Up, beat, send};
use crate::control::{Channel, Listener, frame, secret};
use crate::model::error::{Error, Kind, Result, bail, error};
use crate::model::spec::LocalOptions;
use crate::sys::wait;
use crate::text::output::{self, printable};

const JOIN_CAP_BYTES: usize = 256 << 10;
/// A rank that shows life may take this many time-outs to check its devices.
const JOIN_TIMEOUTS: u32 = 6;
const PARTING: Duration = Duration::from_secs(1);

pub enum Event {
    Ready(u32),
    Done(u32, Box<Account>),
    Lost(Error),
}

pub struct Hub {
    pub port: u16,
    /// Callers that have passed the secret and said who they are.
    pub arrivals: Receiver<(Channel, Join)>,
    links: Vec<Option<Channel>>,
    /// Each with the rank that it is about.
    events: VecDeque<(u32, Event)>,
}

fn hear_out(channel: &mut Channel, local: &LocalOptions) -> Result<Join> {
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

impl Hub {
    pub fn open(local: &LocalOptions, size: u32) -> Result<Self> {
        let mut listener = Listener::new(local);
        listener.open_tcp()?;
        let (port, local, (arrived, arrivals)) = (listener.port, local.clone(), unbounded());
        listener::keep(listener, move |mut channel| {
            match hear_out(&mut channel, &local) {
                Ok(join) => drop(arrived.send((channel, join))),
                Err(cause) if cause.is_signal() => {}
                Err(cause) => turn_away(channel, &cause),
            }
        })?;
        Ok(Self {
            port,
            arrivals,
            links: (0..size).map(|_| None).collect(),
            events: VecDeque::new(),
        })
    }

    pub fn seat(&mut self, rank: u32, mut channel: Channel) {
        channel.frame_cap = frame::DEFAULT_CAP_BYTES;
        self.links[rank as usize] = Some(channel);
    }

    pub fn send(&mut self, rank: u32, frame: &Down) {
        self.links[rank as usize]
            .iter_mut()
            .for_each(|channel| send(channel, frame));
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

    /// The next event, if one comes within `longest`.
    pub fn next(&mut self, longest: Duration) -> Result<Option<(u32, Event)>> {
        if self.events.is_empty() {
            self.serve_client(None, longest);
        }
        // Asked last: the signal that ends this process has often just ended a rank too.
        wait::check_signals().map(|()| self.events.pop_front())
    }

    /// Sleeps until a rank speaks or `also` is readable, and does what is due. Returns whether `also` is.
    fn serve_client(&mut self, also: Option<PollFd>, longest: Duration) -> bool {
        let linked = || {
            self.links
                .iter()
                .enumerate()
                .filter_map(|(rank, link)| Some((rank, link.as_ref()?)))
        };
        // Writing to a channel reads from it too, so it may hold news that its socket no longer shows.
        let has_news =
            linked().any(|(_, channel)| channel.has_message() || channel.check().is_err());
        let with_rank = linked()
            .flat_map(|(rank, channel)| channel.poll_fds().into_iter().map(move |fd| (rank, fd)));
        let (ranks, mut fds): (Vec<_>, Vec<_>) = with_rank.unzip();
        fds.extend(also);
        wait::any(
            &mut fds,
            if has_news && wait::check_signals().is_ok() {
                Duration::ZERO
            } else {
                longest
            },
        );
        let ready: Vec<bool> = fds.iter().map(|fd| !fd.revents().is_empty()).collect();
        for (&rank, _) in ranks.iter().zip(&ready).filter(|(_, ready)| **ready) {
            self.links[rank].iter_mut().for_each(Channel::pump);
        }
        for rank in 0..self.links.len() as u32 {
            match self.listen_to(rank) {
                Err(cause) if !cause.is_signal() => self.drop_rank(rank, cause),
                _ => {}
            }
        }
        ready.get(ranks.len()) == Some(&true)
    }

    fn listen_to(&mut self, rank: u32) -> Result<()> {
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
            let worker = scope.spawn(move || (work(), drop(working)).0);
            while !self.serve_client(Some(wait::for_reading(done.as_fd())), wait::SLICE) {}
            worker
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    /// Says the last word, and lets the ranks hang up first, so that no reset overtakes it.
    pub fn close(mut self, last: &Down) {
        (0..self.links.len() as u32).for_each(|rank| self.send(rank, last));
        let deadline = Instant::now() + PARTING;
        while let Some(left) =
            wait::until(deadline).filter(|_| self.links.iter().any(Option::is_some))
        {
            self.serve_client(None, left);
            if wait::check_signals().is_err() {
                break;
            }
        }
    }
}

/// Tells a caller why it has no place, without waiting for it.
pub fn turn_away(channel: Channel, cause: &Error) {
    output::warn(format_args!(
        "turned away {}: {}",
        channel.peer_address.ip(),
        printable(&cause.message)
    ));
    let cause = cause.clone();
    let _ = std::thread::Builder::new().spawn(move || channel.close_with(Some(&cause)));
}
