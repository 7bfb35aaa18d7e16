//! Everything that exists only for compatibility with perftest: its names, its output and its wire protocol.

mod banner;
mod figures;
mod names;
mod out_json;
mod printer;
mod wire;

pub use figures::{Look, Unit};
pub use names::{exit_code, make_links, program_name, test_of};
pub use out_json::OutJson;
pub use printer::Printer;
#[cfg(any(test, feature = "fuzzing"))]
pub use wire::fuzz;

use crate::control::Channel;
use crate::error::{Result, bail};
use crate::session::Session;

/// The release of perftest whose output and protocol are followed.
pub const VERSION: &str = "6.29";

/// Runs the session's own test against a stock peer, once greetings have been exchanged.
pub fn converse(_session: &mut Session, _channel: Channel, version: u32) -> Result<()> {
    bail!(Protocol, "the peer is perftest {}.{:02}; run rdmabench on both ends", version / 100, version % 100)
}
