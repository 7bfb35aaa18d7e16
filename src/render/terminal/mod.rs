//! What people read while a test runs.

mod bar;
pub mod devices;
mod live;
mod suite;
mod suite_progress;
pub mod summary;
mod table;

pub use live::Live;
pub use suite::SuiteTable;
pub use suite_progress::{Step, SuiteProgress};
pub use table::Table;

/// How results are shown. None of it changes what is measured.
#[derive(Clone, Debug, Default)]
pub struct Presentation {
    /// Print this figure and nothing else.
    pub only: Option<Figure>,
    pub histogram: bool,
    pub unsorted: bool,
    pub cycles: bool,
    pub cpu: bool,
    /// Counters to show, by their paths under the port's sysfs folder.
    pub counters: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Figure {
    Bandwidth,
    MessageRate,
    Latency,
}
