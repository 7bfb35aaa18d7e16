//! Why a number is what it is. Everything here is a pure function of recorded facts.

pub mod adapter;
mod ceiling;
mod counters;
mod path;
mod posting;
mod rate;
#[cfg(test)]
mod tests;
mod traffic;
mod trust;
mod wire;

pub use ceiling::ceiling;

use crate::model::report::{End, EndOutcome, Finding, Outcome, RailRecord, Run};

/// At this share of the ceiling, nothing is holding a run back.
const FULL_PERCENT: f64 = 90.0;

/// Causes come before their symptoms.
pub fn findings(run: &Run) -> Vec<Finding> {
    let mut found = path::findings(run);
    found.extend(counters::findings(run));
    found.extend(traffic::findings(run));
    let explained = !found.is_empty();
    // A slower way of posting does not account for a low rate, so it must not hide the findings that look for a cause.
    found.extend(posting::findings(run));
    found.extend(rate::findings(run, explained));
    found.extend(trust::findings(run));
    found
}

/// One end of a run.
#[derive(Clone, Copy)]
struct Side<'run> {
    end: &'run End,
    is_local: bool,
}

/// The ends that the run got far enough to know.
fn sides(run: &Run) -> impl Iterator<Item = Side<'_>> {
    let ends = [(&run.local, true), (&run.remote, false)];
    ends.into_iter().filter_map(|(end, is_local)| {
        Some(Side {
            end: end.as_ref()?,
            is_local,
        })
    })
}

impl Side<'_> {
    fn saw(self, outcome: &Outcome) -> &EndOutcome {
        if self.is_local {
            &outcome.local
        } else {
            &outcome.remote
        }
    }
}

/// A port, as messages name it.
fn port_name(end: &End, rail: &RailRecord) -> String {
    match (&rail.path.device, rail.path.port) {
        (Some(device), Some(number)) => format!("{} {device} port {number}", end.host),
        _ => end.host.clone(),
    }
}

/// Hosts can share a name, but then their ports' addresses differ.
fn same_port(one: (&End, &RailRecord), other: (&End, &RailRecord)) -> bool {
    one.0.host == other.0.host && one.1.path == other.1.path
}

fn reached_percent(run: &Run, outcome: &Outcome) -> Option<f64> {
    ceiling(run, outcome)?.reached_percent
}

/// Small messages are always bound by the message rate, so a sweep's rate is judged at its largest size.
fn largest_size(run: &Run) -> Option<&Outcome> {
    run.results
        .iter()
        .filter(|outcome| !outcome.partial)
        .max_by_key(|outcome| outcome.size_bytes)
}

/// A figure for a sentence: about three digits.
fn figure(value: f64) -> String {
    let decimals = if value > 0.0 {
        (2.0 - value.log10().floor()).clamp(0.0, 6.0)
    } else {
        0.0
    };
    format!("{value:.*}", decimals as usize)
}
