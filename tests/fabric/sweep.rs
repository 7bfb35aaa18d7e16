use serde_json::json;

use crate::simulator::{FAULTY, RDMABENCH, Simulator, assert_has, findings};

const PLANTED: [&str; 3] = [
    "link_speed_limited leaf1 3",
    "link_width_limited spine 2",
    "port_errors leaf2 2",
];

/// The planted faults and `more`, in the order of `findings`.
fn planted_and(more: &[&'static str]) -> Vec<&'static str> {
    let mut all = [&PLANTED, more].concat();
    all.sort();
    all
}

#[test]
fn names_every_planted_fault_and_no_sound_link() {
    let fabric = Simulator::managed(FAULTY);
    let report = fabric.json("fabric", 4);
    assert_eq!(findings(&report), PLANTED);
    let [speed, width, errors] = [0, 1, 2].map(|index| &report["findings"][index]["evidence"]);
    assert_eq!(speed["limited_by"], json!(["leaf1 port 3", "host3 port 1"]));
    assert_eq!(width["limited_by"], json!(["leaf2 port 8"]));
    assert_eq!(
        errors["counters"],
        json!({"SymbolErrorCounter": 1234, "PortXmitDiscards": 56, "PortXmitWait": 7890123})
    );
    let checked =
        ["switches", "hosts", "links", "ports_without_counters"].map(|key| &report["checked"][key]);
    assert_eq!(checked, [3, 7, 9, 0]);
    assert_eq!(report["subnet_manager"]["node"], "host1");
    assert_eq!(report["capped_links"][0][1]["node"], "host7");

    let text = fabric.text("fabric").stdout;
    assert!(
        ["host2", "host4", "host6", "host7"]
            .iter()
            .all(|sound| !text.contains(sound)),
        "{text}"
    );
    assert_eq!(
        findings(&fabric.json("fabric --in-flight 1", 4)),
        PLANTED,
        "a sweep neither clears nor adds errors"
    );
}

#[test]
fn the_suggested_commands_mend_the_fabric() {
    let fabric = Simulator::managed(FAULTY);
    let report = fabric.json("fabric", 4);
    for finding in report["findings"].as_array().unwrap() {
        let commands = finding["advice"]
            .as_str()
            .unwrap()
            .split('`')
            .filter_map(|it| it.strip_prefix("rdmabench port"));
        for command in commands {
            // ibsim applies a mask at once, and never brings a link back from a reset.
            let dry_run = if command.ends_with("reset") {
                "--dry-run"
            } else {
                ""
            };
            fabric.json(&format!("port {command} {dry_run}"), 0);
        }
    }
    fabric.json("port 3 2 clear", 0);
    assert_eq!(fabric.json("fabric", 0)["findings"], json!([]));
}

#[test]
fn works_without_a_subnet_manager_and_says_so() {
    let report = Simulator::unmanaged(FAULTY).json("fabric", 4);
    assert_eq!(
        findings(&report),
        [PLANTED[0], PLANTED[1], "no_subnet_manager host1 1"]
    );
    assert_eq!(report["checked"]["ports_with_counters"], 0);

    let report = Simulator::routed(FAULTY).json("fabric", 4);
    assert_eq!(
        findings(&report),
        planted_and(&["no_subnet_manager host1 1"])
    );
}

#[test]
fn lists_ports_that_are_not_active() {
    let mut fabric = Simulator::routed(FAULTY);
    fabric.console(r#"Unlink "leaf2"[1]"#);
    fabric.json("port 2 2 down", 0);
    fabric.json("port 3 3 disable", 0);
    let more = [
        "no_subnet_manager host1 1",
        "port_disabled leaf2 3",
        "port_down leaf2 1",
        "port_not_active leaf1 2",
    ];
    assert_eq!(findings(&fabric.json("fabric", 4)), planted_and(&more));
}

#[test]
fn retries_through_loss_and_reports_what_stays_silent() {
    let mut fabric = Simulator::managed(FAULTY);
    fabric.console(r#"Error "host2"[1] 30"#);
    let report = fabric.json("fabric --retries 100", 4);
    assert_eq!(
        [
            &report["checked"]["links"],
            &report["checked"]["ports_without_counters"]
        ],
        [9, 0]
    );

    fabric.console(r#"Error "host2"[1] 100"#);
    fabric.console(r#"Error "host4"[1] 100 1"#);
    let found = findings(&fabric.json("fabric", 4));
    assert!(found.contains(&"peer_silent leaf1 2".into()), "{found:?}");
    assert!(
        found.contains(&"counters_unreadable host4 1".into()),
        "{found:?}"
    );
}

#[test]
fn an_interval_hides_old_errors() {
    let report = Simulator::managed(FAULTY).json("fabric --interval 0.05", 4);
    assert_eq!(findings(&report), PLANTED[..2]);
    assert!(report["interval_seconds"].as_f64().unwrap() >= 0.05);
}

#[test]
fn a_sweep_that_checks_nothing_fails() {
    let mut fabric = Simulator::unmanaged(FAULTY);
    assert_has(
        &fabric.error("fabric -C mlx5_9", 3),
        "no device mlx5_9; it has ibsim0 port 1",
    );
    assert_has(
        &fabric.error("fabric -C ibsim0 -P 2", 3),
        "no port 2 on a device ibsim0",
    );
    fabric.console(r#"Unlink "leaf1"[1]"#);
    assert_has(&fabric.error("fabric", 3), "no link is up");
    assert_has(
        &fabric.error("fabric -C ibsim0 -P 1", 3),
        "nothing was checked",
    );
}

#[test]
fn a_node_description_cannot_drive_the_terminal() {
    let fabric = Simulator::unmanaged(&FAULTY.replace("host3", "host3\x1b[2J"));
    for arguments in ["fabric", "port -D 0,1 3", "port -D 0,1,3 1 reset"] {
        let ran = fabric.text(arguments);
        assert_has(&ran.stdout, r"host3\u{1b}[2J");
        assert!(!(ran.stdout + &ran.stderr).contains('\x1b'));
    }
}

#[test]
fn libibumad_is_not_linked() {
    let libraries = std::process::Command::new("ldd")
        .arg(RDMABENCH)
        .output()
        .unwrap()
        .stdout;
    let libraries = String::from_utf8(libraries).unwrap();
    assert!(
        libraries.contains("libc.so") && !libraries.contains("umad"),
        "{libraries}"
    );
}

#[test]
fn a_node_name_map_names_nodes_and_aggregation_nodes_are_not_hosts() {
    let engine = "Mellanox Technologies Aggregation Node";
    let fabric = Simulator::routed(&FAULTY.replace("host7", engine));
    let spine = fabric.json("port 1 0", 0)["port"]["node_guid"].clone();
    let spine = spine.as_str().unwrap();
    let map = format!("\u{feff}# core\r\n\r\n{spine}\t\"core #1\"  # row 3\r\n0x1 plain name\r\n");
    std::fs::write(fabric.folder.path().join("map"), map).unwrap();
    let text = fabric.text("fabric --node-name-map map").stdout;
    assert_has(&text, "between core #1 port 2 and leaf2 port 8");
    assert_has(&text, "hosts 6, aggregation nodes 1,");

    std::fs::write(fabric.folder.path().join("map"), "0x1 a\nspine 0x2\n").unwrap();
    assert_has(&fabric.error("fabric --node-name-map map", 2), "line 2 of");
    assert_has(
        &fabric.error("fabric --node-name-map absent", 2),
        "cannot read",
    );
}
