//! Why a number is what it is. Everything here is a pure function of recorded facts.

pub mod adapter;
mod ceiling;
mod counters;
mod packets;
mod posting;
mod rate;
mod set_up;
#[cfg(test)]
mod tests;
mod traffic;
mod validity;

pub use ceiling::ceiling;

use crate::model::report::{End, EndOutcome, Finding, Outcome, RailRecord, Run};

/// At this share of the ceiling, nothing is holding a run back.
const FULL_PERCENT: f64 = 90.0;

/// docs/findings.md describes each.
#[derive(Clone, Copy, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
enum Code {
    LinkRatesDiffer,
    MtusDiffer,
    FarNumaNode,
    FarGpu,
    TosOverridden,
    LinkDegraded,
    PcieDegraded,
    LinkFlap,
    PhysicalErrors,
    PacketsDiscarded,
    ReceiverNotReady,
    Retransmissions,
    CreditStalls,
    CongestionMarks,
    PauseFrames,
    CountersUnreliable,
    PortShared,
    PortBypassed,
    DirectPathFailed,
    CpuBound,
    WindowTooSmall,
    BelowCeiling,
    TcpSlow,
    TooShort,
    MessagesLost,
    UnstableIntervals,
}

/// Causes come before their symptoms.
pub fn findings(run: &Run) -> Vec<Finding> {
    let mut found = set_up::findings(run);
    found.extend(counters::findings(run));
    found.extend(traffic::findings(run));
    let explained = !found.is_empty();
    // A slower way of posting does not account for a low rate, so it must not hide the findings that look for a cause.
    found.extend(posting::findings(run));
    found.extend(rate::findings(run, explained));
    found.extend(validity::findings(run));
    found
}

/// One end of a run.
#[derive(Clone, Copy)]
struct Side<'run> {
    end: &'run End,
    /// Picks this end's part of a result.
    part_of: fn(&Outcome) -> &EndOutcome,
}

/// The ends that the run got far enough to know.
fn sides(run: &Run) -> impl Iterator<Item = Side<'_>> {
    let local = run.local.iter().map(|end| Side {
        end,
        part_of: |outcome| &outcome.local,
    });
    let remote = run.remote.iter().map(|end| Side {
        end,
        part_of: |outcome| &outcome.remote,
    });
    local.chain(remote)
}

impl<'run> Side<'run> {
    fn own_result(self, outcome: &Outcome) -> &EndOutcome {
        (self.part_of)(outcome)
    }

    fn rail_ends(self) -> impl Iterator<Item = RailEnd<'run>> {
        let end = self.end;
        end.rails.iter().map(move |rail| RailEnd { end, rail })
    }
}

/// The port that one end uses for one rail.
#[derive(Clone, Copy)]
struct RailEnd<'run> {
    end: &'run End,
    rail: &'run RailRecord,
}

fn rail_ends(run: &Run) -> impl Iterator<Item = RailEnd<'_>> {
    sides(run).flat_map(Side::rail_ends)
}

impl RailEnd<'_> {
    /// Such as `node07 mlx5_0 port 1`.
    fn name(self) -> String {
        let host = &self.end.host;
        match (&self.rail.path.device, self.rail.path.port) {
            (Some(device), Some(number)) => format!("{host} {device} port {number}"),
            _ => host.clone(),
        }
    }

    /// Two hosts can share a name, but then their ports' addresses differ.
    fn is_same_port(self, other: RailEnd) -> bool {
        self.end.host == other.end.host && self.rail.path == other.rail.path
    }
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
