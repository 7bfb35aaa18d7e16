//! Findings about how the two ends are built and set up, which need no traffic.

use std::collections::{BTreeMap, BTreeSet};

use super::advice::Setting;
use super::{Code, RailEnd, adapter, ceiling, is_full, sides};
use crate::model::report::PcieDistance;
use crate::model::report::{End, Finding, Level, RailRecord, Run};

/// The TOS byte without its two ECN bits, which belong to the network.
const DSCP_BITS: u8 = 0xfc;

pub fn findings(run: &Run) -> Vec<Finding> {
    let mut found = Vec::new();
    // A far core or GPU is no fault if the run filled its link all the same.
    let placement_level = if is_full(run) {
        Level::Advice
    } else {
        Level::Fault
    };
    let placed = |finding: Finding| finding.at_level(placement_level);
    let ends: Vec<_> = sides(run).collect();
    if let [local, remote] = ends[..] {
        for (near, far) in local.rail_ends().zip(remote.rail_ends()) {
            found.extend(link_rates_differ(near, far));
            found.extend(mtus_differ(near, far, Setting::of(run)));
        }
    }
    for side in ends {
        let end = side.end;
        for (index, port) in side.rail_ends().enumerate() {
            let name = port.name();
            let rail = port.rail;
            let of_rail = [
                adapter::link_degraded(&name, &rail.adapter),
                adapter::bond_degraded(&name, &rail.adapter),
                pcie_degraded(run, port),
                far_numa_node(&name, end, index).map(placed),
                far_gpu(end, index).map(placed),
                tos_overridden(&name, run, rail),
            ];
            for finding in of_rail.into_iter().flatten() {
                // With loopback, both ends are one port.
                if !found.contains(&finding) {
                    found.push(finding);
                }
            }
        }
    }
    found
}

fn pcie_degraded(run: &Run, port: RailEnd) -> Option<Finding> {
    if ceiling::beat_pcie(run, port) {
        return None;
    }
    let share_of_link =
        |port: RailEnd| Some(port.rail.adapter.link_gbit_per_s? / port.link_sharers() as f64);
    let links_gbit_per_s = ceiling::slot_sharers(port).filter_map(share_of_link).sum();
    adapter::pcie_degraded(&port.name(), &port.rail.adapter, links_gbit_per_s)
}

fn link_rates_differ(near: RailEnd, far: RailEnd) -> Option<Finding> {
    let local = &near.name();
    let remote = &far.name();
    let near_rate = near.rail.adapter.link_gbit_per_s?;
    let far_rate = far.rail.adapter.link_gbit_per_s?;
    let near_link = near.rail.adapter.link.as_ref()?;
    let far_link = far.rail.adapter.link.as_ref()?;
    let slower = if near_rate < far_rate { local } else { remote };
    // A bond is a match for a single link as fast as one of its slaves, or as all of them.
    let near_slave_rate = near_rate / near.rail.adapter.links() as f64;
    let far_slave_rate = far_rate / far.rail.adapter.links() as f64;
    if near_rate == far_rate || near_slave_rate == far_slave_rate {
        return None;
    }
    let finding = Finding::new(
        Code::LinkRatesDiffer,
        format!(
            "{local} runs at {near_link} but {remote} at {far_link}; the slower link sets the pace"
        ),
        format!("if the two should match, check the cable, switch port and firmware of {slower}"),
    );
    Some(
        finding
            .with("local_link_gbit_per_s", near_rate)
            .with("remote_link_gbit_per_s", far_rate),
    )
}

fn mtus_differ(near: RailEnd, far: RailEnd, setting: Setting) -> Option<Finding> {
    let local = &near.name();
    let remote = &far.name();
    let near_mtu = near.rail.active_mtu_bytes?;
    let far_mtu = far.rail.active_mtu_bytes?;
    let smaller = if near_mtu < far_mtu { local } else { remote };
    if near_mtu == far_mtu {
        return None;
    }
    let owner = if setting.infiniband {
        "its switch port, or the subnet manager's limit"
    } else {
        "its netdev and the switches"
    };
    let finding = Finding::new(
        Code::MtusDiffer,
        format!(
            "{local} has an MTU of {near_mtu} bytes but {remote} has {far_mtu}; packets must fit the smaller"
        ),
        format!("raise the MTU of {smaller}: that of {owner}"),
    );
    Some(
        finding
            .with("local_mtu_bytes", near_mtu)
            .with("remote_mtu_bytes", far_mtu),
    )
}

fn far_numa_node(name: &str, end: &End, rail: usize) -> Option<Finding> {
    let home = end.rails[rail].adapter.numa_node?;
    let mut far_cpus = BTreeSet::new();
    for worker in &end.workers {
        let is_far = worker.numa_node.is_some_and(|node| node != home);
        if worker.rail as usize == rail && is_far {
            far_cpus.extend(worker.cpu);
        }
    }
    let cpus = Vec::from_iter(far_cpus);
    // One node is recorded for all buffers, so with several rails it may be another rail's.
    let memory = match &end.features {
        Some(features) if end.rails.len() == 1 => features.memory_numa_node,
        _ => None,
    };
    let elsewhere = if !cpus.is_empty() {
        format!("workers ran on CPUs {cpus:?} of another node")
    } else if let Some(node) = memory
        && node != home
    {
        format!("buffers were on node {node}")
    } else {
        return None;
    };
    let finding = Finding::new(
        Code::FarNumaNode,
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

/// It is raised only if the GPU or the adapter has a nearer partner. Where each device is in a PCI domain of its
/// own, only their NUMA nodes can show one.
fn far_gpu(end: &End, index: usize) -> Option<Finding> {
    let gpu = end.gpu_of_rail(index)?;
    if gpu.distance() != Some(PcieDistance::AcrossRootComplexes) {
        return None;
    }
    let device = end.rails[index].path.device.as_ref()?;
    let nearer = |neighbours| nearer_pairing(neighbours, &gpu.pci_address, device);
    let (apart, advice) = match nearer(&end.system.adapters_near_gpus) {
        Some(advice) => ("under different PCIe root complexes", advice),
        None => (
            "on different NUMA nodes",
            nearer(&end.system.adapters_on_gpu_nodes)?,
        ),
    };
    let message = format!(
        "on {}, GPU {} and {device} are {apart}",
        end.host, gpu.index
    );
    Some(
        Finding::new(Code::FarGpu, message, advice)
            .with("host", end.host.as_str())
            .with("device", device.as_str())
            .with("gpu_pci_address", gpu.pci_address.as_str()),
    )
}

/// `neighbours` holds the adapters near each GPU. None if the two are neighbours, or if neither has one.
fn nearer_pairing(
    neighbours: &BTreeMap<String, Vec<String>>,
    gpu_address: &str,
    device: &String,
) -> Option<String> {
    if let Some(adapters) = neighbours.get(gpu_address) {
        let advice = format!("use {} with this GPU", adapters.join(" or "));
        return (!adapters.contains(device)).then_some(advice);
    }
    let (address, _) = neighbours
        .iter()
        .find(|(_, adapters)| adapters.contains(device))?;
    Some(format!("use the GPU at {address} with {device}"))
}

fn tos_overridden(name: &str, run: &Run, rail: &RailRecord) -> Option<Finding> {
    let asked = run.settings.as_ref()?.tos?;
    let forced = rail.adapter.forced_tos?;
    let file = format!(
        "/sys/class/infiniband/{}/tc/{}/traffic_class",
        rail.path.device.as_ref()?,
        rail.path.port?
    );
    if asked & DSCP_BITS == forced & DSCP_BITS {
        return None;
    }
    let finding = Finding::new(
        Code::TosOverridden,
        format!("TOS {asked} was asked for, but the driver of {name} marks packets with {forced}"),
        format!("write -1 to {file} on that host, or ask for {forced}"),
    );
    Some(
        finding
            .with("port", name)
            .with("asked_tos", asked)
            .with("forced_tos", forced),
    )
}
