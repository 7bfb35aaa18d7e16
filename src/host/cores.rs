//! Placing workers on cores, near their adapter and apart from each other.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::Path;
use std::sync::LazyLock;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::model::error::{Result, bail};
use crate::model::spec::{self, Numa};
use crate::sys::sysfs::Folder;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Core {
    pub id: u32,
    pub node: Option<u32>,
    /// Whether it is a physical core's second or later hardware thread.
    sibling: bool,
}

/// The cores that the process may use, and the host's NUMA nodes.
#[derive(Debug)]
pub struct Topology {
    pub cores: Vec<Core>,
    nodes: Vec<u32>,
}

/// Read once, from the main thread's mask, before any thread narrows its own.
pub static TOPOLOGY: LazyLock<Topology> = LazyLock::new(|| {
    let allowed = sched_getaffinity(Some(rustix::process::getpid())).unwrap_or_default();
    Topology::read(
        Folder::sysfs().join("devices/system").path(),
        (0..CpuSet::MAX_CPU)
            .filter(|&id| allowed.is_set(id))
            .map(|id| id as u32),
    )
});

/// Such as `0-3,8`.
fn ranges(ids: impl IntoIterator<Item = u32>) -> String {
    let ids: Vec<u32> = ids.into_iter().collect();
    let runs = ids
        .chunk_by(|one, next| one + 1 == *next)
        .map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        });
    runs.collect::<Vec<_>>().join(",")
}

impl Topology {
    fn read(system: &Path, allowed: impl Iterator<Item = u32>) -> Self {
        let list = |path: String| {
            std::fs::read_to_string(system.join(path))
                .ok()
                .and_then(|text| spec::cores(&text).ok())
                .unwrap_or_default()
        };
        let nodes = list("node/online".into());
        let members: Vec<_> = nodes
            .iter()
            .map(|node| (*node, list(format!("node/node{node}/cpulist"))))
            .collect();
        let cores = allowed.map(|id| Core {
            id,
            node: members
                .iter()
                .find(|(_, cores)| cores.contains(&id))
                .map(|(node, _)| *node),
            sibling: list(format!("cpu/cpu{id}/topology/thread_siblings_list"))
                .first()
                .is_some_and(|&first| first != id),
        });
        Self {
            cores: cores.collect(),
            nodes,
        }
    }

    /// The cores for a worker whose adapter is on `adapter_node`, best first.
    pub fn candidates(
        &self,
        named: Option<&[u32]>,
        numa: Numa,
        adapter_node: Option<u32>,
    ) -> Result<Vec<Core>> {
        if let Numa::Node(node) = numa
            && !self.nodes.contains(&node)
        {
            if self.nodes.is_empty() {
                bail!(
                    Usage,
                    "this kernel shows no NUMA nodes; leave out --numa_node"
                );
            }
            bail!(
                Usage,
                "there is no NUMA node {node}; give --numa_node one of this host's: {}",
                ranges(self.nodes.clone())
            );
        }
        if let Some(named) = named {
            return named.iter().map(|&id| self.named_core(id)).collect();
        }
        let mut cores = self.cores.clone();
        if let Numa::Node(node) = numa {
            cores.retain(|core| core.node == Some(node));
            if cores.is_empty() {
                bail!(
                    Usage,
                    "NUMA node {node} has no core in this process's cpuset, {}; add --pin_cores",
                    self.cpuset()
                );
            }
        }
        let preferred_node = if numa == Numa::Adapter {
            adapter_node
        } else {
            None
        };
        cores.sort_by_key(|core| {
            let is_far = preferred_node.is_some() && core.node != preferred_node;
            // Core 0 comes last among its equals, since it takes most interrupts.
            (is_far, core.sibling, core.id == 0)
        });
        Ok(cores)
    }

    fn named_core(&self, id: u32) -> Result<Core> {
        match self.cores.iter().find(|core| core.id == id) {
            Some(&core) => Ok(core),
            None => bail!(
                Usage,
                "core {id} is outside this process's cpuset; give --pin_cores some of {}",
                self.cpuset()
            ),
        }
    }

    fn cpuset(&self) -> String {
        ranges(self.cores.iter().map(|core| core.id))
    }
}

/// Keeps every other rdmabench worker on this host off a core, until it is dropped or the process ends.
pub struct Claim {
    _name: UnixDatagram,
}

impl Core {
    /// The lock is an abstract socket name, which the kernel frees however the process ends.
    pub fn claim(self) -> Option<Claim> {
        let name = SocketAddr::from_abstract_name(format!("rdmabench/core/{}", self.id)).ok()?;
        Some(Claim {
            _name: UnixDatagram::bind_addr(&name).ok()?,
        })
    }

    /// Pins the calling thread. False if the cpuset has shrunk since it was read.
    pub fn pin(self) -> bool {
        core_affinity::set_for_current(core_affinity::CoreId {
            id: self.id as usize,
        })
    }
}

/// Keeps the calling thread off `busy`, where that leaves it a core.
pub fn avoid(busy: &[Core]) {
    let mut spare = CpuSet::new();
    let crowded = TOPOLOGY.cores.iter().all(|core| busy.contains(core));
    for core in &TOPOLOGY.cores {
        if crowded || !busy.contains(core) {
            spare.set(core.id as usize);
        }
    }
    let _ = sched_setaffinity(None, &spare);
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two sockets of four cores with two threads each, under the given numbering.
    fn two_sockets(node_lists: [&str; 2], allowed: &str) -> Topology {
        let root = tempfile::tempdir().unwrap();
        let write = |path: String, text: &str| {
            let path = root.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, format!("{text}\n")).unwrap();
        };
        write("node/online".into(), "0-1");
        node_lists
            .iter()
            .zip(0..)
            .for_each(|(list, node)| write(format!("node/node{node}/cpulist"), list));
        (0..16).for_each(|id| {
            write(
                format!("cpu/cpu{id}/topology/thread_siblings_list"),
                &format!("{},{}", id % 8, id % 8 + 8),
            )
        });
        Topology::read(root.path(), spec::cores(allowed).unwrap().into_iter())
    }

    const BLOCKS: [&str; 2] = ["0-3,8-11", "4-7,12-15"];

    fn order(topology: &Topology, numa: Numa, adapter: Option<u32>) -> Vec<u32> {
        topology
            .candidates(None, numa, adapter)
            .unwrap()
            .iter()
            .map(|core| core.id)
            .collect()
    }

    #[test]
    fn the_adapters_node_comes_first_and_whole_cores_before_siblings() {
        assert_eq!(
            order(&two_sockets(BLOCKS, "0-15"), Numa::Adapter, Some(1))[..9],
            [4, 5, 6, 7, 12, 13, 14, 15, 1]
        );
        let alternating = two_sockets(["0,2,4,6,8,10,12,14", "1,3,5,7,9,11,13,15"], "0-15");
        assert_eq!(
            order(&alternating, Numa::Adapter, Some(0))[..5],
            [2, 4, 6, 0, 8]
        );
    }

    #[test]
    fn the_cpuset_and_a_named_node_bound_the_choice() {
        assert_eq!(
            order(&two_sockets(BLOCKS, "2-3"), Numa::Adapter, Some(1)),
            [2, 3]
        );
        assert_eq!(
            order(&two_sockets(BLOCKS, "2-5"), Numa::Node(0), Some(1)),
            [2, 3]
        );
        assert_eq!(
            order(&two_sockets(BLOCKS, "2-5"), Numa::Anywhere, Some(1)),
            [2, 3, 4, 5]
        );
    }

    #[test]
    fn what_cannot_be_had_is_refused_with_what_can() {
        let topology = two_sockets(BLOCKS, "0-3,8");
        let refusal = |named: Option<&[u32]>, numa| {
            topology.candidates(named, numa, None).unwrap_err().message
        };
        assert!(refusal(Some(&[2000]), Numa::Adapter).ends_with("some of 0-3,8"));
        assert!(refusal(None, Numa::Node(2)).ends_with("0-1"));
        assert!(refusal(None, Numa::Node(1)).contains("no core in this process's cpuset"));
    }
}
