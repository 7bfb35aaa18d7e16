//! How much of the host's memory and CPU time is in use, and how much this process may have.

pub mod cgroup;
pub mod limits;

use super::sysfs::{Folder, field};

/// A line of `/proc/meminfo`: in bytes if it has a unit, else a count.
pub fn meminfo(name: &str) -> Option<u64> {
    let value = field(&Folder::new("/proc").text("meminfo")?, name)?;
    match value.strip_suffix(" kB") {
        Some(kib) => Some(kib.parse::<u64>().ok()? << 10),
        None => value.parse().ok(),
    }
}

/// Scheduler ticks of all CPUs since boot.
#[derive(Clone, Copy)]
pub struct CpuTime {
    all: u64,
    idle: u64,
}

impl CpuTime {
    pub fn read() -> Option<Self> {
        let stat = Folder::new("/proc").text("stat")?;
        // The first line is "cpu", then user, nice, system, idle, iowait, irq, softirq and steal.
        let ticks: Vec<u64> = stat
            .split_whitespace()
            .skip(1)
            .take(8)
            .map_while(|word| word.parse().ok())
            .collect();
        Some(Self {
            all: ticks.iter().sum(),
            idle: ticks.get(3..5)?.iter().sum(),
        })
    }

    /// None if too little time has passed to tell.
    pub fn busy_percent_since(self, earlier: Self) -> Option<f64> {
        const MIN_TICKS: u64 = 10;
        let all = self.all.saturating_sub(earlier.all);
        if all < MIN_TICKS {
            return None;
        }
        let idle = self.idle.saturating_sub(earlier.idle);
        let busy = all.saturating_sub(idle);
        Some(100.0 * busy as f64 / all as f64)
    }
}
