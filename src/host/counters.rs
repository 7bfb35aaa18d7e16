//! Reads a port's counters.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::counter_names;
use super::facts::{self, cpu_quota};
use crate::model::port::Port;
use crate::model::report::LinkLayer;
use crate::model::report::facts::CounterChanges;
use crate::sys::ethtool;
use crate::sys::sysfs::Folder;
use crate::sys::usage::cgroup;

/// The kernel ages its cache in ticks, which are at most this long.
const TICK: Duration = Duration::from_millis(10);
/// A cache that lives longer is reported instead of waited for.
const MAX_CACHE_WAIT: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct Snapshot {
    folder: Folder,
    values: BTreeMap<String, u64>,
    missing: bool,
    /// When `hw_counters` were read.
    started: Instant,
    finished: Instant,
}

impl Snapshot {
    pub fn read(port: &Port) -> Self {
        Self::read_with_quota(&Folder::sysfs(), &cgroup::groups("cpu"), port)
    }

    /// Adds how often the process's CPU quota has stopped it, if it has one.
    pub fn read_with_quota(sysfs: &Folder, cgroups: &[Folder], port: &Port) -> Self {
        let mut snapshot = Self::read_in(sysfs, port);
        if let Some(quota) = cpu_quota::cpu_quota(cgroups) {
            snapshot.values.extend(cpu_quota::throttling(&quota));
        }
        snapshot
    }

    pub fn read_in(sysfs: &Folder, port: &Port) -> Self {
        let folder = sysfs.port(port);
        let started = Instant::now();
        let mut values: BTreeMap<_, _> =
            read_counters(&folder.join("hw_counters"), "hw_counters").collect();
        let finished = Instant::now();
        values.extend(read_counters(&folder.join("counters"), "counters"));
        let missing = values.is_empty();
        // An InfiniBand port's netdev is IPoIB, which sees nothing of other QPs.
        if port.link_layer == LinkLayer::Ethernet {
            values.extend(ethernet_counters(sysfs, port));
        }
        Self {
            folder,
            values,
            missing,
            started,
            finished,
        }
    }

    /// The counts since each counter was cleared, by the keys of `CounterChanges::changes`.
    pub fn totals(self) -> BTreeMap<String, u64> {
        self.values
    }

    /// Call it before traffic resumes: if the kernel may have answered both snapshots from one cached reading,
    /// this waits a few milliseconds for the cache to expire and reads again.
    pub fn since(&self, earlier: &Self) -> CounterChanges {
        let mut values = self.values.clone();
        let lifespan = self
            .folder
            .number("hw_counters/lifespan")
            .map_or(Duration::ZERO, Duration::from_millis);
        let stale = lifespan > MAX_CACHE_WAIT;
        if !stale && !lifespan.is_zero() && self.started < earlier.finished + lifespan + TICK {
            std::thread::sleep((lifespan + TICK).saturating_sub(self.finished.elapsed()));
            values.extend(read_counters(
                &self.folder.join("hw_counters"),
                "hw_counters",
            ));
        }
        CounterChanges {
            stale,
            missing: self.missing,
            ..changes(&earlier.values, &values)
        }
    }
}

/// A bond has no driver statistics of its own, so those of its slaves are added up.
fn ethernet_counters(sysfs: &Folder, port: &Port) -> BTreeMap<String, u64> {
    let adapter = facts::adapter_in(sysfs, port);
    let netdevs = match adapter.bond {
        Some(bond) => bond.slaves,
        None => Vec::from_iter(port.netdev.clone()),
    };
    let mut values = BTreeMap::<String, u64>::new();
    for name in netdevs {
        for (path, value) in netdev_counters(&sysfs.join("class/net").join(name)) {
            let total = values.entry(path).or_default();
            *total = total.saturating_add(value);
        }
    }
    // The RDMA traffic of a real adapter does not pass through its netdev.
    if !adapter.software {
        values.remove("netdev/tx_bytes");
        values.remove("netdev/rx_bytes");
    }
    values
}

fn netdev_counters(netdev: &Folder) -> BTreeMap<String, u64> {
    let mut values: BTreeMap<_, _> = read_counters(&netdev.join("statistics"), "netdev").collect();
    if let Some(count) = netdev.number("carrier_changes") {
        values.insert("netdev/carrier_changes".into(), count);
    }
    // Drivers list thousands of statistics, most of them per queue, so only known ones are kept.
    for (name, value) in ethtool::statistics(&netdev.name()).into_iter().flatten() {
        let path = format!("ethtool/{name}");
        if counter_names::meaning(&path).is_some() {
            values.insert(path, value);
        }
    }
    values
}

/// A file that holds no number, such as `N/A (no PMA)`, is left out.
fn read_counters(folder: &Folder, prefix: &str) -> impl Iterator<Item = (String, u64)> {
    let names = folder
        .entries()
        .into_iter()
        .filter(|name| !counter_names::is_level(name));
    names.filter_map(move |name| Some((format!("{prefix}/{name}"), folder.number(&name)?)))
}

fn changes(before: &BTreeMap<String, u64>, after: &BTreeMap<String, u64>) -> CounterChanges {
    let mut moved = CounterChanges::default();
    for (path, &now) in after {
        let Some(&then) = before.get(path) else {
            continue;
        };
        if counter_names::highest_value(path) == Some(now) {
            moved.saturated.push(path.clone());
        }
        match change(path, then, now) {
            Some(0) => {}
            Some(change) => {
                moved.changes.insert(path.clone(), change);
            }
            None => moved.reset.push(path.clone()),
        }
    }
    let exact = |path: &str| {
        if moved.saturated.iter().any(|saturated| saturated == path) {
            return None;
        }
        change(path, *before.get(path)?, *after.get(path)?)
    };
    if let Some((sent, received)) = counter_names::BYTES
        .iter()
        .find_map(|pair| pair.totals(exact))
    {
        moved.sent_bytes = Some(sent);
        moved.received_bytes = Some(received);
    }
    moved
}

/// None if the counter was cleared.
fn change(path: &str, then: u64, now: u64) -> Option<u64> {
    if now >= then {
        return Some(now - then);
    }
    // Many of mlx5's hw_counters have 32 bits. One that fell from its upper half has wrapped.
    let wrapped = path.starts_with("hw_counters/") && (1 << 31..1 << 32).contains(&then);
    wrapped.then(|| now + (1 << 32) - then)
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Packets {
    pub sent: u64,
    pub received: u64,
}

/// The port's packet totals: cheap enough to read during a stall.
pub fn packets(port: &Port) -> Option<Packets> {
    let folder = Folder::sysfs().port(port);
    let value = |path: &str| {
        folder
            .number(path)
            .filter(|&value| counter_names::highest_value(path) != Some(value))
    };
    let (sent, received) = counter_names::PACKETS
        .iter()
        .find_map(|pair| pair.totals(value))?;
    Some(Packets { sent, received })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::sysfs::fake::{PORT, Tree};

    fn moved(files: &[(&str, &str, &str)]) -> CounterChanges {
        let (tree, port) = Tree::mlx5();
        files
            .iter()
            .for_each(|&(path, before, _)| tree.write(PORT, &[(path, before)]));
        let before = Snapshot::read_in(&tree.top(), &port);
        files
            .iter()
            .for_each(|&(path, _, after)| tree.write(PORT, &[(path, after)]));
        Snapshot::read_in(&tree.top(), &port).since(&before)
    }

    #[test]
    fn data_counters_count_words_and_unknown_counters_pass_through() {
        let moved = moved(&[
            ("counters/port_xmit_data", "5000000000", "5000000250"),
            ("counters/port_rcv_data", "7", "7"),
            ("counters/symbol_error", "N/A (no PMA)", "N/A (no PMA)"),
            ("hw_counters/novel", "1", "4"),
            ("hw_counters/active_qps", "9", "2"),
        ]);
        let changes = [
            ("counters/port_xmit_data".into(), 250),
            ("hw_counters/novel".into(), 3),
        ]
        .into();
        let expected = CounterChanges {
            changes,
            sent_bytes: Some(1000),
            received_bytes: Some(0),
            ..Default::default()
        };
        assert_eq!(moved, expected);
    }

    #[test]
    fn saturated_wrapped_and_cleared_counters_are_told_apart() {
        let moved = moved(&[
            ("counters/port_xmit_data", "10", "4294967295"),
            ("counters/port_rcv_data", "10", "20"),
            ("counters/symbol_error", "65535", "65535"),
            ("counters/port_rcv_errors", "90", "0"),
            ("hw_counters/rx_write_requests", "4294967290", "4"),
        ]);
        assert_eq!(
            moved.saturated,
            ["counters/port_xmit_data", "counters/symbol_error"]
        );
        assert_eq!(moved.reset, ["counters/port_rcv_errors"]);
        assert_eq!(
            (
                moved.changes["hw_counters/rx_write_requests"],
                moved.sent_bytes
            ),
            (10, None)
        );
    }

    #[test]
    fn a_reading_that_may_be_cached_is_taken_again() {
        let (tree, port) = Tree::mlx5();
        tree.write(
            PORT,
            &[
                ("hw_counters/lifespan", "12"),
                ("hw_counters/out_of_buffer", "0"),
            ],
        );
        let before = Snapshot::read_in(&tree.top(), &port);
        let cached = before.clone();
        tree.write(PORT, &[("hw_counters/out_of_buffer", "5")]);
        assert_eq!(
            cached.since(&before).changes["hw_counters/out_of_buffer"],
            5
        );
    }

    #[test]
    fn a_long_lived_cache_is_reported() {
        assert!(moved(&[("hw_counters/lifespan", "10000", "10000")]).stale);
    }

    #[test]
    fn a_port_without_files_has_no_counters() {
        let expected = CounterChanges {
            missing: true,
            ..CounterChanges::default()
        };
        assert_eq!(moved(&[]), expected);
    }
}
