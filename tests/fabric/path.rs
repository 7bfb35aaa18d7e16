use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::simulator::{FAULTY, Process, RDMABENCH, Simulator, assert_has, findings, wait_until};

fn hops(direction: &Value) -> Vec<String> {
    let end = |port: &Value| format!("{}/{}", port["node"].as_str().unwrap(), port["port"]);
    let hop = |hop: &Value| {
        let mark = if hop["bottleneck"] == true {
            " slow"
        } else {
            ""
        };
        format!(
            "{} {} {}{mark}",
            end(&hop["from"]),
            end(&hop["to"]),
            hop["rate"]["gbit_per_s"]
        )
    };
    direction["hops"]
        .as_array()
        .unwrap()
        .iter()
        .map(hop)
        .collect()
}

#[test]
fn walks_both_ways_and_marks_the_bottleneck() {
    let fabric = Simulator::managed(FAULTY);
    for ends in [
        "12 15",
        "-G 0x0002c90300000121 0x0002c90300000151",
        "-D 0,1,2 0,1,8,2,2",
    ] {
        let report = fabric.json(&format!("path {ends}"), 4);
        let forward = [
            "host2/1 leaf1/2 32.0",
            "leaf1/8 spine/1 32.0",
            "spine/2 leaf2/8 8.0 slow",
            "leaf2/2 host5/1 32.0",
        ];
        let reverse = [
            "host5/1 leaf2/2 32.0",
            "leaf2/8 spine/2 8.0 slow",
            "spine/1 leaf1/8 32.0",
            "leaf1/2 host2/1 32.0",
        ];
        assert_eq!(
            [hops(&report["forward"]), hops(&report["reverse"])],
            [forward, reverse]
        );
        assert_eq!(
            [
                &report["forward"]["gbit_per_s"],
                &report["forward"]["mtu_bytes"]
            ],
            [&json!(8.0), &json!(2048)]
        );
        assert_eq!(
            findings(&report),
            [
                "link_width_limited spine 2",
                "path_bottleneck spine 2",
                "port_errors leaf2 2"
            ]
        );
    }
    let text = fabric.text("path 12 15").stdout;
    assert_has(
        text.lines()
            .find(|line| line.contains("<- bottleneck"))
            .unwrap(),
        "leaf2 port 8  1x QDR (8 Gb/s)",
    );
}

#[test]
fn sound_paths_pass() {
    let fabric = Simulator::managed(FAULTY);
    assert_eq!(
        hops(&fabric.json("path 16 17", 0)["forward"]),
        ["host6/1 leaf2/3 40.0 slow", "leaf2/4 host7/1 100.0"]
    );
    assert_eq!(
        hops(&fabric.json("path 1 11", 0)["reverse"]),
        ["host1/1 leaf1/1 32.0", "leaf1/8 spine/1 32.0"]
    );
    assert_eq!(fabric.json("path 12 12", 0)["forward"]["hops"], json!([]));
}

#[test]
fn two_samples_show_only_what_rose() {
    let mut fabric = Simulator::managed(FAULTY);
    assert_eq!(
        fabric.json("path 14 15 --interval 0.05", 0)["findings"],
        json!([])
    );

    let mut command = fabric.command(RDMABENCH);
    command
        .args("path 14 15 --interval 1 --json rise.json".split(' '))
        .stdout(Stdio::null());
    let mut sampler = Process(command.spawn().unwrap());
    let mut total = 0;
    wait_until("the second sample is taken", || {
        total += 10;
        fabric.console(&format!(
            r#"PerformanceSet "leaf2"[1] PortCounters.PortRcvErrors={total}"#
        ));
        sampler.0.try_wait().unwrap().is_some()
    });
    let report: Value = serde_json::from_str(&fabric.read("rise.json")).unwrap();
    assert_eq!(findings(&report), ["port_errors_rose leaf2 1"]);
    assert!(
        (1..=total).contains(
            &report["findings"][0]["evidence"]["counters"]["PortRcvErrors"]
                .as_u64()
                .unwrap()
        )
    );

    fabric.console(r#"PerformanceSet "leaf2"[2] PortCounters.SymbolErrorCounter=65535"#);
    assert_eq!(
        findings(&fabric.json("path 14 15 --interval 0.05", 0)),
        ["counter_saturated leaf2 2"]
    );
    assert_has(&fabric.error("path 14 15 --interval NaN", 2), "not a time");
}

#[test]
fn a_broken_path_shows_where_it_breaks() {
    let mut fabric = Simulator::routed(FAULTY);
    fabric.console(r#"Unlink "leaf2"[1]"#);
    let report = fabric.json("path 12 14", 3);
    assert_has(
        report["error"]["message"].as_str().unwrap(),
        "leaf2 port 1 has no link",
    );
    assert_eq!(
        (
            hops(&report["forward"]).len(),
            &report["forward"]["complete"]
        ),
        (3, &json!(false))
    );
}

#[test]
fn a_signal_ends_the_wait_and_the_report_is_written() {
    let fabric = Simulator::routed(FAULTY);
    let mut command = fabric.command(RDMABENCH);
    command
        .args("path 11 12 --interval 600 --json stopped.json".split(' '))
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    let mut sampler = Process(command.spawn().unwrap());
    let status = format!("/proc/{}/status", sampler.0.id());
    wait_until("SIGTERM is caught", || {
        let status = std::fs::read_to_string(&status).unwrap();
        let caught = status
            .lines()
            .find_map(|line| line.strip_prefix("SigCgt:\t"))
            .unwrap();
        u64::from_str_radix(caught, 16).unwrap() & 1 << (libc::SIGTERM - 1) != 0
    });
    kill_process(Pid::from_child(&sampler.0), Signal::TERM).unwrap();
    wait_until("it ends", || sampler.0.try_wait().unwrap().is_some());
    assert_eq!(sampler.0.wait().unwrap().code(), Some(143));
    assert_has(&fabric.read("stopped.json"), r#""status": "interrupted""#);
}
