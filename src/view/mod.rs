//! Stored reports as tables, plots and verdicts.

mod histogram;
mod number;

pub use histogram::latency_chart;
