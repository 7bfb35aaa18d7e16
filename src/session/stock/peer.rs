//! Exchanges with a stock peer: the client sends a message, and the server answers with one of the same kind.

use std::fmt::Display;
use std::time::{Duration, Instant};

use crate::control::Channel;
use crate::control::perftest::Parsed;
use crate::control::perftest::key::{BINARY_LENGTHS, Key, TEXT_LENGTHS};
use crate::host::counters;
use crate::model::error::{Error, Kind, Result};
use crate::model::port::Port;
use crate::model::spec::PerftestUnit;
use crate::model::spec::Role;
use crate::session::round::{Barrier, Failure, FailureSource};
use crate::sys::wait;

const SAME_FLAGS: &str = "The likely cause is a difference between the ends: run the same test on both, with the same \
    -c, -s, -a, -q, -b, -n or -D, -R or -z and --reversed, and with -x on both or neither";
/// After a signal, each of the last exchanges gets this long.
const PARTING: Duration = Duration::from_secs(2);
/// Where no packet counter can show that the peer's run goes on, it may last this many time-outs.
const BLIND_TIMEOUTS: u32 = 60;

/// How long the peer may take over its next message, beyond the time-out.
#[derive(Clone, Default)]
pub struct Patience {
    pub extra: Duration,
    /// The port at which its requests arrive meanwhile, and how long they are expected to. Each restarts the wait.
    pub traffic: Option<(Port, Duration)>,
}

pub struct Peer<'a> {
    pub channel: &'a mut Channel,
    /// The unit of the results that it is sent.
    pub unit: PerftestUnit,
    /// In hundredths.
    pub version: u32,
    /// Applies to the next message only.
    pub patience: Patience,
    /// Whether a signal has come, and the closing exchanges are to go ahead in spite of it.
    pub parting: bool,
    /// The first QP's, which every barrier repeats, and the number of the peer's first QP.
    pub first_key: (Key, u32),
    /// None on TCP.
    binary_key_length: Option<usize>,
}

impl<'a> Peer<'a> {
    pub fn new(channel: &'a mut Channel, version: u32, unit: PerftestUnit) -> Self {
        let binary_key_length = channel
            .binding()
            .map(|_| BINARY_LENGTHS[usize::from(version >= 629)]);
        Self {
            channel,
            unit,
            version,
            patience: Patience::default(),
            parting: false,
            first_key: Default::default(),
            binary_key_length,
        }
    }

    /// Lends out the channel, and with it the barrier for whoever holds the channel then.
    pub fn lend_channel(&mut self) -> (&mut Channel, impl Barrier + use<>) {
        let Self {
            unit,
            version,
            first_key,
            binary_key_length,
            ..
        } = *self;
        let patience = std::mem::take(&mut self.patience);
        let meet = move |channel: &mut Channel, last_moment: &mut dyn FnMut()| {
            Peer {
                patience,
                binary_key_length,
                ..Peer::new(channel, version, unit)
            }
            .repeat_key(first_key, last_moment)
        };
        (self.channel, meet)
    }

    pub fn program(&self) -> String {
        format!("perftest {}.{:02}", self.version / 100, self.version % 100)
    }

    pub fn name(&self) -> String {
        format!("{} ({})", self.channel.peer_name(), self.program())
    }

    /// The server's.
    pub fn control_port(&self) -> u16 {
        if self.speaks_first() {
            self.channel.local_address.port()
        } else {
            self.channel.peer_address.port()
        }
    }

    pub fn speaks_first(&self) -> bool {
        self.channel.peer == Role::Client
    }

    /// A stock peer gives no reasons, and nearly always has this one.
    pub fn mismatch(&self, kind: Kind, did: impl Display) -> Error {
        Error::new(kind, format!("{} {did}. {SAME_FLAGS}", self.name()))
    }

    pub fn validated<Value>(&self, parsed: Parsed<Value>) -> Result<Value> {
        parsed.map_err(|what| self.mismatch(Kind::Protocol, format_args!("sent {what}")))
    }

    /// Adds the likely cause to a round's failure, unless its message already names it.
    pub fn explain_round(&self, failure: Failure) -> Error {
        match (failure.source, failure.error.kind) {
            // The barrier is one of this type's own exchanges, which explain their errors.
            (FailureSource::Barrier, _) => failure.error,
            // The watchdog's account of a stall lists the flags that must match.
            (FailureSource::Watchdog, Kind::Transfer) => failure.error,
            _ => self.explain(failure.error),
        }
    }

    /// Adds the likely cause to an error of the channel or the device.
    pub fn explain(&self, failure: Error) -> Error {
        match failure.kind {
            Kind::Peer if is_hang_up(&failure) => {
                self.mismatch(Kind::Peer, "hung up early; see its output")
            }
            Kind::Peer | Kind::Transfer => {
                Error::new(failure.kind, format!("{failure}. {SAME_FLAGS}"))
            }
            _ => failure,
        }
    }

    fn wait_for_word(&mut self) -> Result<()> {
        let (Patience { extra, traffic }, timeout) =
            (std::mem::take(&mut self.patience), self.channel.timeout);
        let arrivals = || Some(counters::packets(&traffic.as_ref()?.0)?.received);
        let (mut count, mut alive_at, mut read_at) = (arrivals(), Instant::now(), Instant::now());
        let allowed = match &traffic {
            _ if self.parting => PARTING,
            Some((_, expected)) if count.is_none() => {
                expected.saturating_add(timeout * BLIND_TIMEOUTS + extra)
            }
            _ => timeout + extra,
        };
        while !self.channel.has_unread() {
            if !self.parting {
                self.channel
                    .check()
                    .map_err(|failure| self.explain(failure))?;
            }
            let overdue = alive_at.elapsed() > allowed;
            if overdue || read_at.elapsed() > timeout / 8 {
                read_at = Instant::now();
                if std::mem::replace(&mut count, arrivals()) != count {
                    alive_at = read_at;
                } else if overdue {
                    let seconds = allowed.as_secs_f64();
                    let did = format_args!(
                        "has been silent for {seconds:.1} s. If it is only slow, raise --timeout"
                    );
                    return Err(self.mismatch(Kind::Peer, did));
                }
            }
            self.channel.sleep(wait::SLICE);
        }
        Ok(())
    }

    /// The next message, whose length is one of two.
    pub fn hear(&mut self, [least, most]: [usize; 2]) -> Result<Vec<u8>> {
        self.wait_for_word()?;
        self.channel
            .read(least, most)
            .map_err(|failure| self.explain(failure))
    }

    pub fn swap(&mut self, own: Vec<u8>) -> Result<Vec<u8>> {
        let length = own.len();
        if self.speaks_first() {
            self.hear([length; 2]).inspect(|_| self.channel.write(own))
        } else {
            self.channel.write(own);
            self.hear([length; 2])
        }
    }

    pub fn say_key(&mut self, key: Key) {
        self.channel.write(
            self.binary_key_length
                .map_or_else(|| key.to_text(), |length| key.to_binary(length)),
        );
    }

    pub fn hear_key(&mut self) -> Result<Key> {
        if self.binary_key_length.is_some() {
            let bytes = self.hear_binary_key()?;
            return self.validated(Key::from_binary(&bytes));
        }
        // Up to 6.16 a word follows the last key, so no more is taken than the key's own form calls for.
        let [short, long] = TEXT_LENGTHS;
        let mut bytes = self.hear([short; 2])?;
        if !bytes.contains(&0) {
            bytes.extend(self.hear([long - short; 2])?);
        }
        self.validated(Key::from_text(&bytes))
    }

    /// Some builds that say 6.28 have the longer form, so the peer's length is used from here on.
    fn hear_binary_key(&mut self) -> Result<Vec<u8>> {
        let bytes = self.hear(BINARY_LENGTHS)?;
        if BINARY_LENGTHS.contains(&bytes.len()) {
            self.binary_key_length = Some(bytes.len());
        }
        Ok(bytes)
    }

    /// A barrier before any QP exists.
    pub fn meet_without_keys(&mut self) -> Result<()> {
        if self.speaks_first() {
            self.hear_binary_key().map(|_| self.say_key(Key::default()))
        } else {
            self.say_key(Key::default());
            self.hear_binary_key().map(drop)
        }
    }

    /// Swaps keys that both ends have had before. `last_moment` comes just before the peer is let go.
    pub fn repeat_key(
        &mut self,
        (own, peer_qp): (Key, u32),
        last_moment: &mut dyn FnMut(),
    ) -> Result<()> {
        let early = self.speaks_first().then(|| self.hear_key()).transpose()?;
        last_moment();
        self.say_key(own);
        if early.map_or_else(|| self.hear_key(), Ok)?.keys.qp != peer_qp {
            return Err(self.mismatch(
                Kind::Protocol,
                "has more QPs than this end: give both the same -q",
            ));
        }
        Ok(())
    }

    pub fn meet(&mut self) -> Result<()> {
        self.repeat_key(self.first_key, &mut || {})
    }

    /// Where nothing closes a run, only the peer's exit shows that it had no more to send.
    pub fn wait_for_exit(&mut self) -> Result<()> {
        let deadline = Instant::now() + self.channel.timeout;
        while self.channel.check().is_ok() {
            let Some(left) = wait::until(deadline) else {
                return Err(
                    self.mismatch(Kind::Peer, "is still running after this end's last message")
                );
            };
            self.channel.sleep(left);
        }
        wait::check_signals()
    }
}

/// Whether the peer closed the channel, as opposed to the channel breaking. [`Channel`] tells the
/// two apart only in its words.
fn is_hang_up(failure: &Error) -> bool {
    failure.message.contains("closed the connection")
}
