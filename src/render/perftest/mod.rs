//! The output of the `ib_*` names, which is perftest's.

mod banner;
mod figures;
mod out_json;
mod printer;

pub use figures::Look;
pub use out_json::OutJson;
pub use printer::Printer;
