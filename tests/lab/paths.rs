//! Traffic takes the path that was named, as the devices' own counters show.

use crate::common::job::Pair;
use crate::common::lab::{B0, B1, Lab};

const SMALL: &str = "write-bw -s 4096 -n 100";

/// Packets sent by a's two devices, then by b's.
fn packets(lab: &Lab) -> Vec<u64> {
    let read = |host| {
        lab.sh(
            host,
            "cat /sys/class/infiniband/rxe[01]/ports/1/hw_counters/sent_pkts",
        )
    };
    [read("a"), read("b")]
        .concat()
        .lines()
        .map(|count| count.parse().unwrap())
        .collect()
}

/// Runs a pair, and expects all of its packets on one rail and both reports to say so.
#[track_caller]
fn assert_runs_on(lab: &Lab, rail: usize, server: &str, client: &str) -> Pair {
    let before = packets(lab);
    let run = lab
        .pair(&format!("write-bw {server}"), &format!("{SMALL} {client}"))
        .ok();
    let sent: Vec<u64> = packets(lab)
        .iter()
        .zip(before)
        .map(|(after, before)| after - before)
        .collect();
    assert!(
        sent[rail] >= 100 && sent[2 + rail] > 0 && sent[1 - rail] == 0 && sent[3 - rail] == 0,
        "{sent:?} {run:?}"
    );
    for report in [&run.client.report, &run.server.report] {
        assert_eq!(
            [&report["local"]["device"], &report["remote"]["device"]],
            [&format!("rxe{rail}"); 2]
        );
    }
    run
}

#[test]
fn the_main_job_runs_on_the_named_device_with_no_tcp_socket() {
    let lab = Lab::take();
    let line = "send-bw --report_gbit -D3 -R -p 18516 -d rxe1";
    let mut jobs = lab.start_pair(line, &format!("{line} -T 96 {B1}"));
    jobs.client.wait_for("avg_Gb/s");
    assert_eq!(lab.sh("b", "ss -Htan '( sport = 18516 )'"), "");
    let run = jobs.wait().ok();
    let (local, remote) = (&run.client.report["local"], &run.client.report["remote"]);
    assert_eq!(
        (&local["device"], &local["gid_index"]),
        (&"rxe1".into(), &1.into())
    );
    assert_eq!(
        (&local["gid"], &remote["gid"]),
        (&"::ffff:198.51.100.1".into(), &"::ffff:198.51.100.2".into())
    );
    assert_eq!(
        run.client.figure("delivered_messages"),
        run.client.figure("messages")
    );
    assert_eq!(
        run.client.first_result()["remote"]["received"],
        run.server.first_result()["local"]["received"]
    );
    assert_eq!(
        run.server.figure("messages"),
        run.server.figure("local/received/messages")
    );
}

#[test]
fn with_nothing_named_each_end_follows_its_route_and_says_so() {
    let lab = Lab::take();
    for exchange in ["", "-R"] {
        let run = assert_runs_on(&lab, 1, exchange, &format!("{exchange} {B1}"));
        run.client.says("the route to 198.51.100.2");
        run.server.says("the route to 198.51.100.1");
    }
}

#[test]
fn an_unnamed_end_follows_the_named_one_whatever_carries_the_control_channel() {
    let lab = Lab::take();
    assert_runs_on(&lab, 1, "", &format!("-d eth1 {B0}"));
    assert_runs_on(&lab, 1, "-d rxe1", B0);
    assert_runs_on(&lab, 1, "", &format!("--bind_source_ip 198.51.100.1 {B1}"));
    let run = assert_runs_on(&lab, 0, "", &format!("-x 0 {B0}"));
    assert_eq!(run.server.report["local"]["gid_index"], 0);
}

#[test]
fn a_named_device_that_cannot_reach_the_peer_is_never_swapped_for_one_that_can() {
    let lab = Lab::take();
    let before = packets(&lab);
    let _server = lab.start("b", "write-bw -R");
    let client = lab
        .start("a", &format!("{SMALL} -R -d rxe0 --timeout 3 {B1}"))
        .wait()
        .exits(3);
    client
        .says("rxe0 port 1")
        .says("the route to 198.51.100.2 leaves by eth1")
        .says("Use -d rxe1");
    assert_eq!(client.report["error"]["kind"], "path");
    let run = lab.pair(
        "write-bw -d rxe1 -p 18600 --timeout 3",
        &format!("{SMALL} -d rxe0 -p 18600 --timeout 3 {B1}"),
    );
    run.client.exits(3).says("rxe0").says("rxe1");
    run.server.exits(3);
    assert_eq!(packets(&lab)[1], before[1]);
}

#[test]
fn a_server_turns_away_a_client_that_came_by_another_device() {
    let lab = Lab::take();
    let run = lab.pair("write-bw -R -d rxe0", &format!("{SMALL} -R {B1}"));
    run.client
        .exits(3)
        .says("which is on rxe1")
        .says("told to use rxe0")
        .says("Connect to 192.0.2.2");
    run.server.exits(3);
}

#[test]
fn with_both_rails_in_one_subnet_the_named_one_carries_everything() {
    let lab = Lab::take();
    for (host, number) in [("a", 101), ("b", 102)] {
        lab.sh(
            host,
            &format!("ip -4 address flush dev eth1; ip address add 192.0.2.{number}/24 dev eth1"),
        );
        lab.wait_until(
            host,
            &format!("rdmabench devices | grep -q 192.0.2.{number}"),
        );
    }
    assert_runs_on(&lab, 1, "-R -d rxe1", "-R -d rxe1 192.0.2.102");
    assert_runs_on(&lab, 1, "-R", "-R -d rxe1 192.0.2.102");
}

#[test]
fn gids_that_cannot_meet_and_gids_that_are_empty_are_named_with_those_that_would_do() {
    let lab = Lab::take();
    let run = lab.pair("write-bw -x 1", &format!("{SMALL} -x 0 {B0}"));
    for end in [run.client, run.server] {
        end.exits(3)
            .says("fe80::")
            .says("::ffff:192.0.2.2")
            .says("-x 1 on the client, or -x 0 on the server");
    }
    lab.run("a", &format!("rdmabench send-bw -d rxe0 -x 7 {B0}"))
        .exits(3)
        .says("empty")
        .says("GID 1 (::ffff:192.0.2.1");
    lab.run("b", "rdmabench send-bw -d mlx5_9")
        .exits(3)
        .says("rxe0 port 1 (eth0, active), rxe1");
    lab.run("b", "rdmabench send-bw -d rxe0 -i 2")
        .exits(3)
        .says("no port 2");
}

#[test]
fn a_port_that_is_down_is_refused() {
    let lab = Lab::take();
    let line = "ip link add dark type veth peer name other && rdma link add rxe9 type rxe netdev dark && \
                { rdmabench send-bw -d rxe9; code=$?; rdma link delete rxe9; ip link delete dark; exit $code; }";
    lab.run("a", line).exits(3).says("rxe9 port 1").says("down");
}

#[test]
fn tos_marks_data_and_acknowledgements_on_both_paths() {
    let lab = Lab::take();
    for (exchange, flag) in [("", "-T 96"), ("-R", "--tclass=96"), ("-z", "--dscp 24")] {
        // The first byte after the UDP header is the opcode: 10 is a whole write, 17 an acknowledgement.
        let mut capture = lab.spawn(
            "b",
            "tcpdump -lnv -s 96 -i eth0 'udp port 4791 and (udp[8] = 10 or udp[8] = 17)'",
        );
        capture.wait_for("listening on");
        lab.pair(
            &format!("write-bw {exchange}"),
            &format!("write-bw -s 64 -n 20 -Q 1 {exchange} {flag} {B0}"),
        )
        .ok();
        let marked = |text: &str, from: &str| {
            let lines: Vec<&str> = text.lines().collect();
            lines
                .windows(2)
                .filter(|pair| {
                    pair[0].contains("tos 0x60") && pair[1].trim_start().starts_with(from)
                })
                .count()
        };
        let all_marked = || {
            (["192.0.2.1.", "192.0.2.2."]
                .iter()
                .all(|from| marked(&capture.stdout(), from) >= 20))
            .then_some(())
        };
        assert!(
            crate::common::job::poll(20, all_marked).is_some(),
            "{flag}: {}",
            capture.stdout()
        );
    }
}

#[test]
fn ipv6_follows_from_the_address_on_both_paths() {
    let lab = Lab::take();
    for (host, number) in [("a", 1), ("b", 2)] {
        lab.sh(
            host,
            &format!("ip address add 2001:db8::{number}/64 dev eth1 nodad"),
        );
        lab.wait_until(host, "rdmabench devices | grep -q 2001:db8");
    }
    for exchange in ["", "-R"] {
        let run = assert_runs_on(&lab, 1, exchange, &format!("{exchange} 2001:db8::2"));
        assert_eq!(run.client.report["remote"]["gid"], "2001:db8::2");
    }
}

#[test]
fn loopback_goes_through_the_device_and_devices_lists_every_gid() {
    let lab = Lab::take();
    for exchange in ["", "-R"] {
        let before = lab.sent_pkts("a", "rxe1");
        let run = lab
            .start(
                "a",
                &format!("send-bw --loopback -d rxe1 -s 64 -n 100 --verify {exchange}"),
            )
            .wait()
            .ok();
        assert_eq!(run.figure("verified_messages"), 100.0);
        assert!(lab.sent_pkts("a", "rxe1") >= before + 100);
    }
    let table = lab.sh("a", "rdmabench devices");
    let row: Vec<&str> = table
        .lines()
        .find(|row| row.ends_with("198.51.100.1"))
        .unwrap()
        .split_whitespace()
        .collect();
    assert_eq!(
        row[..9],
        [
            "rxe1", "1", "active", "Ethernet", "software", "4096", "-", "eth1", "1"
        ]
    );
}
