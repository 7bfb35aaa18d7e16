//! What a connected endpoint really uses, read back from its QPs.

use std::ffi::OsStr;

use super::{Endpoint, QpState, WorkerResources};
use crate::host::facts;
use crate::model::error::{Result, bail, error};
use crate::model::rail::Rail;
use crate::model::report::PcieDistance;
use crate::model::report::{End, Features, Gpu, Path, RailRecord, Worker};
use crate::model::spec::{Memory, PostingMethod};
use crate::sys::sysfs::Folder;
use crate::verbs::QpPath;

impl Rail {
    /// The rail as the report shows it. `gid_index` is None where packets carry no GRH.
    pub fn record(&self, gid_index: Option<u8>) -> RailRecord {
        let port = &self.port;
        let gid = match gid_index {
            Some(index) => port.gids.iter().find(|gid| gid.index == index),
            None => self.gid.as_ref(),
        };
        RailRecord {
            path: Path {
                device: Some(port.device.clone()),
                port: Some(port.number),
                gid_index,
                gid: gid.map(|gid| gid.value),
                lid: port.lid,
            },
            link_layer: port.link_layer,
            iwarp: port.iwarp,
            gid_type: gid.map(|gid| gid.kind),
            netdev: gid
                .and_then(|gid| gid.netdev.clone())
                .or(port.netdev.clone()),
            active_mtu_bytes: Some(port.active_mtu_bytes),
            chosen_because: self.because.clone(),
            adapter: facts::adapter(port),
        }
    }
}

impl Endpoint {
    /// Fails if a QP is not on the port or GID that was named. It also learns the path's MTU.
    pub fn describe(&mut self) -> Result<End> {
        let mut rails = Vec::new();
        for (worker, rail) in self.workers.iter().zip(&self.rails) {
            let Some(path) = self.path_of(&worker.qps[0], rail)? else {
                rails.push(rail.record(None));
                continue;
            };
            let gid_index = path.address.gids.map(|(index, _)| index);
            check_on_named_rail(rail, path.address.port, gid_index)?;
            self.path_mtu_bytes = self.path_mtu_bytes.min(path.mtu_bytes);
            rails.push(rail.record(gid_index));
        }
        Ok(End {
            host: rustix::system::uname().nodename().to_string_lossy().into(),
            program: concat!("rdmabench ", env!("CARGO_PKG_VERSION")).into(),
            path: rails[0].path.clone(),
            rails,
            system: facts::host(),
            workers: self.load_workers().iter().map(describe_worker).collect(),
            features: Some(self.features()),
        })
    }

    /// None if the QP has no address vector to read. rdma_cm's binding, which was checked when
    /// connecting, is then all that is known.
    fn path_of(&self, state: &QpState, rail: &Rail) -> Result<Option<QpPath>> {
        if let Some(datagram_path) = &state.datagram_path {
            return Ok(Some(QpPath {
                address: datagram_path.handle.address,
                mtu_bytes: self.plan.mtu_bytes,
            }));
        }
        if rail.port.iwarp || state.is_datagram() {
            return Ok(None);
        }
        match state.qp.path() {
            Ok(path) => Ok(Some(path)),
            Err(cause) => Err(error!(
                Path,
                "cannot read back the path of {}: {cause}", rail.port
            )),
        }
    }

    /// All workers but the latency probe.
    fn load_workers(&self) -> &[WorkerResources] {
        &self.workers[..self.plan.threads as usize]
    }

    fn features(&self) -> Features {
        let workers = self.load_workers();
        let first = &workers[0];
        let sends = self.plan.sends(self.role);
        let mut cqs_in_use = 0;
        for worker in workers {
            if sends {
                cqs_in_use += worker.send_cqs.len();
            }
            if self.plan.receives(self.role) {
                cqs_in_use += worker.recv_cqs.len();
            }
        }
        let memory_numa_node = match first.placement.node {
            _ if self.local.memory.is_gpu() => None,
            Some(node) => Some(node.number),
            // Unbound pages come from the node of the core that first touches them.
            None => first.placement.core.node,
        };
        let postings = &self.postings;
        let uses_wr_api = |worker: &WorkerResources| worker.method() == PostingMethod::Wr;
        let has_thread_domain =
            |worker: &WorkerResources| worker.qps[0].qp.spec().pd.has_thread_domain();
        let inline_bytes = workers.iter().map(WorkerResources::inline_bytes).min();
        Features {
            posting: Some(first.method()),
            not_direct_because: postings
                .iter()
                .find_map(|posting| posting.not_direct_because.clone()),
            direct_check_failed: postings.iter().any(|posting| posting.direct_check_failed),
            extended_posting: sends && workers.iter().all(uses_wr_api),
            extended_polling: workers
                .iter()
                .all(|worker| worker.send_cqs[0].is_extended()),
            thread_domain: workers.iter().all(has_thread_domain),
            relaxed_ordering: first.relaxed_ordering,
            inline_bytes: inline_bytes.unwrap_or(0),
            completion_queues: cqs_in_use as u32,
            memory: self.memory_kind().to_string(),
            on_demand_paging: self.local.on_demand_paging,
            buffer_bytes: workers
                .iter()
                .map(|worker| worker.buffer.bytes() as u64)
                .sum(),
            memory_numa_node,
            gpu: first.buffer.gpu().map(|gpu| Gpu {
                pcie_distance: self.distance_to(gpu).map(|distance| distance.to_string()),
                ..gpu.clone()
            }),
        }
    }

    fn memory_kind(&self) -> MemoryKind {
        let is_dmabuf = self.workers[0].buffer.dmabuf().is_some();
        match self.local.memory {
            Memory::Host => MemoryKind::Host,
            Memory::HugePages => MemoryKind::HugePages,
            Memory::File { .. } => MemoryKind::File,
            Memory::Cuda { .. } if is_dmabuf => MemoryKind::CudaDmabuf,
            Memory::Cuda { .. } => MemoryKind::CudaPeerMemory,
        }
    }

    /// From the first rail's adapter.
    fn distance_to(&self, gpu: &Gpu) -> Option<PcieDistance> {
        let sysfs = Folder::sysfs();
        let adapter = sysfs.device(&self.rails[0].port).follow("device")?;
        let gpu = sysfs.join("bus/pci/devices").follow(&gpu.pci_address)?;
        pcie_distance(&adapter, &gpu)
    }
}

fn check_on_named_rail(rail: &Rail, port: u8, gid_index: Option<u8>) -> Result<()> {
    let named_index = rail.gid.as_ref().map(|gid| gid.index);
    let is_other_gid = rail.gid_named && gid_index != named_index;
    if port != rail.port.number || is_other_gid {
        let used = gid_index.map_or("no GID".into(), |index| format!("GID {index}"));
        bail!(
            Path,
            "{rail} was named, but rdma_cm put the connection on port {port} with {used}. It picks \
             the RoCE version by `cma_roce_mode`; change that, change -x, or use -z in place of -R"
        );
    }
    Ok(())
}

fn describe_worker(worker: &WorkerResources) -> Worker {
    // A passive target runs no thread, so it has no core to report.
    let core = worker
        .plan
        .works(worker.role)
        .then_some(worker.placement.core);
    Worker {
        rail: worker.rail as u32,
        qps: worker.qps.len() as u32,
        cpu: core.map(|core| core.id),
        numa_node: core.and_then(|core| core.node),
    }
}

/// The names are those of the report's `features.memory`.
#[derive(strum::Display)]
#[strum(serialize_all = "snake_case")]
enum MemoryKind {
    Host,
    HugePages,
    File,
    CudaDmabuf,
    CudaPeerMemory,
}

/// None if either is not a PCIe function.
fn pcie_distance(one: &Folder, other: &Folder) -> Option<PcieDistance> {
    let one = pcie_hierarchy(one);
    let other = pcie_hierarchy(other);
    if one.is_empty() || other.is_empty() {
        return None;
    }
    let shared_levels = one.iter().zip(&other).take_while(|(a, b)| a == b).count();
    Some(match shared_levels {
        0 => PcieDistance::AcrossRootComplexes,
        1 => PcieDistance::SameRootComplex,
        _ => PcieDistance::SameSwitch,
    })
}

/// A function's sysfs path names its root complex, its root port and each bridge below that.
fn pcie_hierarchy(function: &Folder) -> Vec<&OsStr> {
    let is_root_complex = |part: &OsStr| part.as_encoded_bytes().starts_with(b"pci0");
    function
        .path()
        .iter()
        .skip_while(|part| !is_root_complex(part))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn distance_follows_from_the_bridges_that_two_functions_share() {
        let adapter = "/sys/devices/pci0000:16/0000:16:02.0/0000:17:00.0/0000:18:00.0/0000:19:00.0";
        let to =
            |gpu: &str| pcie_distance(&Folder::new(adapter), &Folder::new(gpu)).map(<&str>::from);
        assert_eq!(
            to("/sys/devices/pci0000:16/0000:16:02.0/0000:17:00.0/0000:18:01.0/0000:1a:00.0"),
            Some("same_switch")
        );
        assert_eq!(
            to("/sys/devices/pci0000:16/0000:16:04.0/0000:20:00.0"),
            Some("same_root_complex")
        );
        assert_eq!(
            to("/sys/devices/pci0000:97/0000:97:02.0/0000:98:00.0"),
            Some("across_root_complexes")
        );
        assert_eq!(to("/sys/devices/virtual/infiniband/rxe0"), None);
    }
}
