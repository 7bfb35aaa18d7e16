//! What reaches the device is what was asked for, and what was reported.

use crate::common::figures::assert_near;
use crate::common::null::Null;

#[test]
fn any_count_list_moderation_and_depth_that_fit_post_exactly_the_count() {
    let mut random = fastrand::Rng::with_seed(7);
    for case in 0..24 {
        let (depth, count, qps) = (random.u64(1..70), random.u64(1..2000), random.u64(1..4));
        let (list, moderation, verb) = (
            random.u64(1..=depth),
            random.u64(1..100),
            ["send", "write", "read", "atomic"][case % 4],
        );
        let flags =
            format!("{verb}-bw -s 8 -n {count} -q {qps} -t {depth} -l {list} -Q {moderation}");
        let run = Null::new().pair("send-bw", &flags).ok();
        let posted: Vec<_> = run
            .client
            .null_qps()
            .iter()
            .map(|qp| (qp["sends"], qp["send_calls"]))
            .collect();
        assert_eq!(
            posted,
            vec![(count, count.div_ceil(list)); qps as usize],
            "{flags}"
        );
        assert_eq!(run.server.figure("messages"), (count * qps) as f64);
        assert_eq!(
            run.server.null_total("recvs"),
            if verb == "send" { count * qps } else { 0 }
        );
    }
}

#[test]
fn by_default_free_slots_go_as_one_chain_and_few_are_signalled() {
    let run = Null::new().pair("send-bw", "send-bw -s 8 -n 12800").ok();
    assert_eq!(
        (
            run.client.null_total("send_calls"),
            run.client.null_total("signaled")
        ),
        (100, 400)
    );
    assert!(run.server.null_total("recv_calls") <= 12800 / 64);
}

#[test]
fn infiniband_is_addressed_by_lid_with_a_grh_only_when_needed() {
    for (flags, global) in [("", 0), ("-x 0", 1), ("--tclass 8", 1)] {
        let run = Null::new()
            .pair(
                "write-bw",
                &format!("write-bw -n 10 -S 3 -m 2048 --pkey_index 0 {flags}"),
            )
            .ok();
        for (end, peer_lid) in [(&run.client, 2), (&run.server, 1)] {
            let qp = &end.null_qps()[0];
            assert_eq!(
                (qp["dlid"], qp["sl"], qp["global"], qp["mtu"]),
                (peer_lid, 3, global, 2048)
            );
            assert_eq!(end.report["remote"]["lid"], peer_lid);
            assert_eq!(end.report["local"]["gid_index"].is_null(), global == 0);
        }
    }
}

#[test]
fn a_timed_run_reports_its_window_and_its_figures_agree() {
    let run = Null::new()
        .pair("write-bw", "write-bw -D 1.5 -f 0.25 --interval 0.25 -s 4k")
        .ok();
    let (client, messages) = (&run.client, run.client.figure("messages"));
    assert!(messages < client.null_total("sends") as f64 && client.figure("warm_up_seconds") > 0.0);
    assert_eq!(
        client.figure("local/total_sent_messages"),
        client.null_total("sends") as f64
    );
    assert_near(
        client.figure("gbit_per_s"),
        4096.0 * messages * 8.0 / client.figure("seconds") / 1e9,
        1e-9,
    );
    assert!(client.figure("peak_gbit_per_s") >= client.figure("gbit_per_s"));
    let intervals = client.first_result()["intervals"].as_array().unwrap();
    assert_eq!(
        intervals
            .iter()
            .map(|interval| interval["messages"].as_f64().unwrap())
            .sum::<f64>(),
        messages
    );
    assert_eq!(
        run.server.first_result()["intervals"],
        client.first_result()["intervals"]
    );
    client.says("window 1 s");
}

#[test]
fn a_sweep_keeps_every_size_on_one_qp() {
    let client = Null::new()
        .pair("write-bw", "write-bw -a -n 100 -b")
        .ok()
        .client;
    assert_eq!(
        (
            client.report["results"].as_array().unwrap().len(),
            client.rows().len()
        ),
        (23, 23)
    );
    assert_eq!(client.null_qps().len(), 1);
    assert_eq!(client.null_total("bytes"), 100 * ((1 << 24) - 2));
}

#[test]
fn pacing_never_runs_ahead_of_the_rate_in_any_unit() {
    for (flags, gbits) in [
        (
            "-n 5 --rate_limit 10 --rate_units p",
            10.0 * 1024.0 * 8.0 / 1e9,
        ),
        (
            "-n 5000 --rate_limit 10 --rate_units M --burst_size 300 -q 2",
            10.0 * 8.388608 / 1e3,
        ),
        ("-n 60000 --rate_limit 1 -l 4", 1.0),
    ] {
        let client = Null::new()
            .pair("write-bw", &format!("write-bw -s 1k {flags}"))
            .ok()
            .client;
        assert_near(client.figure("asked_gbit_per_s"), gbits, 1e-9);
        // How near it comes depends on the machine's load, and is a benchmark's figure.
        assert!(
            (gbits * 0.5..=gbits * 1.001).contains(&client.figure("gbit_per_s")),
            "{client:?}"
        );
    }
}

#[test]
fn verify_fails_on_a_device_that_moves_no_data() {
    for test in ["send-bw", "write-bw", "read-bw", "atomic-bw", "read-lat"] {
        let run = Null::new().pair("send-bw", &format!("{test} -n 10 --verify"));
        run.client.exits(1).says("corruption");
        run.server.exits(1).says("corruption");
    }
}

#[test]
fn the_loops_allocate_nothing() {
    let allocations = |test: &str, count: u32| -> i64 {
        let run = Null::new()
            .run(&format!(
                "valgrind --fair-sched=yes rdmabench {test} --loopback --timeout 60 -s 8 -n {count}"
            ))
            .ok();
        let usage = run.stderr.split("total heap usage: ").nth(1).unwrap();
        usage
            .split(' ')
            .next()
            .unwrap()
            .replace(',', "")
            .parse()
            .unwrap()
    };
    // At one completion a poll, the longer run polls 100,000 times more. Only the control thread's clock may add any.
    for test in ["send-bw -Q 1 --cqe_poll 1", "read-lat"] {
        let added = allocations(test, 101_000) - allocations(test, 1000);
        assert!(added < 10_000, "{test}: {added}");
    }
}
