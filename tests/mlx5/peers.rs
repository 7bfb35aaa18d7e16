//! Stock perftest against the direct path.

use crate::common::job::Pair;
use crate::common::model::Model;
use crate::common::null::wait_for_listener;
use crate::common::perftest::{stock, with_sound_clock};
use crate::{features, sample};

/// The verb, the metric, and the flags that both ends need.
const TESTS: [(&str, &str, &str); 7] = [
    ("send", "bw", "-s 24 -n 300"),
    ("send", "bw", "-s 500 -n 300 -c UD"),
    ("write", "bw", "-s 5000 -n 300 -b"),
    ("read", "bw", "-s 5000 -n 300"),
    ("atomic", "bw", "-n 300"),
    ("send", "lat", "-n 20"),
    ("write", "lat", "-n 20"),
];

/// perftest has only initiators or only targets in a one-way stream, and both kinds in the other tests.
///
/// Streams of sends have at least an MTU. Below that, 6.29 posts receives to an SRQ that reach past its MR, and the
/// model fails them even when both ends are stock.
const TESTS_WITH_TARGETS: [(&str, &str, &str); 11] = [
    ("send", "bw", "-s 4096 -n 300 -q 3"),
    ("send", "bw", "-s 5000 -n 300 -q 2 -b"),
    ("write", "bw", "-s 5000 -n 300 -q 2 -b"),
    ("read", "bw", "-s 5000 -n 300 -q 2"),
    ("atomic", "bw", "-n 300"),
    ("send", "lat", "-n 20"),
    ("write", "lat", "-n 20"),
    ("read", "lat", "-n 20"),
    ("atomic", "lat", "-n 20"),
    ("write", "bw", "-s 64 -n 300 -q 2 --reversed"),
    ("send", "bw", "-s 4096 -n 320 -l 8"),
];

fn run_against_stock(tests: &[(&str, &str, &str)], more_flags: &str, stock_serves: bool) {
    for (verb, metric, flags) in tests {
        let flags = format!("{flags} {more_flags}");
        let run = with_sound_clock(|| {
            let model = Model::new();
            let theirs = stock(&format!("ib_{verb}_{metric} -F {flags} -p {}", model.port));
            let ours = format!(
                "rdmabench {verb}-{metric} {flags} --posting direct -p {}",
                model.port
            );
            let server = if stock_serves {
                model.spawn(&theirs)
            } else {
                model.spawn_reporting(&ours)
            };
            wait_for_listener(model.port);
            let client = match stock_serves {
                true => model.spawn_reporting(&format!("{ours} 127.0.0.1")),
                false => model.spawn(&format!("{theirs} 127.0.0.1")),
            };
            Pair { server, client }.wait()
        });
        let run = run.ok();
        let ours = if stock_serves {
            &run.client
        } else {
            &run.server
        };
        assert_eq!(features(ours)["posting"], "direct", "{run:?}");
        assert_eq!(ours.report["status"], "ok");
    }
}

#[test]
fn stock_perftest_serves_a_direct_client() {
    run_against_stock(&TESTS, "", true);
}

#[test]
fn a_direct_server_serves_stock_perftest() {
    run_against_stock(&TESTS, "", false);
}

#[test]
fn stock_perftest_is_a_peer_on_xrc_and_dc() {
    let ways = [("XRC", true), ("DC", true), ("XRC", false), ("DC", false)];
    for (index, (transport, stock_serves)) in ways.into_iter().enumerate() {
        let tests = sample(TESTS_WITH_TARGETS, 2 * index, 7);
        run_against_stock(&tests, &format!("-c {transport}"), stock_serves);
    }
}
