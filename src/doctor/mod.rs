//! `rdmabench doctor`: checks one host, with no peer. It only reads.
//!
//! This module gathers the facts, and `analysis::doctor` judges them.

mod gather;
mod ip_rules;
#[cfg(test)]
mod tests;
#[cfg(test)]
mod whole_hosts;

pub use crate::analysis::doctor::Scope;
use crate::analysis::doctor::{self, Report};
use crate::host::inventory;
pub use crate::render::doctor::text as render;

pub fn examine(scope: &Scope) -> Report {
    let host = gather::Sources::of_this_host().gather(inventory::ports());
    doctor::examine(&host, scope)
}
