//! Everything that exists only for compatibility with perftest: its names, its output and its wire protocol.

mod banner;
mod figures;
mod names;
mod out_json;
mod printer;
mod stock;
mod wire;

pub use figures::{Look, Unit};
pub use names::{exit_code, make_links, program_name, test_of};
pub use out_json::OutJson;
pub use printer::Printer;
pub use stock::converse;
#[cfg(any(test, feature = "fuzzing"))]
pub use wire::fuzz;

/// The release of perftest whose output and protocol are followed.
pub const VERSION: &str = "6.29";
