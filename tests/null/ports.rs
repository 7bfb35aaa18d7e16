//! `-d all`, and the ports of one host against each other. `NULL_VERBS_DEVICES` has a letter for each device: it
//! is active, down, or unanswered.

use serde_json::{Value, json};

use crate::common::job::{Finished, Job, Pair};
use crate::common::null::Null;

fn start(null: &Null, devices: &str, arguments: &str) -> Job {
    null.spawn_reporting(&format!(
        "NULL_VERBS_DEVICES={devices} rdmabench {arguments}"
    ))
}

fn alone(devices: &str, arguments: &str) -> Finished {
    start(
        &Null::new(),
        devices,
        &format!("{arguments} -n 10 --loopback"),
    )
    .wait()
}

/// Each end is its devices and its flags.
fn pair(server: (&str, &str), client: (&str, &str)) -> Pair {
    let null = Null::new();
    let end = |(devices, flags), rest| {
        start(
            &null,
            devices,
            &format!("write-bw {flags} -p {} {rest}", null.port),
        )
    };
    Pair {
        server: end(server, ""),
        client: end(client, "-n 10 127.0.0.1"),
    }
    .wait()
}

/// Rank 0's outcome, with one rank for each of `hosts`.
fn cluster(hosts: &[&str], flags: &str) -> Finished {
    let null = Null::new();
    let mut ranks = Vec::new();
    for (rank, devices) in hosts.iter().enumerate() {
        let place = format!(
            "--rank {rank} --ranks {} --coordinator 127.0.0.1:{}",
            hosts.len(),
            null.port
        );
        let arguments = format!("cluster --tolerance 100 {place} write-bw -n 10 {flags}");
        ranks.push(start(&null, devices, &arguments));
    }
    let mut finished: Vec<Finished> = ranks.into_iter().map(Job::wait).collect();
    finished.remove(0)
}

fn column(list: &Value, key: &str) -> Value {
    let items = list.as_array().unwrap().iter();
    items.map(|item| item[key].clone()).collect()
}

fn devices(end: &Value) -> Value {
    column(&end["rails"], "device")
}

#[track_caller]
fn assert_noted(run: &Finished, text: &str) {
    let notes = run.report["notes"].to_string();
    assert!(notes.contains(text), "{notes}");
}

#[test]
fn all_takes_the_ports_that_reach_the_server_and_says_why_not_the_others() {
    let run = pair(("aaaad", ""), ("aduaa", "-d all")).ok();
    let report = &run.client.report;
    assert_eq!(
        devices(&report["local"]),
        json!(["null0", "null3", "null4"])
    );
    assert_eq!(
        devices(&report["remote"]),
        json!(["null0", "null3", "null1"])
    );
    assert_eq!(report["results"][0]["messages"], 30);
    assert_noted(&run.client, "left out null1 port 1: it is down");
    assert_noted(
        &run.client,
        "left out null2 port 1: a trial write to the server's null2",
    );
    assert_noted(&run.server, "left out the client's null2 port 1");

    let run = pair(("aaa", "-d null1"), ("aa", "-d ALL")).ok();
    assert_eq!(devices(&run.client.report["local"]), json!(["null1"]));
    assert_noted(
        &run.client,
        "left out null0 port 1: each port of the server's",
    );

    let run = pair(("aa", "-d all"), ("aa", "")).ok();
    assert_noted(&run.server, "the client has no -d all");
}

#[test]
fn all_fails_if_nothing_answers_or_a_named_port_would_go_unused() {
    let run = pair(("aa", ""), ("uu", "-d all"));
    run.client
        .exits(3)
        .says("found no port that reaches the server");
    run.server.exits(3);
    let run = pair(("aa", "-d null0,null1"), ("au", "-d all"));
    run.client.exits(3).says("was told to use null1 port 1");
    alone("dd", "write-bw -d all")
        .exits(3)
        .says("no port is active");
}

#[test]
fn loopback_takes_a_device_for_each_end() {
    let run = alone("aaa", "write-bw -d null2 --server-dev null1:1").ok();
    let ends = [&run.report["local"], &run.report["remote"]];
    assert_eq!(ends.map(|end| &end["device"]), ["null2", "null1"]);
    let mut destinations: Vec<_> = run
        .null_qps()
        .iter()
        .map(|qp| (qp["sends"], qp["dlid"]))
        .collect();
    destinations.sort();
    assert_eq!(destinations, [(0, 21), (10, 11)]);

    alone("ad", "write-bw --server-dev null1")
        .exits(3)
        .says("no port is active");
    alone("a", "write-bw --server-dev absent")
        .exits(3)
        .says("absent");
}

#[test]
fn device_flags_that_contradict_each_other_are_refused() {
    for (arguments, cause) in [
        ("write-bw -d all,null0", "all stands alone"),
        ("write-bw -d all -O", "finds the ports by itself"),
        ("write-bw -d null0:1 -i 1", "names the port already"),
        ("write-lat -d all", "name one device"),
        (
            "cluster --hosts a,b write-bw",
            "--hosts is refused with --loopback",
        ),
        (
            "cluster write-bw --server-dev null0",
            "is refused in a cluster run",
        ),
    ] {
        alone("aa", arguments).exits(2).says(cause);
    }
    let server = Null::new().run("rdmabench write-bw --server-dev null0");
    server.exits(2).says("a server that this command starts");
}

#[test]
fn a_cluster_of_one_hosts_ports_runs_every_pair_and_blames_the_bad_port() {
    let run = alone(
        "aadaa",
        "cluster --tolerance 100 write-lat --write_with_imm",
    )
    .ok();
    let names = json!(["null0", "null1", "null3", "null4"]);
    assert_eq!(column(&run.report["ranks"], "host"), names);
    assert_eq!(devices(&run.report["ranks"][2]), json!(["null3"]));
    assert_eq!(run.report["summary"]["verdicts"], json!({"ok": 6}));
    assert_eq!(
        run.report["notes"][0],
        "-d all left out null2 port 1: it is down"
    );

    let run = alone("aaua", "cluster --tolerance 100 --both-ways write-bw").exits(4);
    assert_eq!(column(&run.report["findings"], "code"), json!(["bad_host"]));
    assert_eq!(run.report["findings"][0]["evidence"]["host"], "null2");

    alone("ad", "cluster write-bw")
        .exits(3)
        .says("needs two or more ports");
}

#[test]
fn a_cluster_says_which_active_ports_it_did_not_test() {
    let run = cluster(&["aad", "aad"], "").ok();
    assert_noted(&run, "also has null1 port 1. Give the test -d all");
    for run in [
        cluster(&["aa", "aa"], "-d null0,null1"),
        cluster(&["ad", "ad"], ""),
    ] {
        assert!(!run.ok().stdout.contains("not every active port"));
    }
}

#[test]
fn a_cluster_with_all_has_a_rail_for_each_common_port_and_blames_one_that_is_down() {
    let run = cluster(&["aaa", "dad", "aad", "aa"], "-d all").exits(4);
    assert_noted(&run, "left out null2 port 1: 1 of 4 ranks can use it");
    assert_eq!(devices(&run.report["ranks"][0]), json!(["null0", "null1"]));
    assert_eq!(devices(&run.report["ranks"][1]), json!([null, "null1"]));
    assert_eq!(column(&run.report["findings"], "code"), json!(["bad_rail"]));
    assert_eq!(run.report["findings"][0]["evidence"]["rank"], 1);
}
