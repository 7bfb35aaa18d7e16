//! Everything that exists only for compatibility with perftest.

use crate::control::Channel;
use crate::error::{Result, bail};
use crate::session::Session;

/// Runs the session's own test against a stock peer, once greetings have been exchanged.
pub fn converse(_session: &mut Session, _channel: Channel, version: u32) -> Result<()> {
    bail!(Protocol, "the peer is perftest {}.{:02}; run rdmabench on both ends", version / 100, version % 100)
}
