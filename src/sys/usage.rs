//! How much of the host's memory and CPU time is in use.

use super::sysfs::Folder;
use crate::sys::sysfs::field;

/// A line of `/proc/meminfo`: in bytes if it has a unit, else a count.
pub fn meminfo(name: &str) -> Option<u64> {
    let value = field(&Folder::new("/proc").text("meminfo")?, name)?;
    value.strip_suffix(" kB").map_or(value.parse().ok(), |kib| {
        Some(kib.parse::<u64>().ok()? << 10)
    })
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
        let all = self
            .all
            .checked_sub(earlier.all)
            .filter(|&ticks| ticks >= 10)?;
        Some(100.0 * all.saturating_sub(self.idle.saturating_sub(earlier.idle)) as f64 / all as f64)
    }
}
