//! What a connected endpoint really uses, read back from its QPs.

use std::path::PathBuf;

use super::{Endpoint, WorkerResources};
use crate::host::facts;
use crate::model::error::{Result, bail, error};
use crate::model::rail::Rail;
use crate::model::report::{End, Features, Gpu, Path, RailRecord, Worker};
use crate::model::spec::{Memory, PostingMethod};
use crate::sys::sysfs::Folder;

impl Rail {
    /// The rail as the report shows it. `gid_index` is None where packets carry no GRH.
    pub fn rail(&self, gid_index: Option<u8>) -> RailRecord {
        let port = &self.port;
        let gid = gid_index.map_or(self.gid.as_ref(), |index| {
            port.gids.iter().find(|gid| gid.index == index)
        });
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
        for (lane, choice) in self.workers.iter().zip(&self.rails) {
            let wire = &lane.qps[0];
            let (address, mtu_bytes) = match &wire.datagrams {
                Some((handle, _)) => (handle.address, self.plan.mtu_bytes),
                // There is no address vector to read: rdma_cm's binding, checked when connecting, is all there is.
                None if choice.port.iwarp || !wire.qp.spec().transport.is_connected() => {
                    rails.push(choice.rail(None));
                    continue;
                }
                None => wire.qp.path().map_err(|cause| {
                    error!(
                        Path,
                        "cannot read back the path of {}: {cause}", choice.port
                    )
                })?,
            };
            let gid_index = address.gids.map(|(index, _)| index);
            let other_gid =
                choice.gid_named && gid_index != choice.gid.as_ref().map(|gid| gid.index);
            if address.port != choice.port.number || other_gid {
                let used = gid_index.map_or("no GID".into(), |index| format!("GID {index}"));
                bail!(
                    Path,
                    "{choice} was named, but rdma_cm put the connection on port {} with {used}. It picks the RoCE \
                     version by `cma_roce_mode`; change that, change -x, or use -z in place of -R",
                    address.port
                );
            }
            self.path_mtu_bytes = self.path_mtu_bytes.min(mtu_bytes);
            rails.push(choice.rail(gid_index));
        }
        let worker = |lane: &WorkerResources| {
            let core = Some(lane.placement.core).filter(|_| lane.plan.works(self.role));
            Worker {
                rail: lane.rail as u32,
                qps: lane.qps.len() as u32,
                cpu: core.map(|core| core.id),
                numa_node: core.and_then(|core| core.node),
            }
        };
        Ok(End {
            host: rustix::system::uname().nodename().to_string_lossy().into(),
            program: concat!("rdmabench ", env!("CARGO_PKG_VERSION")).into(),
            path: rails[0].path.clone(),
            rails,
            system: facts::host(),
            workers: self.workers[..self.plan.threads as usize]
                .iter()
                .map(worker)
                .collect(),
            features: Some(self.features()),
        })
    }

    fn features(&self) -> Features {
        let workers = &self.workers[..self.plan.threads as usize];
        let first = &workers[0];
        let memory = match self.local.memory {
            Memory::Host => "host",
            Memory::HugePages => "huge_pages",
            Memory::File { .. } => "file",
            Memory::Cuda { .. } if first.buffer.dmabuf().is_some() => "cuda_dmabuf",
            Memory::Cuda { .. } => "cuda_peer_memory",
        };
        let (sends, receives) = (self.plan.sends(self.role), self.plan.receives(self.role));
        let cqs_in_use = |lane: &WorkerResources| {
            usize::from(sends) * lane.send_cqs.len() + usize::from(receives) * lane.recv_cqs.len()
        };
        let adapter = Folder::sysfs().device(&self.rails[0].port).follow("device");
        Features {
            posting: Some(first.method()),
            not_direct_because: self
                .postings
                .iter()
                .find_map(|posting| posting.not_direct_because.clone()),
            direct_check_failed: self
                .postings
                .iter()
                .any(|posting| posting.direct_check_failed),
            extended_posting: sends
                && workers
                    .iter()
                    .all(|lane| lane.method() == PostingMethod::Wr),
            extended_polling: workers.iter().all(|lane| lane.send_cqs[0].is_extended()),
            thread_domain: workers
                .iter()
                .all(|lane| lane.qps[0].qp.spec().pd.has_thread_domain()),
            relaxed_ordering: first.relaxed_ordering,
            inline_bytes: workers
                .iter()
                .map(WorkerResources::inline_bytes)
                .min()
                .unwrap_or(0),
            completion_queues: workers.iter().map(cqs_in_use).sum::<usize>() as u32,
            memory: memory.into(),
            on_demand_paging: self.local.on_demand_paging,
            buffer_bytes: workers.iter().map(|lane| lane.buffer.bytes() as u64).sum(),
            memory_numa_node: first
                .placement
                .node
                .map(|node| node.number)
                .or(first.placement.core.node)
                .filter(|_| !self.local.memory.is_gpu()),
            gpu: first.buffer.gpu().map(|gpu| {
                let place = Folder::sysfs()
                    .join("bus/pci/devices")
                    .follow(&gpu.pci_address);
                let paths = place
                    .zip(adapter)
                    .map(|(gpu, adapter)| [gpu.path().into(), adapter.path().into()]);
                Gpu {
                    pcie_distance: paths.and_then(pcie_distance).map(Into::into),
                    ..gpu.clone()
                }
            }),
        }
    }
}

/// From two functions' sysfs paths, which name the root complex, the root port and each bridge below it.
fn pcie_distance(paths: [PathBuf; 2]) -> Option<&'static str> {
    let [one, other] = paths.each_ref().map(|path| {
        path.iter()
            .skip_while(|part| !part.as_encoded_bytes().starts_with(b"pci0"))
            .collect::<Vec<_>>()
    });
    match one
        .iter()
        .zip(&other)
        .take_while(|(one, other)| one == other)
        .count()
    {
        _ if one.is_empty() || other.is_empty() => None,
        0 => Some("across_root_complexes"),
        1 => Some("same_root_complex"),
        _ => Some("same_switch"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn distance_follows_from_the_bridges_that_two_functions_share() {
        let adapter = "/sys/devices/pci0000:16/0000:16:02.0/0000:17:00.0/0000:18:00.0/0000:19:00.0";
        let to = |gpu: &str| pcie_distance([adapter.into(), gpu.into()]);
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
