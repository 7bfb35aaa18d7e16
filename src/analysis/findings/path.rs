//! Findings about how the two ends are built and set up, which need no traffic.

use std::collections::BTreeSet;

use super::{Side, adapter, port_name, sides};
use crate::model::report::{End, Finding, RailRecord, Run};

/// The TOS byte without its two ECN bits, which belong to the network.
const DSCP_BITS: u8 = 0xfc;

pub fn findings(run: &Run) -> Vec<Finding> {
    let mut found = Vec::new();
    if let (Some(local), Some(remote)) = (&run.local, &run.remote) {
        for (near, far) in local.rails.iter().zip(&remote.rails) {
            let names = [port_name(local, near), port_name(remote, far)];
            found.extend(link_rates_differ(&names, near, far));
            found.extend(mtus_differ(&names, near, far));
        }
    }
    for Side { end, .. } in sides(run) {
        for (index, rail) in end.rails.iter().enumerate() {
            let name = port_name(end, rail);
            let of_rail = [
                adapter::link_degraded(&name, &rail.adapter),
                adapter::pcie_degraded(&name, &rail.adapter),
                far_numa_node(&name, end, index),
                tos_overridden(&name, run, rail),
            ];
            for finding in of_rail.into_iter().flatten() {
                // With loopback, both ends are one port.
                if !found.contains(&finding) {
                    found.push(finding);
                }
            }
        }
        found.extend(far_gpu(end));
    }
    found
}

fn link_rates_differ(
    [local, remote]: &[String; 2],
    near: &RailRecord,
    far: &RailRecord,
) -> Option<Finding> {
    let (near_rate, far_rate) = (near.adapter.link_gbit_per_s?, far.adapter.link_gbit_per_s?);
    let (near_link, far_link) = (near.adapter.link.as_ref()?, far.adapter.link.as_ref()?);
    let slower = if near_rate < far_rate { local } else { remote };
    (near_rate != far_rate).then(|| {
        Finding::new(
            "link_rates_differ",
            format!("{local} runs at {near_link} but {remote} at {far_link}; the slower link sets the pace"),
            format!("if the two should match, check the cable, switch port and firmware of {slower}"),
        )
        .with("local_link_gbit_per_s", near_rate)
        .with("remote_link_gbit_per_s", far_rate)
    })
}

fn mtus_differ(
    [local, remote]: &[String; 2],
    near: &RailRecord,
    far: &RailRecord,
) -> Option<Finding> {
    let (near_mtu, far_mtu) = (near.active_mtu_bytes?, far.active_mtu_bytes?);
    let smaller = if near_mtu < far_mtu { local } else { remote };
    (near_mtu != far_mtu).then(|| {
        Finding::new(
            "mtus_differ",
            format!("{local} has an MTU of {near_mtu} bytes but {remote} has {far_mtu}; packets must fit the smaller"),
            format!("raise the MTU of {smaller}: on RoCE that of its netdev and the switches, on InfiniBand the SM's"),
        )
        .with("local_mtu_bytes", near_mtu)
        .with("remote_mtu_bytes", far_mtu)
    })
}

fn far_numa_node(name: &str, end: &End, rail: usize) -> Option<Finding> {
    let home = end.rails[rail].adapter.numa_node?;
    let workers = end
        .workers
        .iter()
        .filter(|worker| worker.rail as usize == rail);
    let far = workers.filter(|worker| worker.numa_node.is_some_and(|node| node != home));
    let cpus: Vec<u32> = far
        .filter_map(|worker| worker.cpu)
        .collect::<BTreeSet<_>>()
        .into_iter()
        .collect();
    // One node is recorded for all buffers, so with several rails it may be another rail's.
    let memory = end
        .features
        .as_ref()
        .and_then(|features| features.memory_numa_node)
        .filter(|_| end.rails.len() == 1);
    let elsewhere = match memory {
        _ if !cpus.is_empty() => format!("workers ran on CPUs {cpus:?} of another node"),
        Some(node) if node != home => format!("buffers were on node {node}"),
        _ => return None,
    };
    let finding = Finding::new(
        "far_numa_node",
        format!("{name} is on NUMA node {home}, but {elsewhere}"),
        format!(
            "keep workers and memory on node {home}; a cpuset or `taskset` may be excluding its cores"
        ),
    );
    Some(
        finding
            .with("port", name)
            .with("numa_node", home)
            .with("far_cpus", cpus)
            .with("memory_numa_node", memory),
    )
}

fn far_gpu(end: &End) -> Option<Finding> {
    let gpu = end.features.as_ref()?.gpu.as_ref()?;
    (gpu.pcie_distance.as_deref()? == "across_root_complexes").then(|| {
        Finding::new(
            "far_gpu",
            format!(
                "on {}, GPU {} and the adapter are under different PCIe root complexes",
                end.host, gpu.index
            ),
            "pair the adapter with a GPU behind the same PCIe switch (`nvidia-smi topo -m`)",
        )
        .with("host", end.host.as_str())
        .with("gpu_pci_address", gpu.pci_address.as_str())
    })
}

fn tos_overridden(name: &str, run: &Run, rail: &RailRecord) -> Option<Finding> {
    let (asked, forced) = (run.settings.as_ref()?.tos?, rail.adapter.forced_tos?);
    let file = format!(
        "/sys/class/infiniband/{}/tc/{}/traffic_class",
        rail.path.device.as_ref()?,
        rail.path.port?
    );
    (asked & DSCP_BITS != forced & DSCP_BITS).then(|| {
        Finding::new(
            "tos_overridden",
            format!(
                "TOS {asked} was asked for, but the driver of {name} marks packets with {forced}"
            ),
            format!("write -1 to {file} on that host, or ask for {forced}"),
        )
        .with("port", name)
        .with("asked_tos", asked)
        .with("forced_tos", forced)
    })
}
