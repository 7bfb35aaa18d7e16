//! The tests over Soft-iWARP, and the rules of iWARP and rdma_cm that it does not enforce.

use crate::common::job::Pair;
use crate::common::lab::{B0, B1, Lab};
use crate::perftest::in_both_roles;

fn iwarp_lab() -> Lab {
    let lab = Lab::take();
    lab.use_iwarp(&["0", "1"]);
    lab
}

/// Runs a test with `--verify`, and expects so many messages to have been checked.
#[track_caller]
fn verified(lab: &Lab, server: &str, client: &str, messages: u64) -> Pair {
    let run = lab.pair(server, &format!("{client} --verify")).ok();
    let report = &run.client.report;
    assert_eq!(report["local"]["rails"][0]["iwarp"], true, "{run:?}");
    assert_eq!(report["settings"]["exchange"], "rdma_cm", "{run:?}");
    assert_eq!(
        report["results"][0]["verified_messages"], messages,
        "{run:?}"
    );
    run
}

#[test]
fn every_test_is_verified_with_and_without_rdma_cm_being_named() {
    const NOTE: &str = "iWARP connects only through rdma_cm";
    let lab = iwarp_lab();
    // A stream is longer than its receive queue, a latency test has one unmeasured message,
    // and a ping-pong is checked at both ends.
    for (test, flags, messages) in [
        ("send-bw", "-n 300 -r 8", 300),
        ("write-bw", "-n 300 -t 8 -r 8", 300),
        ("read-bw", "-n 300", 300),
        ("send-lat", "-n 30 -r 2", 62),
        ("write-lat", "-n 30", 62),
        ("read-lat", "-n 30", 31),
    ] {
        let client = format!("{test} -s 1000 {flags} {B0}");
        let plain = verified(&lab, test, &client, messages);
        plain.client.says(NOTE);
        let named = verified(
            &lab,
            &format!("{test} -R"),
            &format!("{client} -R"),
            messages,
        );
        assert!(!named.client.stderr.contains(NOTE), "{named:?}");
    }
}

#[test]
fn directions_queue_pairs_rails_and_events() {
    let lab = iwarp_lab();
    // The keys of 120 QPs fill more SENDs than the control QP lets go unacknowledged.
    for (server, flags, messages) in [
        ("send-bw -R", "-b -q 3 -e -n 100 -r 16", 600),
        ("write-bw", "-b -q 2 -n 100 -d siw0,siw1", 400),
        ("read-bw -R", "--reversed -e -n 100", 100),
        ("read-bw -R", "-q 120 -n 1 -t 1 -d siw0,siw1", 120),
    ] {
        verified(
            &lab,
            server,
            &format!("{server} -s 512 {flags} {B0}"),
            messages,
        );
    }
    let run = verified(
        &lab,
        "send-bw",
        &format!("send-bw -s 512 -n 50 -m 1024 {B1}"),
        50,
    );
    assert_eq!(run.server.report["local"]["device"], "siw1");
    run.client.says("-m 1024 has no effect on iWARP");
    lab.run("a", &format!("rdmabench atomic-bw {B0}"))
        .exits(2)
        .says("has no atomic operations");
    lab.run("a", &format!("rdmabench send-lat -r 1 {B0}"))
        .exits(2)
        .says("use -r 2 or more");
}

#[test]
fn the_client_sends_first_on_every_connection() {
    let lab = iwarp_lab();
    // With --reversed only the server sends on the two data QPs, and with neither flag only it sends credits.
    for flags in ["--reversed", ""] {
        // These are the IPv4 segments that carry data, less each connection's request and reply.
        let data_start = "tcp[(tcp[12] >> 4) * 4:4]";
        let filter = format!("tcp and {data_start} != 0x4d504120");
        let mut capture = lab.spawn(
            "b",
            &format!("tcpdump -nqtl --immediate-mode -i eth0 '{filter}'"),
        );
        capture.wait_for("listening on");
        let client = format!("send-bw -R -q 2 -s 64 -n 10 {flags} {B0}");
        lab.pair("send-bw -R", &client).ok();
        capture.signal("INT");
        let capture = capture.wait();
        let mut first_senders = std::collections::BTreeMap::new();
        for line in capture
            .stdout
            .lines()
            .filter(|line| line.starts_with("IP "))
        {
            let words: Vec<&str> = line.split([' ', ':']).collect();
            let mut ends = [words[1], words[3]];
            ends.sort();
            first_senders.entry(ends).or_insert(words[1]);
        }
        // The others are the control QP and the credit QP.
        assert_eq!(first_senders.len(), 4, "{capture:?}");
        for sender in first_senders.values() {
            assert!(sender.starts_with("192.0.2.1."), "{capture:?}");
        }
    }
}

#[test]
fn a_server_listens_once_for_each_ip_version() {
    let lab = iwarp_lab();
    lab.sh("a", "ip address add 2001:db8::1/64 dev eth0");
    lab.sh("b", "ip address add 2001:db8::2/64 dev eth0");
    let mut server = lab.spawn("b", "rdmabench serve -R");
    lab.wait_until("b", "[[ $(rdma resource show cm_id) == *0.0.0.0:18515* ]]");
    for address in [B0, "2001:db8::2"] {
        let client = lab.start("a", &format!("write-bw -R -s 512 -n 20 {address}"));
        assert_eq!(client.wait().ok().report["results"][0]["messages"], 20);
    }
    assert!(server.is_running());
}

#[test]
fn stock_perftest_is_a_peer_in_both_roles_with_its_send_credits() {
    let lab = iwarp_lab();
    // Each stream of sends is several times its receive queue, so it ends only if credits flow.
    for (test, flags, messages) in [
        ("send_bw", "-n 200 -r 30 -q 2", 400),
        ("send_bw", "-n 200 -r 30 -b", 200),
        ("write_bw", "-n 20", 20),
        ("read_bw", "-n 20", 20),
        ("send_lat", "-n 20", 20),
        ("write_lat", "-n 20", 20),
        ("read_lat", "-n 20", 20),
    ] {
        let line = format!("ib_{test} -d siw0 -R -s 512 {flags}");
        let [[our_client, stock_server], [our_server, stock_client]] = in_both_roles(&lab, &line);
        for client in [our_client, stock_client] {
            assert_eq!(client.perftest_counts(), [[512, messages]], "{client:?}");
        }
        assert_eq!(our_server.perftest_counts(), stock_server.perftest_counts());
    }
}

#[test]
fn an_address_that_does_not_resolve_is_tried_again_until_the_time_out() {
    let lab = Lab::take();
    let client = "write-bw -R -s 512 -n 20 192.0.2.9";
    lab.run("a", &format!("rdmabench {client} --timeout 4"))
        .exits(3)
        .says("the address could not be resolved");

    let mut capture = lab.spawn("b", "tcpdump -n -c 5 -i eth0 arp dst host 192.0.2.9");
    capture.wait_for("listening on");
    lab.sh("a", "ip neighbour flush all");
    let client = lab.start("a", &format!("{client} --timeout 40"));
    // One resolution asks three times, so the first has failed by now.
    capture.wait().ok();
    lab.sh("b", "ip address add 192.0.2.9/24 dev eth0");
    let server = lab.start("b", "write-bw -R");
    Pair { server, client }.wait().ok();
}
