//! Taking tests in turn, and logging them.

use serde_json::json;

use super::mock::{CLIENT, Mock, literal};
use super::{Serve, assert_has};
use crate::common::job::Job;
use crate::common::{BINARY, script};

#[test]
fn one_server_takes_every_test_and_logs_a_line_for_each() {
    let serve = Serve::start("");
    // The null device moves no data, so write-lat needs its immediate.
    let tests = [
        "send-bw",
        "write-bw",
        "read-bw",
        "atomic-bw",
        "send-lat",
        "write-lat",
        "read-lat",
        "atomic-lat",
    ];
    for (test, count) in tests.into_iter().zip(1..) {
        let flags = if test == "write-lat" {
            "--write_with_imm"
        } else {
            ""
        };
        let report = serve.client(&format!("{test} -n 200 {flags}")).ok().report;
        let (size, host) = (
            &report["results"][0]["size_bytes"],
            report["local"]["host"].as_str().unwrap(),
        );
        let figure = if test.ends_with("bw") {
            "gbit_per_s"
        } else {
            "p50_us"
        };
        let line = serve.log(count).pop().unwrap();
        let (time, rest) = line.split_once(' ').unwrap();
        humantime::parse_rfc3339(time).unwrap();
        let start = format!(
            "127.0.0.1 {test} ok host={host} device=null0 sizes=1 bytes={size} messages=200 {figure}="
        );
        assert!(
            rest.strip_prefix(&start)
                .is_some_and(|figure| figure.parse::<f64>().is_ok()),
            "{line}"
        );
    }
    serve.job.signal("TERM");
    assert_eq!(
        serve.job.wait().exits(143).stdout.lines().count(),
        tests.len()
    );
}

/// A client that has asked for its turn, and been told that `ahead` others come first.
#[track_caller]
fn waiting(serve: &Serve, ahead: u32) -> Mock {
    let mut mock = serve.mock().with("offer", |_| ());
    assert_eq!(mock.receive(), json!({"queued": ahead}));
    mock
}

#[test]
fn clients_take_turns_in_order_of_arrival_and_one_too_many_is_refused() {
    let serve = Serve::start("--max-waiting 3 --timeout 120");
    let first = serve.mock().until("test");
    let (mut second, leaver) = (waiting(&serve, 1), waiting(&serve, 2));
    let mut last = serve.start_client("write-bw -n 100");
    last.wait_for("waiting in its queue");
    serve
        .client("write-bw")
        .exits(1)
        .says("lets only 3 clients wait (--max-waiting)");

    drop(leaver);
    first.finish();
    second.expect("offer");
    // Long enough for a server that ran both at once to have told this one to start.
    std::thread::sleep(std::time::Duration::from_millis(300));
    assert!(last.is_running() && last.stdout().is_empty(), "{last:?}");
    second.send(&literal(CLIENT, "bye"));
    drop(second);
    last.wait().ok();
    assert_has(&serve.log(5)[4], "write-bw ok");
}

#[test]
fn parallel_runs_several_at_once_and_queues_the_rest() {
    let serve = Serve::start("--parallel 2 --timeout 120");
    let first = serve.mock().until("done");
    assert!(!serve.client("send-bw -n 100").ok().stderr.contains("queue"));
    serve.log(1);
    let second = serve.mock().until("done");
    let mut third = waiting(&serve, 2);
    second.finish();
    third.expect("offer");
    first.finish();
}

#[test]
fn a_killed_or_silent_client_gives_up_its_turn() {
    let mut serve = Serve::start("--timeout 2");
    let mut killed = serve.start_client("write-bw --run_infinitely --interval 0.05 --json-lines -");
    killed.wait_for("messages");
    killed.signal("KILL");
    assert_has(&serve.log(1)[0], "write-bw failed");
    serve.job.wait_for("its process was killed");

    let silent = serve.mock().until("test");
    serve.client("write-bw -n 100").ok();
    assert_has(&silent.failure(), "has been silent for 2 s");
}

#[test]
fn a_signal_tells_the_running_and_the_waiting_client() {
    let serve = Serve::start("");
    let mut running =
        serve.start_client("write-bw --run_infinitely --interval 0.05 --json-lines -");
    running.wait_for("messages");
    let mut queued = serve.start_client("read-lat");
    queued.wait_for("waiting in its queue");
    serve.job.signal("TERM");
    for client in [running, queued].map(Job::wait) {
        client
            .exits(1)
            .says("the server at 127.0.0.1 was ended by SIGTERM");
    }
    serve.job.wait().exits(143).says("write-bw interrupted");
}

#[test]
fn a_client_cannot_hold_the_server_in_a_pause_of_its_own_making() {
    let serve = Serve::start("--max-duration 1");
    for pause in [
        "send-lat --latency_gap 3600000000",
        "write-bw --reversed --rate_limit 0.001 --rate_units p",
    ] {
        serve
            .start_client(pause)
            .wait_within(30)
            .exits(1)
            .says("the 1 s that this server allows (--max-duration)");
    }
    serve.log(2);
}

#[test]
fn a_short_soak_leaks_nothing() {
    let mut soak = std::process::Command::new(script("soak"));
    Job::local("soak null", soak.args(["null", BINARY, "--runs", "70"]))
        .wait()
        .ok()
        .says(r#""leaks": []"#);
}
