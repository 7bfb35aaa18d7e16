//! Text and files in general: numbers, tables, and reading and writing within limits.

pub mod date;
pub mod input;
pub mod number;
pub mod output;
pub mod table;
pub mod wrap;
