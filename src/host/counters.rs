//! Reads a port's counters.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::{counter_names, facts};
use crate::model::port::Port;
use crate::model::report::LinkLayer;
use crate::model::report::facts::CounterChanges;
use crate::sys::ethtool;
use crate::sys::sysfs::Folder;

/// The kernel ages its cache in ticks, which are at most this long.
const TICK: Duration = Duration::from_millis(10);
/// A cache that lives longer is reported instead of waited for.
const LONGEST_WAIT: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct Snapshot {
    folder: Folder,
    values: BTreeMap<String, u64>,
    /// When `hw_counters` were read.
    started: Instant,
    finished: Instant,
}

impl Snapshot {
    pub fn read(port: &Port) -> Self {
        Self::read_in(&Folder::sysfs(), port)
    }

    pub fn read_in(sysfs: &Folder, port: &Port) -> Self {
        let folder = sysfs.port(port);
        let started = Instant::now();
        let mut values: BTreeMap<_, _> =
            group(&folder.join("hw_counters"), "hw_counters").collect();
        let finished = Instant::now();
        values.extend(group(&folder.join("counters"), "counters"));
        // An InfiniBand port's netdev is IPoIB, which sees nothing of other QPs.
        if let Some(netdev) = sysfs
            .netdev(port)
            .filter(|_| port.link_layer == LinkLayer::Ethernet)
        {
            values.extend(group(&netdev.join("statistics"), "netdev"));
            values.extend(
                netdev
                    .number("carrier_changes")
                    .map(|count| ("netdev/carrier_changes".into(), count)),
            );
            if !facts::adapter_in(sysfs, port).software {
                // An adapter's RDMA traffic passes these by.
                values.retain(|path, _| {
                    !matches!(path.as_str(), "netdev/tx_bytes" | "netdev/rx_bytes")
                });
            }
            // Drivers list thousands of statistics, most of them per queue.
            let statistics = ethtool::statistics(&netdev.name()).into_iter().flatten();
            let statistics = statistics.map(|(name, value)| (format!("ethtool/{name}"), value));
            values.extend(statistics.filter(|(path, _)| counter_names::meaning(path).is_some()));
        }
        Self {
            folder,
            values,
            started,
            finished,
        }
    }

    /// Call it before traffic resumes: if the kernel may have answered both snapshots from one cached reading,
    /// this waits a few milliseconds for the cache to expire and reads again.
    pub fn since(&self, earlier: &Self) -> CounterChanges {
        let mut values = self.values.clone();
        let lifespan = self
            .folder
            .number("hw_counters/lifespan")
            .map_or(Duration::ZERO, Duration::from_millis);
        let stale = lifespan > LONGEST_WAIT;
        if !stale && !lifespan.is_zero() && self.started < earlier.finished + lifespan + TICK {
            std::thread::sleep((lifespan + TICK).saturating_sub(self.finished.elapsed()));
            values.extend(group(&self.folder.join("hw_counters"), "hw_counters"));
        }
        CounterChanges {
            stale,
            ..changes(&earlier.values, &values)
        }
    }
}

/// A file that holds no number, such as `N/A (no PMA)`, is left out.
fn group(folder: &Folder, prefix: &str) -> impl Iterator<Item = (String, u64)> {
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
            Some(change) => drop(moved.changes.insert(path.clone(), change)),
            None => moved.reset.push(path.clone()),
        }
    }
    let exact = |path: &str| {
        let change = change(path, *before.get(path)?, *after.get(path)?);
        change.filter(|_| !moved.saturated.iter().any(|saturated| saturated == path))
    };
    (moved.sent_bytes, moved.received_bytes) = counter_names::BYTES
        .iter()
        .find_map(|pair| pair.totals(exact))
        .unzip();
    moved
}

/// None if the counter was cleared.
fn change(path: &str, then: u64, now: u64) -> Option<u64> {
    // Many of mlx5's hw_counters have 32 bits, and wrap.
    let wrapped = path.starts_with("hw_counters/") && (1 << 31..1 << 32).contains(&then);
    now.checked_sub(then)
        .or_else(|| wrapped.then(|| now + (1 << 32) - then))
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
        assert_eq!(moved(&[]), CounterChanges::default());
    }
}
