//! The CPU quota of this process's cgroup, which stops a polling worker for part of each period.

use std::path::Path;

use crate::model::report::facts::CpuQuota;
use crate::sys::sysfs::Folder;

/// The tightest quota of these groups.
pub fn cpu_quota(cgroups: &[Folder]) -> Option<CpuQuota> {
    let quotas = cgroups.iter().filter_map(quota_of);
    quotas.min_by(|one, other| one.cpus.total_cmp(&other.cpus))
}

/// No limit is written as `max` or `-1`, neither of which parses.
fn quota_of(group: &Folder) -> Option<CpuQuota> {
    let (file, period_us) = match group.text("cpu.max") {
        Some(text) => ("cpu.max", text.split_once(' ')?.1.parse::<u64>().ok()?),
        None => ("cpu.cfs_quota_us", group.number("cpu.cfs_period_us")?),
    };
    let quota_us: u64 = group.number(file)?;
    Some(CpuQuota {
        cpus: quota_us as f64 / period_us.max(1) as f64,
        file: group.join(file).path().display().to_string(),
    })
}

/// The keys of `CounterChanges::changes` for the quota's periods, and for those that it cut short.
pub const PERIODS: &str = "cgroup/nr_periods";
pub const THROTTLED_PERIODS: &str = "cgroup/nr_throttled";

/// The totals of those two counters.
pub fn throttling(quota: &CpuQuota) -> Vec<(String, u64)> {
    let statistics = Path::new(&quota.file).with_file_name("cpu.stat");
    let text = std::fs::read_to_string(statistics).unwrap_or_default();
    let mut counters = Vec::new();
    for (name, value) in text.lines().filter_map(|line| line.split_once(' ')) {
        let path = format!("cgroup/{name}");
        if let Ok(value) = value.parse()
            && [PERIODS, THROTTLED_PERIODS].contains(&path.as_str())
        {
            counters.push((path, value));
        }
    }
    counters
}
