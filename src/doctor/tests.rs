//! Hosts that exist only as file trees.

use super::gather::Sources;
use super::*;
use crate::analysis::doctor::CheckResult;
use crate::analysis::doctor::facts::Prefix;
use crate::model::port::{Gid, Port, PortState};
use crate::model::report::{GidType, LinkLayer};
use crate::sys::sysfs::fake::{CARD, PORT, Tree};

pub const GOVERNOR: &str = "devices/system/cpu/cpufreq/policy0/scaling_governor";

pub struct Case {
    pub tree: Tree,
    pub host: Sources,
    pub ports: Vec<Port>,
}

/// An InfiniBand host with nothing to fix.
pub fn healthy() -> Case {
    let (tree, port) = Tree::mlx5();
    tree.write(
        "class",
        &[
            ("infiniband_verbs/uverbs0/ibdev", "mlx5_0"),
            ("misc/rdma_cm/dev", "10:58"),
        ],
    );
    tree.write(
        "class",
        &[
            ("infiniband_mad/abi_version", "5"),
            ("net/ib0/mode", "datagram"),
            ("net/ib0/mtu", "4092"),
        ],
    );
    tree.write("dev/infiniband", &[("uverbs0", ""), ("rdma_cm", "")]);
    tree.write(
        "devices/system/node",
        &[
            ("node0/cpu0", ""),
            ("node0/cpulist", "0"),
            ("node1/cpu1", ""),
        ],
    );
    tree.write("", &[(GOVERNOR, "performance")]);
    tree.write(PORT, &[("counters/symbol_error", "0")]);
    let host = Sources {
        name: "a".into(),
        sysfs: tree.top(),
        proc: tree.top().join("proc"),
        dev: tree.top().join("dev"),
        cgroups: Vec::new(),
        memlock_bytes: None,
        cpus: vec![0, 1],
        addresses: Vec::new(),
        routed_sources: Some(Vec::new()),
    };
    let gid = Gid {
        index: 0,
        value: "fe80::1".parse().unwrap(),
        kind: GidType::Infiniband,
        netdev: None,
    };
    Case {
        tree,
        host,
        ports: vec![Port {
            netdev: Some("ib0".into()),
            gids: vec![gid],
            ..port
        }],
    }
}

impl Case {
    pub fn report(&self, scope: &Scope) -> Report {
        doctor::examine(&self.host.gather(Ok(self.ports.clone())), scope)
    }

    #[track_caller]
    fn assert_codes(&self, expected: &[&str]) {
        let found = self.report(&Scope::default()).findings;
        assert_eq!(
            found
                .iter()
                .map(|finding| &finding.code)
                .collect::<Vec<_>>(),
            expected,
            "{found:#?}"
        );
        for code in expected {
            assert!(
                include_str!("../../docs/doctor.md").contains(&format!("`{code}`")),
                "{code} is undocumented"
            );
        }
    }

    pub fn remove(&self, path: &str) {
        let path = self.tree.top().join(path);
        std::fs::remove_file(path.path())
            .or_else(|_| std::fs::remove_dir_all(path.path()))
            .unwrap();
    }
}

#[test]
fn a_healthy_host_passes_every_check() {
    let report = healthy().report(&Scope::default());
    assert!(
        report
            .body
            .checks
            .iter()
            .all(|check| check.result == CheckResult::Pass),
        "{report:#?}"
    );
    assert!(render(&report).ends_with("13 checks, nothing to fix."));
}

#[test]
fn each_fault_gives_its_own_finding() {
    type Fault = fn(&mut Case);
    let faults: [(&str, Fault); 14] = [
        ("module_missing", |case| case.remove("class/infiniband_mad")),
        ("device_file_unusable", |case| {
            case.remove("dev/infiniband/uverbs0")
        }),
        ("memlock_low", |case| {
            case.host.memlock_bytes = Some(64 << 10)
        }),
        ("cpu_governor", |case| {
            case.tree.write("", &[(GOVERNOR, "powersave")])
        }),
        ("no_devices", |case| case.ports.clear()),
        ("port_down", |case| case.ports[0].state = PortState::Down),
        ("no_subnet_manager", |case| {
            case.ports[0].state = PortState::Initialize
        }),
        ("link_degraded", |case| case.ports[0].active_speed = 1),
        ("mtu_low", |case| case.ports[0].active_mtu_bytes = 2048),
        ("no_routable_gid", |case| {
            case.ports[0].link_layer = LinkLayer::Ethernet
        }),
        ("ipoib_mtu_low", |case| {
            case.tree.write("class/net/ib0", &[("mode", "connected")])
        }),
        ("pcie_degraded", |case| {
            case.tree.write(CARD, &[("current_link_width", "4")])
        }),
        ("numa_node_unknown", |case| {
            case.tree.write(CARD, &[("numa_node", "-1")])
        }),
        ("far_numa_node", |case| case.host.cpus = vec![1]),
    ];
    for (code, fault) in faults {
        let mut case = healthy();
        fault(&mut case);
        case.assert_codes(&[code]);
    }
}

#[test]
fn missing_files_are_unknown_rather_than_faults() {
    let mut case = healthy();
    case.host.sysfs = case.tree.top().join("absent");
    case.assert_codes(&[]);
    assert!(render(&case.report(&Scope::default())).contains("n/a   pcie"));
}

#[test]
fn root_is_free_of_memlock_only_outside_a_user_namespace() {
    let mut case = healthy();
    case.host.memlock_bytes = Some(8 << 20);
    case.tree.write(
        "proc/self",
        &[
            ("status", "CapEff:\t000001ffffffffff"),
            ("uid_map", "0 0 4294967295"),
        ],
    );
    case.assert_codes(&[]);
    case.tree.write("proc/self", &[("uid_map", "0 1000 1")]);
    case.assert_codes(&["memlock_low"]);
}

#[test]
fn a_scope_leaves_ports_out_and_must_name_real_ones() {
    let mut case = healthy();
    case.ports.push(Port {
        device: "mlx5_1".into(),
        number: 1,
        ..Port::default()
    });
    let code = |device: &str, port| {
        let report = case.report(&Scope {
            devices: vec![device.into()],
            port,
        });
        report.exit_code(!report.has_faults())
    };
    assert_eq!(
        [
            code("mlx5_0", None),
            code("mlx5_1", None),
            code("mlx5_9", None),
            code("mlx5_0", Some(2))
        ],
        [0, 4, 3, 3]
    );
}

#[test]
fn a_shared_subnet_needs_arp_settings_that_fit_its_routing() {
    let mut case = healthy();
    case.ports.push(Port {
        netdev: Some("ib1".into()),
        ..case.ports[0].clone()
    });
    let prefix = |last, bits| Prefix {
        address: [192, 0, 2, last].into(),
        bits,
    };
    case.host.addresses = vec![
        ("ib0".into(), prefix(1, 24)),
        ("ib1".into(), prefix(11, 24)),
    ];
    for (ignore, filter, reverse_path, routed, sound) in [
        ("0", "0", "0", false, false),
        ("0", "0", "0", true, false),
        ("0", "1", "0", false, false),
        ("0", "1", "0", true, true),
        ("1", "0", "2", false, true),
        ("1", "0", "1", false, false),
        ("1", "0", "1", true, true),
    ] {
        for (netdev, values) in [
            ("all", [ignore, filter, reverse_path]),
            ("ib0", ["0"; 3]),
            ("ib1", ["0"; 3]),
        ] {
            let files: Vec<_> = ["arp_ignore", "arp_filter", "rp_filter"]
                .into_iter()
                .zip(values)
                .collect();
            case.tree
                .write(&format!("proc/sys/net/ipv4/conf/{netdev}"), &files);
        }
        case.host.routed_sources = Some(if routed {
            vec![prefix(11, 32)]
        } else {
            Vec::new()
        });
        case.assert_codes(if sound { &[] } else { &["shared_subnet"] });
    }
}
