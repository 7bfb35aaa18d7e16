//! Cluster runs as text, heat maps and verdicts.

mod machine;
mod tables;
mod text;

pub use machine::{junit, prometheus};
pub use text::{markdown, text};
