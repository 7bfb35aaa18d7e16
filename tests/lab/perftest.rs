//! rdmabench under perftest's names against stock perftest, on real verbs.

use crate::common::job::{Finished, Job, Pair};
use crate::common::lab::{B0, Lab};
use crate::common::perftest::{stock, with_sound_clock};

const PORT: u16 = 18515;

fn ours(line: &str) -> String {
    let (name, flags) = line.split_once(' ').unwrap();
    format!("exec -a {name} rdmabench {flags}")
}

fn start_as_client(lab: &Lab, stock_line: &str, our_line: &str) -> Pair<Job> {
    let server = lab.spawn("b", &stock(&format!("{stock_line} -F")));
    lab.wait_for_listener("b", PORT);
    Pair {
        server,
        client: lab.spawn_reporting("a", &ours(&format!("{our_line} {B0}"))),
    }
}

fn start_as_server(lab: &Lab, our_line: &str, stock_line: &str) -> Pair<Job> {
    let mut server = lab.spawn_reporting("b", &ours(our_line));
    server.wait_for("Waiting for client");
    Pair {
        server,
        client: lab.spawn("a", &stock(&format!("{stock_line} -F {B0}"))),
    }
}

/// Runs `line` with this end as the client, then as the server. Returns the ends: ours first, then stock's.
pub fn in_both_roles(lab: &Lab, line: &str) -> [[Finished; 2]; 2] {
    let first = with_sound_clock(|| start_as_client(lab, line, line).wait()).ok();
    let second = with_sound_clock(|| start_as_server(lab, line, line).wait()).ok();
    [[first.client, first.server], [second.server, second.client]]
}

/// Each role must count and lay out its table as stock perftest does in that role.
fn assert_like_stock(lab: &Lab, line: &str, counts: &[[u64; 2]]) {
    let [[our_client, stock_server], [our_server, stock_client]] = in_both_roles(lab, line);
    assert_eq!(stock_client.perftest_counts(), counts, "{stock_client:?}");
    for (ours, stock, peer) in [
        (our_client, stock_client, B0),
        (our_server, stock_server, "192.0.2.1"),
    ] {
        assert_eq!(
            ours.perftest_counts(),
            stock.perftest_counts(),
            "{ours:?}{stock:?}"
        );
        assert_eq!(ours.report["remote"]["gid"], format!("::ffff:{peer}"));
        // Depths on UC and UD are deeper, and a slow link's figures change the row's form.
        if !line.contains("-c U") && !line.contains("--reversed") {
            assert_eq!(
                ours.perftest_layout(),
                stock.perftest_layout(),
                "{ours:?}{stock:?}"
            );
        }
    }
}

fn all_eight(exchange: &str) {
    let lab = Lab::take();
    for verb in ["send", "write", "read", "atomic"] {
        for metric in ["bw", "lat"] {
            let (flag, size) = if verb == "atomic" {
                ("", 8)
            } else {
                ("-s 1024", 1024)
            };
            assert_like_stock(
                &lab,
                &format!("ib_{verb}_{metric} -d rxe0 -n 20 {flag} {exchange}"),
                &[[size, 20]],
            );
        }
    }
}

#[test]
fn the_eight_tests_over_tcp() {
    all_eight("");
}

#[test]
fn the_eight_tests_over_rdma_cm() {
    all_eight("-R");
}

#[test]
fn queue_pairs_directions_and_control_over_rdma_cm() {
    let lab = Lab::take();
    assert_like_stock(
        &lab,
        "ib_send_bw -d rxe0 -s 64 -n 20 -q 4 -b -R",
        &[[64, 80]],
    );
    assert_like_stock(
        &lab,
        "ib_read_bw -d rxe0 -s 64 -n 20 -q 4 -b -z",
        &[[64, 80]],
    );
    assert_like_stock(
        &lab,
        "ib_read_bw -d rxe0 -s 64 -n 20 --reversed",
        &[[64, 20]],
    );
    assert_like_stock(&lab, "ib_write_lat -d rxe0 -n 300 --reversed", &[[2, 300]]);
}

#[test]
fn unreliable_transports_and_sweeps() {
    let lab = Lab::take();
    let sweep: Vec<_> = (1..=8).map(|power| [1 << power, 10]).collect();
    assert_like_stock(&lab, "ib_send_bw -d rxe0 -c UD -m 256 -a -n 10", &sweep);
    assert_like_stock(&lab, "ib_send_lat -d rxe0 -c UD -n 20 -R", &[[2, 20]]);
    assert_like_stock(&lab, "ib_send_bw -d rxe0 -c UC -s 64 -n 20", &[[64, 20]]);
    assert_like_stock(&lab, "ib_write_lat -d rxe0 -c UC -n 20", &[[2, 20]]);
}

#[test]
fn a_receiving_server_without_a_limit_takes_what_its_client_sends() {
    let lab = Lab::take();
    for (line, count) in [
        ("ib_send_bw -d rxe0 -s 64", 1500),
        ("ib_send_lat -d rxe0 -s 64", 30),
    ] {
        let run = start_as_server(&lab, line, &format!("{line} -n {count}"))
            .wait()
            .ok();
        assert_eq!(run.server.perftest_counts(), [[64, count]], "{run:?}");
    }
}

#[test]
fn timed_runs_end_together() {
    let lab = Lab::take();
    for line in [
        "ib_send_bw -d rxe0 -s 1024 -D 2 -R",
        "ib_write_lat -d rxe0 -D 2",
    ] {
        for [ours, stock] in in_both_roles(&lab, line) {
            assert!(
                [&ours, &stock]
                    .iter()
                    .all(|end| end.perftest_counts()[0][1] > 0),
                "{ours:?}{stock:?}"
            );
        }
    }
}

#[test]
fn a_passive_server_outlasts_its_timeout_while_packets_come_and_not_once_they_stop() {
    let lab = Lab::take();
    // From 6.28 on the client's -D is known here, but the wait is the same.
    let run = with_sound_clock(|| {
        start_as_server(
            &lab,
            "ib_read_bw -s 1024 --timeout 3",
            "ib_read_bw -d rxe0 -s 1024 -D 6",
        )
        .wait()
    })
    .ok();
    assert_eq!(run.server.perftest_counts(), run.client.perftest_counts());

    let mut run = start_as_server(
        &lab,
        "ib_read_bw -s 1024 --timeout 3",
        "ib_read_bw -d rxe0 -s 1024 -D 100",
    );
    run.server.wait_for("#bytes");
    run.client.signal("STOP");
    run.server
        .wait_within(30)
        .exits(1)
        .says("has been silent")
        .says("the same test on both");
}
