//! XRC and DC, on which a QP is an initiator and a target.

use crate::common::model::Model;
use crate::faults::assert_outlives_killed_peer;
use crate::{TRAP, assert_all_arrived, features, methods_of, run_with, sample};

const TRANSPORTS: [&str; 2] = ["XRC", "DC"];

/// Each case is a test with its flags, and the number of messages that it measures.
const CASES: [(&str, u64); 16] = [
    ("send-bw -s 5000 -n 100 -t 16 -r 20 -q 3 --verify", 300),
    ("write-bw -s 100 -n 100 -t 16 -q 2 -b --verify", 400),
    ("read-bw -s 5000 -n 40 -t 16 -q 5 --threads 2 --verify", 200),
    ("atomic-bw -n 100 -t 16 -q 2 --reversed --verify", 200),
    ("atomic-bw -n 100 -t 16 -A CMP_AND_SWAP -b --verify", 200),
    ("send-lat -s 24 -n 20 --verify", 20),
    ("write-lat -s 300 -n 20 --verify", 20),
    ("read-lat -s 24 -n 20 --verify", 20),
    ("atomic-lat -n 20 --verify", 20),
    ("write-bw -s 8 -n 20 -q 33 --threads 3 --mr_per_qp", 660),
    ("send-bw -s 8 -n 100 --use-srq -r 64 -q 5", 500),
    ("send-bw -s 8,150,3000 -n 100 -l 7 -b --verify", 200),
    (
        "send-bw -s 64 -n 100 --flow-control -r 32 -q 2 --verify",
        200,
    ),
    (
        "write-lat -s 8 -n 20 --write_with_imm --reversed --verify",
        20,
    ),
    (
        "write-bw -s 8 -n 100 --perform_warm_up --repeat 2 --verify",
        100,
    ),
    ("send-bw -s 8 -n 100 --send_with_imm -l 1 -q 2", 200),
];

/// The sample has each case once, and the methods and transports take turns.
#[test]
fn every_test_and_mode_runs_on_xrc_and_dc() {
    let mut ways = Vec::new();
    for transport in TRANSPORTS {
        ways.extend(
            methods_of(transport)
                .iter()
                .map(|method| (transport, method)),
        );
    }
    for (index, (test, messages)) in CASES.into_iter().enumerate() {
        for (transport, method) in sample(&ways, index % ways.len(), ways.len()) {
            let test = format!("{test} -c {transport}");
            let run = run_with(&Model::with(TRAP), method, &test);
            assert_all_arrived(&run, messages);
            assert_eq!(run.server.report["settings"]["transport"], *transport);
        }
    }
}

#[test]
fn a_killed_peer_fails_the_run_on_xrc_and_dc() {
    for (transport, kills_server) in [("XRC", true), ("DC", false)] {
        assert_outlives_killed_peer(&format!("-c {transport} -q 2"), kills_server);
    }
}

#[test]
fn the_direct_path_is_taken_only_if_it_passes_its_check_on_the_transport() {
    for (transport, verb) in [("XRC", "read"), ("DC", "send")] {
        let test = format!("{verb}-bw -s 64 -n 100 -c {transport} --verify");
        for (environment, method) in [("", "direct"), ("MLX5_MODEL_FAULT=corrupt-first-qp", "wr")] {
            let run = Model::with(environment).pair("send-bw", &test).ok();
            assert_eq!(features(&run.client)["posting"], method, "{run:?}");
            assert_all_arrived(&run, 100);
        }
    }
}

#[test]
fn completion_events_arrive_from_a_targets_srq() {
    for transport in TRANSPORTS {
        let test = format!("send-lat -n 20 -e -c {transport} --verify");
        assert_all_arrived(&Model::new().pair("send-bw", &test).ok(), 20);
    }
}

#[test]
fn a_cluster_runs_on_each_transport() {
    for transport in TRANSPORTS {
        let model = Model::new();
        let rank = |rank: u32| {
            model.spawn(&format!(
                "rdmabench cluster --tolerance 100 --rank {rank} --ranks 2 --coordinator 127.0.0.1:{} \
                 --pattern ring --json run.json send-bw -c {transport} -q 2 -s 64 -D 0.3 --verify --timeout 60",
                model.port
            ))
        };
        let first = rank(0).with_report(model.file("run.json"));
        rank(1).wait().ok();
        let first = first.wait().ok();
        let flows = first.report["flows"].as_array().unwrap();
        assert_eq!(flows.len(), 2, "{first:?}");
        for flow in flows {
            assert!(flow["gbit_per_s"].as_f64() > Some(0.0), "{flow:#}");
        }
    }
}

#[test]
fn what_a_transport_lacks_is_refused_with_no_server_there() {
    for (flags, reason) in [
        ("-c XRC -R", "use -z in place of -R"),
        ("-c DC -R", "use -z in place of -R"),
        ("-c DC -g", "-c UD"),
        ("-c DC --posting send", "cannot post DC requests"),
        ("-c DC --use_old_post_send", "cannot post DC requests"),
    ] {
        let model = Model::new();
        let line = format!("rdmabench send-bw {flags} -p {} 127.0.0.1", model.port);
        model.spawn(&line).wait().exits(2).says(reason);
    }
}
