//! Why a number is what it is. Everything here is a pure function of recorded facts.

use crate::report::facts::Ceiling;
use crate::report::{Finding, Outcome, Run};

pub fn ceiling(_run: &Run, _outcome: &Outcome) -> Option<Ceiling> {
    None
}

pub fn findings(_run: &Run) -> Vec<Finding> {
    Vec::new()
}
