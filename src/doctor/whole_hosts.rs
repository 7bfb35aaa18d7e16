//! Healthy production hosts as file trees. Neither `doctor` nor a run may find fault with them, and
//! a fault that is planted in one must raise its own finding and no other.

use super::Scope;
use super::tests::{Case, GOVERNOR, healthy};
use crate::analysis::findings::tests::{end, write_bw};
use crate::analysis::findings::{ceiling, findings};
use crate::host::counters::Snapshot;
use crate::host::facts::cpu_quota::cpu_quota;
use crate::model::port::{Gid, Port, PortState};
use crate::model::report::{Finding, GidType, Gpu, LinkLayer, Run};

const PORT: &str = "class/infiniband/mlx5_0/ports/1";
/// The first adapter of the server, and of the hosts that have its cards.
const CARD: &str = "devices/pci0000:10/0000:10:01.0/0000:11:00.0";
const POD_CGROUP: &str = "fs/cgroup/kubepods/pod1";

/// What `doctor` sees of a host before any adapter is added.
fn bare_host() -> Case {
    let mut case = healthy();
    case.remove("class/infiniband");
    case.ports.clear();
    case
}

impl Case {
    /// A ConnectX-7 at 4x NDR in a slot of x16 at 32 GT/s, after months of traffic.
    fn add_adapter(&mut self, function: &str) -> &mut Port {
        let index = self.ports.len();
        let device = format!("mlx5_{index}");
        let (bridge, _) = function.rsplit_once('/').unwrap();
        for folder in [bridge, function] {
            for which in ["current", "max"] {
                self.write(folder, &format!("{which}_link_speed"), "32.0 GT/s PCIe");
                self.write(folder, &format!("{which}_link_width"), "16");
            }
        }
        self.write(function, "numa_node", "0");
        self.write(function, &format!("infiniband/{device}/node_type"), "1: CA");
        self.tree
            .link(&format!("class/infiniband/{device}/device"), function);
        self.write(
            "class/infiniband_verbs",
            &format!("uverbs{index}/ibdev"),
            &device,
        );
        self.write("dev/infiniband", &format!("uverbs{index}"), "");
        self.tree.write(
            &format!("class/infiniband/{device}/ports/1"),
            &[
                ("counters/port_xmit_packets", "200000000000"),
                ("counters/port_rcv_packets", "200000000000"),
                ("counters/port_xmit_wait", "4294967295"),
                ("counters/symbol_error", "0"),
                ("counters/port_rcv_errors", "9"),
                ("counters/port_xmit_discards", "130"),
                ("counters/link_downed", "4"),
                ("hw_counters/roce_adp_retrans", "40"),
            ],
        );
        self.ports.push(Port {
            device,
            active_speed: 128,
            netdev: None,
            ..healthy().ports.remove(0)
        });
        &mut self.ports[index]
    }

    fn add_roce_adapter(&mut self, function: &str, netdev: &str) {
        self.write("class/net", &format!("{netdev}/speed"), "200000");
        let port = self.add_adapter(function);
        port.link_layer = LinkLayer::Ethernet;
        port.netdev = Some(netdev.into());
        port.gids = vec![Gid {
            index: 3,
            value: "::ffff:192.0.2.1".parse().unwrap(),
            kind: GidType::RoceV2,
            netdev: Some(netdev.into()),
        }];
    }

    fn add_gpu(&self, function: &str) {
        let (_, address) = function.rsplit_once('/').unwrap();
        self.tree
            .write(function, &[("vendor", "0x10de"), ("class", "0x030200")]);
        self.tree
            .link(&format!("bus/pci/devices/{address}"), function);
    }

    fn write(&self, folder: &str, name: &str, text: &str) {
        self.tree.write(folder, &[(name, text)]);
    }

    /// Five seconds from the first port to a host like this one. `meanwhile` moves the counters.
    fn run(&self, gbit_per_s: f64, meanwhile: impl Fn(&Self)) -> Run {
        let port = &self.ports[0];
        let read = || Snapshot::read_with_quota(&self.host.sysfs, &self.host.cgroups, port);
        let mut client = end("a", &self.tree, port);
        client.system.cpu_quota = cpu_quota(&self.host.cgroups);
        let mut server = client.clone();
        server.host = "b".into();
        let mut run = write_bw(client, server, gbit_per_s);
        let before = read();
        meanwhile(self);
        run.results[0].local.counters = vec![read().since(&before)];
        run
    }

    fn doctor(&self) -> Vec<Finding> {
        self.report(&Scope::default()).findings
    }
}

/// Eight GPUs, each beside its adapter. A ninth port was never cabled.
fn gpu_server() -> Case {
    let mut case = bare_host();
    for root in 1..=8 {
        let switch = format!("devices/pci0000:{root}0/0000:{root}0:01.0");
        case.add_adapter(&format!("{switch}/0000:{root}1:00.0"));
        case.add_gpu(&format!("{switch}/0000:{root}2:00.0"));
    }
    let spare = case.add_adapter("devices/pci0000:90/0000:90:01.0/0000:91:00.0");
    spare.state = PortState::Down;
    case.remove("class/infiniband/mlx5_8/ports/1/counters");
    // opensm's default.
    case.write("class/net/ib0", "mtu", "2044");
    case.ports[0].netdev = Some("ib0".into());
    case.write("", GOVERNOR, "schedutil");
    case.write(PORT, "counters/excessive_buffer_overrun_errors", "15");
    case
}

/// Both ports of one card, bonded by LACP into one RDMA device.
fn roce_bond() -> Case {
    let mut case = bare_host();
    case.add_roce_adapter(CARD, "bond0");
    case.tree.write(
        "class/net/bond0",
        &[
            ("speed", "400000"),
            ("bonding/mode", "802.3ad 4"),
            ("bonding/slaves", "eth0 eth1"),
        ],
    );
    for slave in ["class/net/eth0", "class/net/eth1"] {
        case.tree.write(
            slave,
            &[
                ("speed", "200000"),
                ("bonding_slave/mii_status", "up"),
                ("carrier_changes", "6"),
                ("statistics/rx_crc_errors", "0"),
            ],
        );
        case.tree
            .link(&format!("{slave}/master"), "class/net/bond0");
    }
    case.tree.link("class/net/eth0/device", CARD);
    case
}

/// The adapter and the GPU are each in a PCI domain of their own, behind a bridge that is made up.
fn cloud_vm() -> Case {
    let mut case = bare_host();
    let bridge = "devices/pci0101:00/0101:00:01.0";
    case.add_adapter(&format!("{bridge}/0101:01:00.0"));
    case.tree.write(
        bridge,
        &[
            ("vendor", "0x1b36"),
            ("current_link_speed", "2.5 GT/s PCIe"),
            ("current_link_width", "1"),
        ],
    );
    case.add_gpu("devices/pci0001:00/0001:00:00.0");
    case.remove(GOVERNOR);
    case
}

/// It was given one of its host's two rails, as a macvlan, and four CPUs.
fn pod() -> Case {
    let mut case = bare_host();
    case.add_roce_adapter(CARD, "net1");
    case.remove(PORT);
    let other_rail = case.add_adapter("devices/pci0000:20/0000:20:01.0/0000:21:00.0");
    other_rail.link_layer = LinkLayer::Ethernet;
    other_rail.gids.clear();
    case.write("class/infiniband_verbs", "uverbs2/ibdev", "mlx5_2");
    let pods_group = case.tree.top().join(POD_CGROUP);
    case.host.cgroups = vec![pods_group.join("main"), pods_group];
    case.write(POD_CGROUP, "main/cpu.max", "max 100000");
    case.write(POD_CGROUP, "cpu.max", "400000 100000");
    case.write(POD_CGROUP, "cpu.stat", "nr_periods 900\nnr_throttled 70");
    case
}

/// EFA reports no link layer, and has no subnet manager.
fn efa_vm() -> Case {
    let mut case = cloud_vm();
    case.remove("class/infiniband_mad");
    let port = &mut case.ports[0];
    port.provider = Some("efa".into());
    port.lid = 0;
    port.sm_lid = 0;
    port.active_width = 1;
    case
}

fn with_far_gpu(mut run: Run, pci_address: &str) -> Run {
    let features = run.local.as_mut().unwrap().features.as_mut().unwrap();
    features.gpu = Some(Gpu {
        pci_address: pci_address.into(),
        pcie_distance: Some("across_root_complexes".into()),
        ..Gpu::default()
    });
    run
}

#[track_caller]
fn assert_raised(found: &[Finding], faults: &[&str], advice: &[&str]) {
    let codes = |is_fault: bool| -> Vec<&str> {
        let at_level = found
            .iter()
            .filter(|finding| finding.is_fault() == is_fault);
        at_level.map(|finding| finding.code.as_str()).collect()
    };
    assert_eq!([codes(true), codes(false)], [faults, advice], "{found:#?}");
    let manual = concat!(
        include_str!("../../docs/doctor.md"),
        include_str!("../../docs/findings.md")
    );
    for finding in found {
        assert!(
            manual.contains(&format!("`{}`", finding.code)),
            "{} is undocumented",
            finding.code
        );
    }
}

const SERVER_ADVICE: [&str; 4] = [
    "cpu_governor",
    "ipoib_mtu_low",
    "counter_saturated",
    "port_down",
];

#[test]
fn doctor_finds_no_fault_with_a_healthy_host() {
    assert_raised(&gpu_server().doctor(), &[], &SERVER_ADVICE);
    for case in [roce_bond(), cloud_vm(), efa_vm(), pod()] {
        assert_raised(&case.doctor(), &[], &[]);
    }
}

#[test]
fn a_run_finds_no_fault_with_a_healthy_host() {
    let one_retry = |case: &Case| case.write(PORT, "hw_counters/roce_adp_retrans", "41");
    assert_raised(&findings(&gpu_server().run(392.0, one_retry)), &[], &[]);
    assert_raised(&findings(&roce_bond().run(194.0, one_retry)), &[], &[]);
    let on_gpu = with_far_gpu(cloud_vm().run(340.0, one_retry), "0001:00:00.0");
    assert_raised(&findings(&on_gpu), &[], &[]);
    let idle_quota =
        |case: &Case| case.write(POD_CGROUP, "cpu.stat", "nr_periods 950\nnr_throttled 70");
    assert_raised(
        &findings(&pod().run(194.0, idle_quota)),
        &[],
        &["no_counters"],
    );
}

#[test]
fn doctor_names_each_planted_fault_and_no_other() {
    type Planted = (fn() -> Case, &'static str, fn(&mut Case));
    let planted: [Planted; 8] = [
        (gpu_server, "port_down", |case| {
            case.ports[5].state = PortState::Down
        }),
        (gpu_server, "link_degraded", |case| {
            case.ports[5].active_width = 1
        }),
        (gpu_server, "pcie_degraded", |case| {
            case.write(CARD, "current_link_width", "8")
        }),
        (roce_bond, "bond_degraded", |case| {
            case.write("class/net/eth1", "bonding_slave/mii_status", "down")
        }),
        (roce_bond, "port_errors", |case| {
            case.write("class/net/eth1", "statistics/rx_crc_errors", "5000000")
        }),
        (cloud_vm, "port_errors", |case| {
            case.write(PORT, "counters/link_downed", "90")
        }),
        (cloud_vm, "memlock_low", |case| {
            case.host.memlock_bytes = Some(8 << 20)
        }),
        (pod, "no_gid_in_namespace", |case| {
            drop(case.ports.remove(0))
        }),
    ];
    for (host, code, plant) in planted {
        let mut case = host();
        let advice = case.doctor();
        let advice: Vec<&str> = advice.iter().map(|finding| finding.code.as_str()).collect();
        plant(&mut case);
        assert_raised(&case.doctor(), &[code], &advice);
    }
}

#[test]
fn a_run_names_each_planted_fault_and_no_other() {
    assert_raised(
        &findings(&gpu_server().run(150.0, |_| {})),
        &["below_ceiling"],
        &[],
    );

    let damaged = |case: &Case| case.write(PORT, "counters/symbol_error", "300");
    assert_raised(
        &findings(&gpu_server().run(150.0, damaged)),
        &["physical_errors"],
        &[],
    );

    let found = findings(&with_far_gpu(
        gpu_server().run(150.0, |_| {}),
        "0000:52:00.0",
    ));
    assert_raised(&found, &["far_gpu"], &[]);
    assert_eq!(found[0].advice, "use mlx5_4 with this GPU");

    let slave_flaps = |case: &Case| case.write("class/net/eth1", "carrier_changes", "8");
    assert_raised(
        &findings(&roce_bond().run(194.0, slave_flaps)),
        &["link_flap"],
        &[],
    );

    let throttled =
        |case: &Case| case.write(POD_CGROUP, "cpu.stat", "nr_periods 950\nnr_throttled 118");
    let found = findings(&pod().run(90.0, throttled));
    assert_raised(&found, &["cpu_throttled"], &["no_counters"]);
    let message = &found[0].message;
    assert!(
        message.contains("pod1/cpu.max") && message.contains("48 of 50"),
        "{message}"
    );
}

#[test]
fn a_bond_gives_each_qp_one_slave() {
    let slaves_used = |case: &Case, qps| {
        let mut run = case.run(100.0, |_| {});
        run.settings.as_mut().unwrap().qps = qps;
        let most = ceiling(&run, &run.results[0]).unwrap().gbit_per_s.unwrap();
        (most / 196.0).round()
    };
    let mut case = roce_bond();
    for netdev in ["bond0", "eth0"] {
        case.ports[0].netdev = Some(netdev.into());
        assert_eq!(
            [1, 2, 16].map(|qps| slaves_used(&case, qps)),
            [1.0, 2.0, 2.0]
        );
    }
    case.write("class/net/bond0", "bonding/mode", "active-backup 1");
    case.write("class/net/bond0", "bonding/active_slave", "eth1");
    assert_eq!(slaves_used(&case, 16), 1.0);

    // A slave on another card is another RDMA device.
    case.write("class/net/bond0", "bonding/mode", "802.3ad 4");
    case.write(
        "class/net/eth1",
        "device/infiniband/mlx5_1/node_type",
        "1: CA",
    );
    assert_eq!(slaves_used(&case, 16), 1.0);
}
