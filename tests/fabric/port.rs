use serde_json::json;

use crate::simulator::{FAULTY, RDMABENCH, Simulator, assert_has, findings};

#[test]
fn lid_guid_and_route_reach_the_same_link() {
    let fabric = Simulator::managed(FAULTY);
    let names = [
        "13 1",
        "0xD 0 QUERY",
        "-D 0,1,3 1",
        "-G 0x0002c90300000131 1",
        "-G -s 11 0002:c903:0000:0131 1",
    ];
    for name in names {
        let report = fabric.json(&format!("port -C ibsim0 -P 1 -t 2000 {name}"), 4);
        assert_eq!(findings(&report), ["link_speed_limited host3 1"], "{name}");
        assert_eq!(
            [&report["peer"]["node"], &report["peer"]["port"]],
            [&json!("leaf1"), &json!(3)]
        );
        assert_eq!(
            [
                &report["link"]["active"]["speed"],
                &report["link"]["best"]["speed"]
            ],
            ["SDR", "QDR"]
        );
        assert_has(
            report["findings"][0]["advice"].as_str().unwrap(),
            "port -C ibsim0 -P 1 2 3 speed sdr,ddr,qdr",
        );
    }
    for (name, speed) in [
        ("12 1", "QDR"),
        ("3 3", "FDR10"),
        ("17 1", "EDR"),
        ("-D 0 1", "QDR"),
    ] {
        assert_eq!(
            fabric.json(&format!("port {name}"), 0)["link"]["active"]["speed"],
            speed
        );
    }
    assert_eq!(findings(&fabric.json("port 2 5", 4)), ["port_down leaf1 5"]);
}

#[test]
fn names_the_one_end_that_holds_a_link_back() {
    let fabric = Simulator::routed(FAULTY);
    fabric.json("port 13 1 speed 5", 0);
    let report = fabric.json("port 2 3 speed 3", 0);
    assert_eq!(
        report["change"]["steps"],
        json!([{"operation": "speed", "before": "SDR", "wanted": "SDR,DDR", "after": "SDR,DDR"}])
    );
    assert_eq!(report["change"]["reset_needed"], true);
    assert_eq!(
        fabric.json("port 13 1", 4)["findings"][0]["evidence"]["limited_by"],
        json!(["leaf1 port 3"])
    );
}

#[test]
fn a_wrong_name_is_explained_and_leaves_no_error_in_the_fabric() {
    let fabric = Simulator::managed(FAULTY);
    let before = findings(&fabric.json("fabric", 4));
    for (name, cause) in [
        ("99 1", "leaf1 has no forwarding entry"),
        ("2 9", "leaf1 has no port 9"),
        ("-D 0,1,5 1", "leaf1 port 5 is Down"),
        ("-D 0,1,2,1 1", "host2 is not a switch"),
        ("-G 0x0002c90300000130 1", "not the node GUID"),
    ] {
        assert_has(&fabric.error(&format!("port {name}"), 3), cause);
    }
    assert_eq!(findings(&fabric.json("fabric", 4)), before);
    assert_has(
        &fabric.error("port -G -s 12 0x0002c90300000131 1", 3),
        "no subnet manager answers at LID 12",
    );
}

#[test]
fn routes_and_guids_work_without_a_subnet_manager() {
    let fabric = Simulator::unmanaged(FAULTY);
    assert_has(
        &fabric.error("port 13 1", 3),
        "no subnet manager may be running",
    );
    let ran = fabric.text("port -G 0x0002c90300000121 1");
    assert_has(&ran.stderr, "no subnet manager answers; searching");
    assert_has(
        &ran.stdout,
        "[port_not_active] the link between host2 port 1 and leaf1 port 2",
    );

    assert_has(
        &fabric.error("port -D 0,1 2 active", 2),
        "run arm at both ends first",
    );
    for step in [
        "0,1 2 arm",
        "0,1,2 1 lid 0x30 smlid 7 lmc 1 arm",
        "0,1 2 active",
        "0,1,2 1 active",
    ] {
        fabric.json(&format!("port -D {step}"), 0);
    }
    let port = &fabric.json("port -D 0,1,2 1", 0)["port"];
    assert_eq!([&port["lid"], &port["sm_lid"], &port["lmc"]], [0x30, 7, 1]);
}

#[test]
fn refusals_and_dry_runs_change_nothing() {
    let fabric = Simulator::routed(FAULTY);
    let settings = || fabric.run("iblinkinfo", "").stdout;
    let before = settings();
    for (arguments, cause) in [
        ("2 3 speed 4 reset", "removes the SDR fallback"),
        (
            "2 3 speed qdr --force",
            "the way back is `rdmabench port -D 0,1 3 speed sdr,ddr,qdr reset`",
        ),
        ("2 3 speed 8", "speed 8 is reserved"),
        ("2 3 speed 0", "speed 0 is reserved"),
        ("2 3 speed abc", "speed does not take 'abc'"),
        ("2 3 speed sdr,edr", "it goes with espeed"),
        ("2 3 speed", "needs a value"),
        ("2 3 speed 1 speed 3", "given twice"),
        ("2 3 espeed 40", "espeed 40 is reserved"),
        ("2 3 espeed edr", "supports nothing that espeed sets"),
        ("3 4 espeed ndr", "does not support NDR"),
        (
            "3 4 espeed hdr",
            "shares no espeed with its peer host7 port 1",
        ),
        ("1 2 width 4x", "shares no width with its peer leaf2 port 8"),
        ("2 3 fdr10 1", "does not support FDR10"),
        ("2 3 mtu 4096", "supports 2048 bytes at most"),
        ("2 3 vls 6", "reserved"),
        ("2 3 lid 5", "on port 0"),
        ("2 3 mkey 5", "on port 0"),
        ("13 1 lid 0xc000", "not a port's LID"),
        ("13 1 lmc 8", "out of range"),
        ("13 1 disable", "switch ports only"),
        ("13 1 reset --force", "switch ports only"),
        ("2 0 reset", "inside the switch"),
        ("2 1 disable", "our own packets use"),
        ("3 8 reset", "our own packets use"),
        ("-D 0,1,8,1 1 off", "our own packets use"),
        ("2 3 enable disable", "cannot go in one command"),
        ("2 3 frobnicate", "not an operation"),
        ("2 3 speed 7 --wait 5", "--wait goes with reset"),
        ("-s 1 2 3", "add -G or drop -s"),
        ("0,1 3", "add -D"),
        ("0x0002c90300000131 1", "add -G"),
        ("013 1", "octal"),
        ("-D 1,2 1", "not a directed route"),
        ("2 255", "out of range"),
    ] {
        assert_has(&fabric.error(&format!("port {arguments}"), 2), cause);
    }
    for arguments in [
        "2 3 speed all reset",
        "2 2 disable",
        "2 1 disable --force",
        "3 2 clear",
    ] {
        assert_eq!(
            fabric.json(&format!("port {arguments} --dry-run"), 0)["change"]["after"],
            json!(null)
        );
    }
    assert_eq!(settings(), before);
    assert_eq!(
        fabric.json("port 3 2", 4)["port"]["counters"]["values"]["SymbolErrorCounter"],
        1234
    );
}

#[test]
fn a_set_that_is_ignored_fails() {
    let fabric = Simulator::routed(FAULTY);
    for arguments in [
        "2 2 mtu 1024",
        "3 3 fdr10 0",
        "12 1 mkeyprot 1",
        "12 1 mkeylease 9",
        "3 4 espeed none",
    ] {
        let report = fabric.json(&format!("port {arguments}"), 1);
        assert_has(
            report["error"]["message"].as_str().unwrap(),
            "changed nothing",
        );
        assert_eq!(
            report["change"]["steps"][0]["after"],
            report["change"]["steps"][0]["before"]
        );
    }
    assert_has(&fabric.text("port 2 2 on").stdout, "already as asked");
}

#[test]
fn off_and_on_act_on_the_link() {
    let fabric = Simulator::routed(FAULTY);
    assert_eq!(
        fabric.json("port 2 2 off", 0)["change"]["after"]["physical_state"],
        "disabled"
    );
    assert_eq!(
        findings(&fabric.json("port 2 2", 4)),
        ["port_disabled leaf1 2"]
    );
    assert_eq!(
        fabric.json("port 2 2 on", 0)["change"]["after"]["physical_state"],
        "polling"
    );
    assert_eq!(
        findings(&fabric.json("port 2 3 reset --wait 0.1", 4)),
        ["port_down leaf1 3"]
    );
}

#[test]
fn keys_are_hidden_unless_asked_for() {
    let fabric = Simulator::routed(FAULTY);
    assert_eq!(fabric.json("port 12 1", 0)["port"]["m_key"], json!(null));
    assert_eq!(
        fabric.json("port -K 12 1", 0)["port"]["m_key"],
        "0x0000000000000000"
    );
    for arguments in [
        "13 1 -y 0x5ec2e7",
        "12 1 mkey 0x5ec2e7",
        "12 1 mkey 0x5ec2e7 --force",
        "12 1 mkey 0x5ec2e7z",
        "13 1 -y 5ec2e7z",
    ] {
        let ran = fabric.text(&format!("port {arguments} --json report.json"));
        let everything = ran.stdout + &ran.stderr + &fabric.read("report.json");
        assert!(
            !everything.contains("5ec2e7") && !everything.contains("6210279"),
            "{everything}"
        );
    }
    let typed = fabric.folder.path().join("key");
    std::fs::write(&typed, "0x5EC2E7\r\n").unwrap();
    let mut command = fabric.command(RDMABENCH);
    command
        .args("port -K 12 1 mkey ask --dry-run --force".split(' '))
        .stdin(std::fs::File::open(typed).unwrap());
    assert_has(&fabric.finish(&mut command).stdout, "0x00000000005ec2e7");
}

#[test]
fn saturation_is_reported_and_only_clear_clears() {
    let mut fabric = Simulator::routed(FAULTY);
    fabric.console(r#"PerformanceSet "leaf2"[2] PortCounters.SymbolErrorCounter=65535"#);
    assert_has(
        &fabric.text("port 15 1").stdout,
        "SymbolErrorCounter 65535 (saturated)",
    );
    assert_eq!(
        fabric.json("port 3 2", 4)["port"]["counters"]["saturated"],
        json!(["SymbolErrorCounter"])
    );
    assert_eq!(
        fabric.json("port 3 2 clear", 0)["change"]["after"]["counters"]["values"]["PortXmitWait"],
        0
    );
    fabric.json("port 3 2", 0);
}

#[test]
fn a_second_host_port_and_a_cable_between_hosts_have_peers_too() {
    let two_ports = r#"Ca 1 "host1"
[1] "leaf"[1] # lid 11 lmc 0 "leaf" lid 1 4xQDR

Ca 2 "twin"
[1] "leaf"[2] # lid 12 lmc 0 "leaf" lid 1 4xQDR
[2] "leaf"[3] # lid 13 lmc 0 "leaf" lid 1 4xSDR

Switch 4 "leaf" # "leaf" base port 0 lid 1 lmc 0
[1] "host1"[1] # "host1" lid 11 4xQDR
[2] "twin"[1] # "twin" lid 12 4xQDR
[3] "twin"[2] # "twin" lid 13 4xSDR
"#;
    let fabric = Simulator::managed(two_ports);
    let report = fabric.json("port 12 2", 4);
    assert_eq!(
        (findings(&report), &report["peer"]["port"]),
        (vec!["link_speed_limited twin 2".into()], &json!(3))
    );
    let from_the_switch = fabric
        .finish(
            fabric
                .command(RDMABENCH)
                .env("SIM_HOST", "leaf")
                .args(["fabric"]),
        )
        .stdout;
    assert_has(&from_the_switch, "switches 1, hosts 2, links 3");
    assert_has(&from_the_switch, "twin port 2 enables only SDR");

    let back_to_back = "Ca 1 \"host1\"\n[1] \"b\"[1] # lid 1 lmc 0 \"b\" lid 2 4xDDR\n\n\
                        Ca 1 \"b\"\n[1] \"host1\"[1] # lid 2 lmc 0 \"host1\" lid 1 4xQDR\n";
    let fabric = Simulator::unmanaged(back_to_back);
    let finding = &fabric.json("port -D 0,1 1", 4)["findings"][1];
    assert_eq!(finding["evidence"]["limited_by"], json!(["host1 port 1"]));
    assert_has(finding["advice"].as_str().unwrap(), "replugging its cable");
    assert_eq!(fabric.json("fabric", 4)["checked"]["links"], 1);
}
