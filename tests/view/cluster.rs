//! `report` and `compare` on cluster runs.

use serde_json::{Value, json};

use crate::common::null::Null;

/// All pairs of `hosts` at 100 Gb/s, or 40 with `slow`.
fn write(null: &Null, name: &str, hosts: &[String], slow: &str) {
    let ranks: Vec<Value> = hosts.iter().map(|host| json!({"host": host})).collect();
    let pairs = (0..hosts.len()).flat_map(|from| (0..from).map(move |to| (from, to)));
    let rate = |from: usize, to: usize| {
        if hosts[from] == slow || hosts[to] == slow {
            40
        } else {
            100
        }
    };
    let flows: Vec<Value> = pairs
        .map(|(from, to)| json!({"from_rank": from, "to_rank": to, "gbit_per_s": rate(from, to)}))
        .collect();
    let report = json!({"schema": "rdmabench/1", "status": "ok", "test": "write-bw", "ranks": ranks, "flows": flows});
    std::fs::write(null.file(name), report.to_string()).unwrap();
}

fn hosts(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("n{number}")).collect()
}

#[test]
fn every_format_names_the_slow_host_and_keeps_its_name_as_text() {
    let (null, mut hosts) = (Null::new(), hosts(6));
    hosts[2] = "=<b>slow".into();
    write(&null, "run.json", &hosts, "=<b>slow");
    null.run("rdmabench report run.json")
        .ok()
        .says("[bad_host] =<b>slow (rank 2)");
    for (ending, text) in [
        ("html", "=&lt;b&gt;slow"),
        ("svg", "=&lt;b&gt;slow"),
        ("md", "=&lt;b>slow"),
        ("csv", "'=<b>slow"),
        ("xml", "<failure"),
        ("prom", "slow\"} 1"),
    ] {
        null.run(&format!("rdmabench report run.json --format {ending}"))
            .ok()
            .says(text);
    }
    null.run("rdmabench report run.json --min-gbits 10")
        .exits(4);
}

#[test]
fn a_large_run_makes_a_small_page() {
    let null = Null::new();
    write(&null, "run.json", &hosts(300), "n77");
    let page = null.run("rdmabench report run.json --format html").ok();
    assert!(
        page.says("n77 (rank 77) is bad")
            .says("groups of 2 ranks")
            .stdout
            .len()
            < 200_000
    );
}

#[test]
fn compare_follows_hosts_by_name_when_their_ranks_change() {
    let (null, mut hosts) = (Null::new(), hosts(5));
    write(&null, "old.json", &hosts, "n1");
    hosts.rotate_left(2);
    write(&null, "same.json", &hosts, "n1");
    write(&null, "new.json", &hosts, "n3");
    write(&null, "fewer.json", &hosts[1..], "n1");
    null.run("rdmabench compare old.json same.json").ok();
    null.run("rdmabench compare old.json new.json | grep 'mean of n3'")
        .says("REGRESSION");
    null.run("rdmabench compare old.json new.json").exits(4);
    null.run("rdmabench compare old.json fewer.json --fail-on-missing")
        .exits(4)
        .says("lacks 4 flows");
}

#[test]
fn the_map_has_a_cell_only_where_a_flow_ran() {
    let null = Null::new();
    write(&null, "run.json", &hosts(4), "n2");
    let sheet = null.run("rdmabench report run.json --format svg").ok();
    assert_eq!(sheet.stdout.matches("</title></rect>").count(), 6);
}
