//! Stored reports as tables, plots and verdicts.

pub mod cluster;
pub mod compare;
mod documents;
mod facts;
mod histogram;
mod load;
pub mod number;
mod perftest;
mod plot;
mod render;
mod schema;
mod stored;
pub mod table;
mod thin;

pub use documents::Documents;
pub use histogram::latency_chart;
pub use load::load;
pub use render::Format;
pub use schema::schema;
