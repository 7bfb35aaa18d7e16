//! The limits that this process's control groups set, under cgroup v1 or v2.

use std::path::Path;

use crate::sys::sysfs::Folder;

/// The folders of this process's group and of each group above it, since all of their limits apply.
pub fn groups(controller: &str) -> Vec<Folder> {
    let memberships = Folder::new("/proc/self").text("cgroup").unwrap_or_default();
    groups_in(&Folder::sysfs().join("fs/cgroup"), &memberships, controller)
}

/// Each line of `memberships` is `NUMBER:CONTROLLERS:PATH`, and that of v2 names no controller.
fn groups_in(mounts: &Folder, memberships: &str, controller: &str) -> Vec<Folder> {
    let mut groups = Vec::new();
    for line in memberships.lines() {
        let fields: Vec<&str> = line.splitn(3, ':').collect();
        let [_, controllers, path] = fields[..] else {
            continue;
        };
        if controllers.is_empty() || controllers.split(',').any(|name| name == controller) {
            // A container may see its own group at the top of the mount, which is the last of these.
            let mount = mounts.join(controllers);
            let ancestors = Path::new(path.trim_start_matches('/')).ancestors();
            groups.extend(ancestors.map(|group| mount.join(group)));
        }
    }
    groups
}

/// The memory that one group may still take.
#[derive(Debug, PartialEq)]
pub struct MemoryRoom {
    pub limit_bytes: u64,
    pub free_bytes: u64,
}

/// Of the group that has the least left.
pub fn memory_room() -> Option<MemoryRoom> {
    least_memory_room(&groups("memory"))
}

fn least_memory_room(groups: &[Folder]) -> Option<MemoryRoom> {
    let rooms = groups.iter().filter_map(|group| {
        let v2 = room_of(group, "memory.max", "memory.current", "");
        v2.or_else(|| {
            room_of(
                group,
                "memory.limit_in_bytes",
                "memory.usage_in_bytes",
                "total_",
            )
        })
    });
    rooms.min_by_key(|room| room.free_bytes)
}

fn room_of(group: &Folder, limit: &str, usage: &str, stat_prefix: &str) -> Option<MemoryRoom> {
    let limit_bytes: u64 = group.number(limit)?;
    let mut used_bytes: u64 = group.number(usage)?;
    // The kernel drops cached files before it kills a process.
    for line in group.text("memory.stat").unwrap_or_default().lines() {
        let entry = line.strip_prefix(stat_prefix).unwrap_or_default();
        if let Some(("active_file" | "inactive_file", bytes)) = entry.split_once(' ') {
            used_bytes = used_bytes.saturating_sub(bytes.parse().unwrap_or(0));
        }
    }
    Some(MemoryRoom {
        limit_bytes,
        free_bytes: limit_bytes.saturating_sub(used_bytes),
    })
}

/// Each rdma limit on `device`, as in `hca_object=20 in /sys/fs/cgroup/job/rdma.max`.
pub fn rdma_limits(device: &str) -> Vec<String> {
    let mut limits = Vec::new();
    for group in groups("rdma") {
        for line in group.text("rdma.max").unwrap_or_default().lines() {
            let mut words = line.split_whitespace();
            if words.next() != Some(device) {
                continue;
            }
            let file = group.join("rdma.max");
            for limit in words.filter(|word| !word.ends_with("=max")) {
                limits.push(format!("{limit} in {}", file.path().display()));
            }
        }
    }
    limits
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::sysfs::fake::Tree;

    fn room(tree: &Tree, memberships: &str) -> Option<(u64, u64)> {
        let room = least_memory_room(&groups_in(&tree.top(), memberships, "memory"))?;
        Some((room.limit_bytes, room.free_bytes))
    }

    #[test]
    fn the_tightest_group_above_counts_and_cached_files_are_free() {
        let tree = Tree::empty();
        tree.write(
            "job/step",
            &[("memory.max", "max"), ("memory.current", "10")],
        );
        assert_eq!(room(&tree, "0::/job/step"), None);
        let stat = "anon 600\nfile 300\ninactive_file 200\nactive_file 50";
        tree.write("job", &[("memory.max", "1000"), ("memory.current", "900")]);
        tree.write("job", &[("memory.stat", stat)]);
        tree.write("", &[("memory.max", "5000"), ("memory.current", "900")]);
        assert_eq!(room(&tree, "0::/job/step"), Some((1000, 350)));
    }

    #[test]
    fn a_v1_container_finds_its_group_at_the_top_of_the_mount() {
        let tree = Tree::empty();
        let files = [
            ("memory.limit_in_bytes", "1000"),
            ("memory.usage_in_bytes", "700"),
            ("memory.stat", "inactive_file 1\ntotal_inactive_file 100"),
        ];
        tree.write("memory", &files);
        let memberships = "5:cpu,cpuacct:/docker/1f\n4:memory:/docker/1f\n0::/";
        assert_eq!(room(&tree, memberships), Some((1000, 400)));
    }
}
