//! A test whose flags hold lists.

use serde_json::{Value, json};

use crate::common::job::{Finished, Job, poll};
use crate::common::null::Null;

/// One value from each of the report's runs.
pub fn of_runs(run: &Finished, pointer: &str) -> Value {
    let runs = run.report["runs"].as_array().unwrap().iter();
    let values = runs.map(|run| run.pointer(pointer).cloned().unwrap_or_default());
    values.collect()
}

pub fn serve(null: &Null, flags: &str) -> Job {
    let port = null.port;
    let server = null.spawn(&format!("exec rdmabench serve -p {port} {flags}"));
    null.wait_for_listener();
    server
}

fn start_client(null: &Null, test: &str) -> Job {
    null.spawn_reporting(&format!("exec rdmabench {test} -p {} 127.0.0.1", null.port))
}

#[test]
fn every_combination_reaches_the_device_and_repeats_take_turns() {
    let line = "write-bw -s 8-16 -n 50 -q 1,2 -m 1024,4096 --repeat 2";
    // Users paste one line on both ends.
    let run = Null::new().pair(line, line).ok();
    let client = run.client;
    assert_eq!(of_runs(&client, "/settings/qps"), json!([1, 1, 2, 2]));
    assert_eq!(
        of_runs(&client, "/varied/-m"),
        json!(["1024", "4096", "1024", "4096"])
    );
    assert_eq!(
        of_runs(&client, "/results/1/spread/repeats"),
        json!([2, 2, 2, 2])
    );
    assert_eq!(client.report["runs"][0]["case"], "write-bw");
    assert_eq!(client.null_total("sends"), 2 * 2 * 50 * (1 + 1 + 2 + 2));
    let mtus: Vec<u64> = client.null_qps().iter().map(|qp| qp["mtu"]).collect();
    assert_eq!(mtus, [1024, 4096, 1024, 1024, 4096, 4096].repeat(2));

    let lines = client.stdout.lines();
    let cells: Vec<Vec<&str>> = lines
        .map(|line| line.split_whitespace().collect())
        .collect();
    let headings = cells
        .iter()
        .position(|row| row.first() == Some(&"bytes"))
        .unwrap();
    assert!(cells[headings].ends_with(&["-m", "-q"]), "{client:?}");
    let last = &cells[headings + 8];
    assert!(
        last.starts_with(&["16", "100"]) && last.ends_with(&["4096", "2"]),
        "{client:?}"
    );
    client.says("run 1 of 8");
}

#[test]
fn a_combination_that_either_end_refuses_is_listed_and_the_rest_share_one_connection() {
    let null = Null::new();
    let mut server = serve(&null, "--max-qps 2");
    let run = start_client(&null, "write-bw -n 50 -q 4,1 -t 16,65536,32")
        .wait()
        .exits(1);
    assert_eq!(
        of_runs(&run, "/error/kind"),
        json!(["refused", "usage", "refused", null, "usage", null])
    );
    run.says("write-bw -q 4 -t 16: on the server")
        .says("2 measured, 4 refused");
    assert_eq!(server.wait_for(" ok ").matches("127.0.0.1").count(), 1);
}

#[test]
fn a_matrix_that_outlasts_the_servers_cap_connects_again_in_time() {
    let null = Null::new();
    let _server = serve(&null, "--max-duration 2");
    let run = start_client(&null, "write-bw -D 0.4 -t 16,17,18,19,20,21")
        .wait()
        .ok();
    assert_eq!(of_runs(&run, "/status"), json!(["ok"].repeat(6)));
}

#[test]
fn finished_combinations_outlive_a_signal_and_a_lost_peer() {
    for (victim_is_client, code) in [(true, 130), (false, 1)] {
        let null = Null::new();
        let server = serve(&null, "");
        let test = "write-bw -D 0.3 -t 16,17,18,19,20,21,22,23,24,25 --timeout 1 --junit j.xml";
        let client = start_client(&null, test);
        poll(60, || client.stdout().contains(" 16\n").then_some(())).unwrap();
        if victim_is_client {
            client.signal("INT");
        } else {
            server.signal("KILL");
        }
        let run = client.wait().exits(code);
        assert_eq!(run.report["runs"][0]["status"], "ok");
        assert_eq!(run.report["planned_runs"], 10);
        assert_ne!(run.report["status"], "ok");
        run.says("not begun");
        let junit = std::fs::read_to_string(null.file("j.xml")).unwrap();
        assert!(junit.contains("<error"), "{junit}");
    }
}

#[test]
fn bad_lists_are_refused_before_any_traffic() {
    let null = Null::new();
    for (flags, cause) in [
        (
            "-q $(seq -s, 101) -t $(seq -s, 100)",
            "10100 combinations, and the limit is 10000",
        ),
        ("-q 1,x", "invalid value 'x'"),
        ("-q 1,", "invalid value ''"),
        ("-q 1,4,1", "lists '1' twice"),
        ("-q 1,4 --run_infinitely", "each run must end"),
        ("-q 1,4 -c UD", "UD"),
    ] {
        let run = null
            .run(&format!("rdmabench write-bw --loopback {flags}"))
            .exits(2);
        assert_eq!(run.says(cause).null_total("sends"), 0);
    }
    let perftest = null.run("exec -a ib_write_bw rdmabench --loopback -q 1,4 -n 50");
    assert!(perftest.null_total("sends") <= 50, "{perftest:?}");
}

#[test]
fn a_limit_with_sizes_judges_only_those_and_fails_if_there_are_none() {
    let null = Null::new();
    let run = |flags: &str| {
        null.start(&format!("write-bw --loopback -s 8,4k -n 100 {flags}"))
            .wait()
    };
    let split = run("--min-gbits 0@-64,1e9@1k-").exits(4);
    let verdicts = split.report["verdicts"].as_array().unwrap().iter();
    let verdicts: Value = verdicts
        .map(|one| json!([one["size_bytes"], one["passed"]]))
        .collect();
    assert_eq!(verdicts, json!([[8, true], [4096, false]]));
    for lists in ["", "-q 1,2"] {
        run(&format!("--min-gbits 0@1M {lists}"))
            .exits(4)
            .says("no result has a size from 1048576");
    }
    run("--fail-on too_short")
        .exits(4)
        .says("forbids the finding too_short");
    run("--fail-on link_flap -q 2 --min-fairness 0.001")
        .ok()
        .says("PASS fairness of");
    run("-q 1,2 --min-fairness 0.001").ok();
    run("-t 16,32 --min-fairness 0.001")
        .exits(4)
        .says("needs two or more QPs");
    run("--fail-on retransmision")
        .exits(2)
        .says("retransmissions");
}
