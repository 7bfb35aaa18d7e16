//! Mistakes and faults that users meet: each ends promptly, with its cause and the right exit code.

use crate::common::job::{Finished, Job, Pair};
use crate::common::lab::{AS_NOBODY, B0, Lab};

/// A client's flags for a run that would go on for an hour, and a shell condition that holds once it has a result.
pub const ENDLESS: &str = "-s 1024 -D 3600 --interval 0.5 --json-lines intervals";
pub const MEASURING: &str =
    r#"[[ -s intervals && $(<intervals) =~ \"messages\":[1-9].*\"messages\": ]]"#;

const DROP_ROCE: &str = "tc qdisc add dev eth0 clsact && tc filter add dev eth0 ingress protocol ip \
                         u32 match ip protocol 17 0xff match ip dport 4791 0xffff action drop";

/// A stream that would go on for an hour, once it is under way.
fn long_stream(lab: &Lab, test: &str) -> Pair<Job> {
    let pair = lab.start_pair(
        &format!("{test} --timeout 3"),
        &format!("{test} --timeout 3 {ENDLESS} {B0}"),
    );
    lab.wait_until("a", MEASURING);
    pair
}

#[track_caller]
fn expect_partial_result(end: &Finished) {
    let result = &end.report["results"][0];
    assert!(
        result["partial"] == true && result["messages"].as_u64() > Some(0),
        "{end:?}"
    );
    assert!(
        end.stdout
            .lines()
            .any(|row| row.split_whitespace().next() == Some("1024")),
        "no row: {end:?}"
    );
}

fn server_that_listens(lab: &Lab, arguments: &str) -> Job {
    let server = lab.start("b", arguments);
    lab.wait_for_listener("b", 18515);
    server
}

#[test]
fn the_survivor_of_a_kill_gives_the_cause_and_the_results_so_far() {
    let lab = Lab::take();
    let Pair { server, client } = long_stream(&lab, "send-bw");
    client.signal("KILL");
    let server = server.wait_within(10).exits(1);
    server.says("the client at 192.0.2.1").says("killed");
    expect_partial_result(&server);
}

#[test]
fn both_ends_say_that_rdma_packets_stopped_arriving() {
    let lab = Lab::take();
    let pair = long_stream(&lab, "write-bw");
    lab.sh("b", DROP_ROCE);
    for end in [pair.client, pair.server] {
        let end = end.wait_within(15).exits(1);
        end.says("RDMA packets are not arriving")
            .says("::ffff:192.0.2.1")
            .says("::ffff:192.0.2.2");
        end.says("MTU 4096")
            .says("packets sent")
            .says("UDP port 4791");
        expect_partial_result(&end);
    }
}

#[test]
fn both_ends_say_that_all_packets_stopped_arriving() {
    let lab = Lab::take();
    let pair = long_stream(&lab, "send-bw");
    lab.sh("a", "tc qdisc add dev eth0 root netem loss 100%");
    for end in [pair.client, pair.server] {
        let end = end.wait_within(15).exits(1);
        end.says("RDMA packets are not arriving")
            .says("::ffff:192.0.2.1")
            .says("::ffff:192.0.2.2");
        end.says("MTU 4096").says("packets sent");
    }
}

#[test]
fn a_firewall_that_drops_roce_from_the_start_is_named() {
    let lab = Lab::take();
    lab.sh("b", DROP_ROCE);
    let Pair { server, client } = lab.pair(
        "write-lat --timeout 3",
        &format!("write-lat --timeout 3 {B0}"),
    );
    for end in [server, client] {
        end.exits(1)
            .says("RDMA packets are not arriving")
            .says("UDP port 4791");
    }
}

#[test]
fn a_message_that_takes_longer_than_the_timeout_on_a_slow_link_is_no_fault() {
    for exchange in ["", "-R"] {
        let lab = Lab::take();
        lab.sh("a", "tc qdisc add dev eth0 root netem rate 4mbit");
        let flags = format!("write-bw {exchange} --timeout 3");
        let server = server_that_listens(&lab, &flags);
        let client = lab.start("a", &format!("{flags} -s 2M -n 1 -u 20 {B0}"));
        let run = Pair { server, client }.wait().ok();
        assert!(
            run.client.report["results"][0]["seconds"].as_f64() > Some(4.0),
            "{run:?}"
        );
    }
}

#[test]
fn stray_callers_are_dropped_and_the_real_client_is_served() {
    let lab = Lab::take();
    let mut server = server_that_listens(&lab, "send-bw --timeout 60");
    let mut silent = lab.spawn(
        "a",
        &format!("exec 3<>/dev/tcp/{B0}/18515 && echo connected && sleep 100"),
    );
    silent.wait_for("connected");
    lab.sh(
        "a",
        &format!("printf 'GET / HTTP/1.1\\r\\nHost: b\\r\\n\\r\\n' >/dev/tcp/{B0}/18515"),
    );
    server.wait_for("dropped a caller from 192.0.2.1");
    let run = Pair {
        server,
        client: lab.start("a", &format!("send-bw -s 64 -n 100 {B0}")),
    }
    .wait()
    .ok();
    assert_eq!(run.client.report["results"][0]["delivered_messages"], 100);
}

#[test]
fn a_client_that_starts_first_waits_for_its_server() {
    let lab = Lab::take();
    for exchange in ["", "-R"] {
        let mut client = lab.start(
            "a",
            &format!("send-bw {exchange} --timeout 60 -s 64 -n 100 {B0}"),
        );
        // Long enough to have been turned away many times.
        lab.sh("b", "sleep 2");
        assert!(client.is_running(), "{client:?}");
        Pair {
            server: lab.start("b", &format!("send-bw {exchange}")),
            client,
        }
        .wait()
        .ok();
    }
}

#[test]
fn rdma_cm_on_one_end_only_is_named() {
    for (on_server, on_client) in [("-R", ""), ("", "-R")] {
        let lab = Lab::take();
        let _server = server_that_listens(&lab, &format!("send-bw {on_server}"));
        let client = lab
            .start("a", &format!("send-bw {on_client} --timeout 6 {B0}"))
            .wait_within(15)
            .exits(1);
        client.says("192.0.2.2:18515").says("-R");
    }
}

#[test]
fn the_clients_test_wins_over_other_flags_on_the_server() {
    let lab = Lab::take();
    let run = lab
        .pair(
            "write-bw -b -q 4 -s 64",
            &format!("write-bw -q 2 -s 4096 -n 50 {B0}"),
        )
        .ok();
    for end in [&run.server, &run.client] {
        let result = &end.report["results"][0];
        assert_eq!(
            [&result["size_bytes"], &result["messages"]],
            [4096, 100],
            "{end:?}"
        );
    }
    run.server
        .says("wins")
        .says("`-b`")
        .says("`-q 4`")
        .says("`-s 64`");
}

#[test]
fn a_low_locked_memory_limit_on_either_end_is_explained_on_both() {
    let lab = Lab::take();
    let limited = format!("ulimit -l 64; exec {AS_NOBODY} rdmabench");
    for (server, client) in [(&*limited, "rdmabench"), ("rdmabench", &*limited)] {
        let server = lab.spawn_reporting("b", &format!("{server} write-bw"));
        let client = lab.spawn_reporting("a", &format!("{client} write-bw -s 1M {B0}"));
        let Pair { server, client } = Pair { server, client }.wait();
        for end in [server, client] {
            end.exits(1)
                .says("1 MiB")
                .says("64 KiB")
                .says("ulimit -l unlimited");
        }
    }
}

#[test]
fn an_inline_size_past_the_devices_limit_names_it() {
    let lab = Lab::take();
    lab.start("a", &format!("write-bw -I 4096 {B0}"))
        .wait()
        .exits(2)
        .says("-I 4096")
        .says("rxe0")
        .says("512");
}

#[test]
fn a_port_that_is_taken_is_named() {
    for exchange in ["", "-R"] {
        let lab = Lab::take();
        let _first = server_that_listens(&lab, &format!("send-bw {exchange}"));
        lab.start("b", &format!("send-bw {exchange}"))
            .wait_within(10)
            .exits(1)
            .says("0.0.0.0:18515")
            .says("in use");
    }
}

#[test]
fn many_qps_on_huge_pages_work_or_say_how_many_pages_are_missing() {
    let lab = Lab::take();
    let run = |pages: u32| {
        for host in ["a", "b"] {
            lab.sh(host, &format!("echo {pages} >/proc/sys/vm/nr_hugepages"));
        }
        lab.pair(
            "write-bw --use_hugepages",
            &format!("write-bw --use_hugepages --mr_per_qp -q 64 -s 4096 -n 5 {B0}"),
        )
    };
    run(0)
        .client
        .exits(1)
        .says("too few huge pages")
        .says("vm.nr_hugepages");
    let client = run(128).ok().client;
    assert_eq!(client.report["results"][0]["messages"], 320);
    assert_eq!(client.report["remote"]["features"]["memory"], "huge_pages");
}

#[test]
fn a_feature_that_the_device_lacks_is_left_out_and_reported() {
    let lab = Lab::take();
    let client = lab
        .start("a", "write-bw --loopback -s 64 -n 100")
        .wait()
        .ok();
    assert_eq!(
        client.says("no thread domain").report["local"]["features"]["thread_domain"],
        false
    );
}

#[test]
fn the_order_of_flags_does_not_matter() {
    let lab = Lab::take();
    let mut words = [
        "-R", "-T 96", "-d rxe0", "-l 4", "-Q 2", "-t 16", "-s 256", "-n 64", B0,
    ];
    let mut settings = || {
        words.reverse();
        lab.pair("send-bw -R", &format!("send-bw {}", words.join(" ")))
            .ok()
            .client
            .report["settings"]
            .take()
    };
    let first = settings();
    assert_eq!(first["tx_depth"], 16);
    assert_eq!(first, settings());
}

#[test]
fn a_signal_keeps_the_results_so_far_on_both_ends() {
    for (signal, code) in [("INT", 130), ("TERM", 143)] {
        let lab = Lab::take();
        let Pair { server, client } = long_stream(&lab, "send-bw");
        client.signal(signal);
        let client = client.wait_within(10).exits(code);
        assert_eq!(client.report["status"], "interrupted");
        expect_partial_result(&client);
        expect_partial_result(server.wait_within(10).exits(1).says("the client"));
    }
}
