//! Where devices are in the PCIe tree, and which GPU is nearest to each adapter.

use std::ffi::OsString;

use crate::model::report::PcieDistance;
use crate::sys::sysfs::Folder;

/// A PCIe function's place. The default is that of a device that is none, such as Soft-RoCE.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Place {
    /// Its root complex, its root port, each bridge below that, and itself.
    hierarchy: Vec<OsString>,
    pub numa_node: Option<u32>,
}

/// The fields are in order of weight. In a virtual machine, each device often has a PCI domain of its own, and
/// only the node tells anything.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Nearness {
    shared_levels: usize,
    shares_numa_node: bool,
}

impl Place {
    /// `link` is the function's folder under `sysfs`, or a link to it.
    pub fn of(sysfs: &Folder, link: &str) -> Self {
        let Some(function) = sysfs.follow(link) else {
            return Self::default();
        };
        let is_root_complex = |part: &OsString| {
            let name = part.as_encoded_bytes();
            name.starts_with(b"pci") && name.contains(&b':')
        };
        let parts = function.path().iter().map(OsString::from);
        Self {
            hierarchy: parts.skip_while(|part| !is_root_complex(part)).collect(),
            // The kernel writes -1 for no node, which does not parse.
            numa_node: function.number("numa_node"),
        }
    }

    pub fn of_adapter(sysfs: &Folder, device: &str) -> Self {
        Self::of(sysfs, &format!("class/infiniband/{device}/device"))
    }

    pub fn at_address(sysfs: &Folder, pci_address: &str) -> Self {
        Self::of(sysfs, &format!("bus/pci/devices/{pci_address}"))
    }

    fn nearness(&self, other: &Self) -> Nearness {
        let levels = self.hierarchy.iter().zip(&other.hierarchy);
        Nearness {
            shared_levels: levels.take_while(|(own, other)| own == other).count(),
            shares_numa_node: self.shares_numa_node(other),
        }
    }

    pub fn shares_numa_node(&self, other: &Self) -> bool {
        self.numa_node.is_some() && self.numa_node == other.numa_node
    }

    pub fn shares_root_complex(&self, other: &Self) -> bool {
        self.nearness(other).shared_levels > 0
    }

    /// None if either is not a PCIe function.
    pub fn distance(&self, other: &Self) -> Option<PcieDistance> {
        if self.hierarchy.is_empty() || other.hierarchy.is_empty() {
            return None;
        }
        Some(match self.nearness(other).shared_levels {
            0 => PcieDistance::AcrossRootComplexes,
            1 => PcieDistance::SameRootComplex,
            _ => PcieDistance::SameSwitch,
        })
    }

    /// The indexes of those of `others` than which none is nearer.
    fn nearest(&self, others: &[Self]) -> Vec<usize> {
        let best = others.iter().map(|other| self.nearness(other)).max();
        (0..others.len())
            .filter(|&index| Some(self.nearness(&others[index])) == best)
            .collect()
    }
}

/// For each adapter, the index of a GPU than which none is nearer. Adapters with a choice share their GPUs evenly.
///
/// Where that leaves a choice, each takes the GPU that it would get if all adapters `on_host` took part. Runs that
/// use different adapters at once thus keep to different GPUs.
///
/// # Panics
/// Without a GPU.
pub fn nearest_gpus(adapters: &[Place], on_host: &[Place], gpus: &[Place]) -> Vec<usize> {
    let of_host = share(on_host, gpus, |_| None);
    let usual_gpu = |adapter: &Place| Some(of_host[on_host.iter().position(|one| one == adapter)?]);
    share(adapters, gpus, usual_gpu)
}

fn share(
    adapters: &[Place],
    gpus: &[Place],
    usual_gpu: impl Fn(&Place) -> Option<usize>,
) -> Vec<usize> {
    let choices: Vec<_> = adapters.iter().map(|one| one.nearest(gpus)).collect();
    // Those with the least choice go first, so that no other takes the only GPU that suits them.
    let mut order: Vec<usize> = (0..adapters.len()).collect();
    order.sort_by_key(|&adapter| choices[adapter].len());

    let mut users = vec![0; gpus.len()];
    let mut chosen = vec![0; adapters.len()];
    for adapter in order {
        let usual = usual_gpu(&adapters[adapter]);
        let least_used = choices[adapter]
            .iter()
            .min_by_key(|&&gpu| (users[gpu], Some(gpu) != usual));
        let gpu = *least_used.expect("there is a GPU");
        users[gpu] += 1;
        chosen[adapter] = gpu;
    }
    chosen
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::sysfs::fake::Tree;

    /// Each is a path under `devices` and a NUMA node.
    fn places(functions: &[(&str, i32)]) -> Vec<Place> {
        let tree = Tree::empty();
        let place = |(path, node): &(&str, i32)| {
            let path = format!("devices/{path}");
            tree.write(&path, &[("numa_node", &node.to_string())]);
            Place::of(&tree.top(), &path)
        };
        functions.iter().map(place).collect()
    }

    #[test]
    fn distance_follows_from_the_bridges_that_two_functions_share() {
        let places = places(&[
            (
                "pci0000:16/0000:16:02.0/0000:17:00.0/0000:18:00.0/0000:19:00.0",
                0,
            ),
            (
                "pci0000:16/0000:16:02.0/0000:17:00.0/0000:18:01.0/0000:1a:00.0",
                0,
            ),
            ("pci0000:16/0000:16:04.0/0000:20:00.0", 0),
            ("VMBUS:00/pci8d4a:00/8d4a:00:00.0", 0),
            ("virtual/infiniband/rxe0", -1),
        ]);
        let distances = [1, 2, 3, 4].map(|other| places[0].distance(&places[other]));
        let expected = [
            Some(PcieDistance::SameSwitch),
            Some(PcieDistance::SameRootComplex),
            Some(PcieDistance::AcrossRootComplexes),
            None,
        ];
        assert_eq!(distances, expected);
    }

    #[test]
    fn the_tree_outweighs_the_node_and_an_adapter_with_no_choice_goes_first() {
        let gpus = places(&[
            ("pci0000:10/root/switch/left/gpu", 0),
            ("pci0000:10/root/switch/right/gpu", 0),
            ("pci0000:80/root/switch/gpu", 1),
        ]);
        let adapters = places(&[
            ("pci0000:20/root/storage", 0),
            ("pci0000:80/root/switch/one", 1),
            ("pci0000:80/root/switch/two", 1),
            ("pci0000:10/root/switch/left/adapter", 0),
        ]);
        assert_eq!(nearest_gpus(&adapters, &[], &gpus), [1, 2, 2, 0]);
    }

    #[test]
    fn where_each_has_its_own_domain_the_node_decides_and_without_nodes_they_take_turns() {
        let in_domains = |first: usize, nodes: [i32; 4]| {
            let paths = [0, 1, 2, 3].map(|index| format!("pci{:04}:00/device", first + index));
            places(&[0, 1, 2, 3].map(|index| (paths[index].as_str(), nodes[index])))
        };
        let gpus = in_domains(1, [1, 1, 0, 0]);
        let adapters = in_domains(101, [0, 1, 0, 1]);
        assert_eq!(nearest_gpus(&adapters, &adapters, &gpus), [2, 0, 3, 1]);
        assert_eq!(nearest_gpus(&adapters[2..3], &adapters, &gpus), [3]);
        assert_eq!(
            nearest_gpus(&in_domains(101, [-1; 4]), &[], &gpus[..2]),
            [0, 1, 0, 1]
        );
    }
}
