//! Every test, transport and mode, with flags given to the client alone and counts checked on both ends.

use crate::common::job::Pair;
use crate::common::lab::{B0, Lab};

/// Runs `client` against a server that knows nothing of it, and expects `messages` on both ends.
#[track_caller]
fn assert_counts(lab: &Lab, client: &str, messages: u64) -> Pair {
    let exchange = ["-R", "-z"]
        .into_iter()
        .find(|flag| client.split(' ').any(|word| word == *flag))
        .unwrap_or("");
    let run = lab
        .pair(&format!("send-bw {exchange}"), &format!("{client} {B0}"))
        .ok();
    for end in [&run.client, &run.server] {
        assert_eq!(end.report["test"], client.split(' ').next().unwrap());
        for result in end.report["results"].as_array().unwrap() {
            assert_eq!(result["messages"], messages, "{end:?}");
            let counted = client.starts_with("send")
                || client.contains("imm")
                || client.starts_with("write-lat");
            assert!(
                !counted
                    || (result["delivered_messages"] == messages && result["lost_messages"] == 0),
                "{result:#}"
            );
        }
        assert!(!end.rows().is_empty(), "{end:?}");
    }
    run
}

#[test]
fn all_eight_run_on_both_paths_and_verify() {
    let lab = Lab::take();
    for verb in ["send", "write", "read", "atomic"] {
        let size = if verb == "atomic" { "" } else { "-s 5000" };
        for (exchange, extra) in [("", "--verify"), ("-R", "--use_old_post_send")] {
            let stream = assert_counts(
                &lab,
                &format!("{verb}-bw {size} -n 150 -t 16 {exchange} {extra}"),
                150,
            );
            assert_eq!(
                stream.client.report["local"]["features"]["extended_posting"],
                exchange.is_empty()
            );
            let pings = assert_counts(
                &lab,
                &format!("{verb}-lat -n 40 {size} {exchange} {extra}"),
                40,
            );
            if exchange.is_empty() {
                assert_eq!(stream.client.figure("verified_messages"), 150.0);
                assert!(pings.server.figure("verified_messages") >= 40.0);
            }
            let whole = matches!(verb, "read" | "atomic");
            let latency = &pings.client.first_result()["latency_us"];
            assert_eq!(
                latency["span"],
                if whole {
                    "round_trip"
                } else {
                    "half_round_trip"
                }
            );
            assert_eq!(
                (&latency["samples"], latency),
                (&40.into(), &pings.server.first_result()["latency_us"])
            );
            pings.client.says(if whole {
                "whole round trip"
            } else {
                "half round trip"
            });
            let ordered = ["min", "p50", "p99", "p99_9", "p99_99", "max"]
                .map(|key| latency[key].as_f64().unwrap());
            assert!(ordered[0] > 0.0 && ordered.is_sorted(), "{latency}");
        }
    }
}

#[test]
fn each_transport_delivers_what_was_sent() {
    let lab = Lab::take();
    for flags in [
        "-c UC",
        "-c UC -R",
        "-c UD --verify",
        "-c UD -R --use_old_post_send",
        "-c UD -z --send_with_imm",
        "-g",
    ] {
        assert_counts(&lab, &format!("send-bw -s 512 -n 100 {flags}"), 100);
    }
    assert_counts(&lab, "write-bw -s 512 -n 100 -c UC --write_with_imm", 100);
    for test in [
        "send-lat -c UD -R",
        "send-lat -c UC --verify -s 64",
        "write-lat -c UC",
    ] {
        let run = lab
            .pair(
                if test.contains("-R") {
                    "send-lat -R"
                } else {
                    "send-lat"
                },
                &format!("{test} -n 30 {B0}"),
            )
            .ok();
        assert_eq!(
            (
                run.client.figure("sent_messages"),
                run.server.figure("delivered_messages")
            ),
            (30.0, 30.0)
        );
    }
    let blind = assert_counts(&lab, "write-bw -s 512 -n 100 -c UC", 100);
    assert!(blind.client.first_result()["delivered_messages"].is_null());
}

#[test]
fn each_mode_delivers_what_was_sent() {
    let lab = Lab::take();
    for (flags, messages) in [
        ("send-bw -s 64 -n 70 -q 3 --use-srq -r 16", 210),
        (
            "send-bw -s 64 -n 101 -l 7 -Q 5 -t 9 --recv_post_list 3 -r 8 --send_with_imm --use_old_post_send",
            101,
        ),
        (
            "send-bw -s 300 -I 512 -n 50 -l 1 -e -X 0 --reversed -R --verify",
            50,
        ),
        (
            "write-bw -s 64 -n 50 -q 2 --mr_per_qp --write_with_imm -l 4 -m 1024 -S 1 -u 16 --retry_count 6 --flow_label 5,6",
            100,
        ),
        (
            "read-bw -s 64 -n 50 -o 2 --reversed --perform_warm_up -t 8 -z",
            50,
        ),
        ("atomic-bw -n 200 -q 2 -A CMP_AND_SWAP -t 8 --verify", 400),
        ("write-lat -n 30 --write_with_imm -e -Q 4", 30),
        ("send-lat -n 30 --use-srq --reversed", 30),
        ("read-lat -n 30 -e", 30),
    ] {
        assert_counts(&lab, flags, messages);
    }
}

#[test]
fn both_directions_are_reported() {
    let lab = Lab::take();
    for test in ["send-bw -R --verify", "write-bw", "send-bw -c UD"] {
        let run = assert_counts(&lab, &format!("{test} -b -s 1k -n 100"), 200);
        // Both directions share one window, which lasts until the slower has finished.
        let each =
            ["local", "remote"].map(|end| run.client.figure(&format!("{end}/sent/gbit_per_s")));
        let slower = each[0].min(each[1]);
        crate::common::figures::assert_near(run.client.figure("gbit_per_s"), 2.0 * slower, 1e-9);
        run.client.says("from the client").says("from the server");
    }
}

#[test]
fn one_connection_serves_a_sweep_with_repeats() {
    let lab = Lab::take();
    for test in ["send-bw --verify", "write-lat"] {
        let run = assert_counts(
            &lab,
            &format!("{test} -s 5000,1-4,300 -n 20 --repeat 2"),
            20,
        );
        let results = run.server.report["results"].as_array().unwrap();
        assert_eq!(
            results
                .iter()
                .map(|result| result["size_bytes"].clone())
                .collect::<Vec<_>>(),
            [5000, 1, 2, 4, 300]
        );
        assert!(
            results
                .iter()
                .all(|result| result["spread"]["repeats"] == 2)
        );
    }
    let timed = lab
        .pair(
            "send-bw",
            &format!("send-bw -c UD -a -D 0.1 -e --rate_limit 300 --rate_units p {B0}"),
        )
        .ok();
    assert_eq!(
        timed
            .client
            .rows()
            .iter()
            .map(|row| row[0] as u32)
            .collect::<Vec<_>>(),
        (1..=12).map(|power| 1 << power).collect::<Vec<_>>()
    );
}

#[test]
fn verify_catches_memory_that_changes_under_it() {
    let lab = Lab::take();
    for (test, host) in [("send-bw", "a"), ("write-bw", "a"), ("read-bw", "b")] {
        lab.sh(
            host,
            "truncate -s 0 /run/tmp/buffer; truncate -s 16M /run/tmp/buffer",
        );
        let mapped = |end| {
            if end == host {
                "--mmap /run/tmp/buffer"
            } else {
                ""
            }
        };
        let mut jobs = lab.start_pair(
            &format!("send-bw {}", mapped("b")),
            &format!("{test} -s 4k -D 30 --verify {} {B0}", mapped("a")),
        );
        jobs.client.wait_for("avg_Gb/s");
        let _vandal =
            lab.spawn(host, "while dd if=/dev/zero of=/run/tmp/buffer bs=1M count=4 conv=notrunc; do sleep 0.2; done");
        let run = jobs.wait();
        for end in [run.client, run.server] {
            assert_eq!(
                end.exits(1).says("--verify found corruption").report["error"]["kind"],
                "corruption"
            );
        }
    }
}

#[test]
fn a_payload_file_is_what_arrives() {
    let lab = Lab::take();
    std::fs::write(lab.file("words"), "0x64636261,\r\n0X68676665\r\n").unwrap();
    lab.sh("b", "truncate -s 1M /run/tmp/target");
    lab.pair(
        "write-bw --mmap /run/tmp/target",
        &format!("write-bw -s 4k -n 5 --payload_file_path words {B0}"),
    )
    .ok();
    assert_eq!(
        lab.sh("b", "head -c 16 /run/tmp/target"),
        "abcdefghabcdefgh"
    );
}

#[test]
fn a_ping_pong_runs_beside_a_stream() {
    let lab = Lab::take();
    let run = lab
        .pair(
            "write-bw -R",
            &format!("write-bw -R -s 4k -t 16 -D 2 --latency-under-load --cpu_util {B0}"),
        )
        .ok();
    for end in [&run.client, &run.server] {
        assert!(end.figure("loaded_latency_us/samples") > 0.0 && end.figure("messages") > 0.0);
        end.says("latency under load");
    }
    assert!(run.client.figure("local/cpu_percent") > 50.0);
}

#[test]
fn what_the_device_cannot_do_is_refused_before_connecting() {
    let lab = Lab::take();
    for (flags, limit) in [
        ("send-bw -c UD -s 8k", "MTU of 4096"),
        ("write-bw -c XRC", "has no XRC"),
        ("send-lat -c DC", "has no DC"),
        ("send-bw -I 600", "at most 512 bytes"),
        ("write-bw -t 100000", "its queue depth is"),
        ("write-bw -s 2G", "its largest message is"),
        ("read-bw -o 200", "its read depth is 128"),
    ] {
        lab.run("a", &format!("rdmabench {flags} {B0}"))
            .exits(2)
            .says(limit);
    }
}

#[test]
fn both_provider_methods_deliver_every_byte_and_the_direct_path_is_refused() {
    let lab = Lab::take();
    for method in ["send", "wr"] {
        for verb in ["send", "write", "read"] {
            // Sends and writes of 64 bytes go inline, and those of 5000 do not. A read never does.
            let run = lab
                .pair(
                    &format!("send-bw --posting {method}"),
                    &format!("{verb}-bw -s 64,5000 -n 100 -t 16 --verify --posting {method} {B0}"),
                )
                .ok();
            for end in [&run.client, &run.server] {
                let posting = &end.report["local"]["features"]["posting"];
                assert_eq!(posting, method, "{end:?}");
            }
            let results = run.client.report["results"].as_array().unwrap();
            assert_eq!(results.len(), 2, "{run:?}");
            for result in results {
                assert_eq!(result["verified_messages"], 100, "{run:?}");
            }
        }
    }
    lab.run("a", "rdmabench write-bw --posting direct --loopback")
        .exits(2)
        .says("mlx5");
}
