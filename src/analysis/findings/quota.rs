//! A cgroup's CPU quota that stopped a run's threads.

use super::{Code, Side, sides};
use crate::host::facts::cpu_quota::{PERIODS, THROTTLED_PERIODS};
use crate::model::report::{Finding, Run};
use crate::text::number::rough;

/// Below this share of its periods, a quota has not changed a figure.
const THROTTLED_SHARE: f64 = 0.02;

pub fn findings(run: &Run) -> Vec<Finding> {
    let mut found: Vec<Finding> = sides(run)
        .filter_map(|side| cpu_throttled(run, side))
        .collect();
    // With --loopback both ends are in one cgroup.
    found.dedup_by(|one, other| one.evidence["host"] == other.evidence["host"]);
    found
}

fn cpu_throttled(run: &Run, side: Side) -> Option<Finding> {
    let quota = side.end.system.cpu_quota.as_ref()?;
    // Every rail's reading holds the same counts.
    let total = |path: &str| {
        run.results
            .iter()
            .filter_map(|outcome| side.own_result(outcome).counters.first()?.changes.get(path))
            .fold(0, |sum: u64, &change| sum.saturating_add(change))
    };
    let periods = total(PERIODS);
    let throttled = total(THROTTLED_PERIODS);
    if throttled as f64 <= periods as f64 * THROTTLED_SHARE {
        return None;
    }
    let host = &side.end.host;
    let finding = Finding::new(
        Code::CpuThrottled,
        format!(
            "on {host}, a cgroup's quota of {} CPUs ({}) stopped the run in {throttled} of {periods} periods",
            rough(quota.cpus),
            quota.file
        ),
        format!(
            "raise the quota to {} CPUs or more, since each worker polls without rest: limits.cpu of a pod, \
             --cpus of a container, or CPUQuota of a systemd unit",
            side.end.workers.len() + 1
        ),
    );
    Some(
        finding
            .with("host", host.as_str())
            .with("quota_cpus", quota.cpus)
            .with("file", quota.file.as_str())
            .with("periods", periods)
            .with("throttled_periods", throttled),
    )
}
