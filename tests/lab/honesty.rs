//! The numbers are true: against a link of known rate, through stalls, and through loss.

use crate::common::figures::assert_near;
use crate::common::lab::{B0, Lab};

#[test]
fn a_shaped_link_is_measured_within_three_percent_on_both_ends() {
    let lab = Lab::take();
    lab.sh("a", "tc qdisc add dev eth0 root netem rate 4mbit");
    let run = lab
        .pair("send-bw", &format!("send-bw -s 4096 -t 32 -u 20 -D 6 {B0}"))
        .ok();
    // Each 4096 bytes travel with 58 bytes of Ethernet, IP, UDP, BTH and ICRC.
    let truth = 0.004 * 4096.0 / 4154.0;
    for end in [&run.client, &run.server] {
        assert_near(end.figure("gbit_per_s"), truth, 0.03);
        assert_near(end.figure("seconds"), 6.0, 0.1);
        assert!(
            (end.figure("gbit_per_s")..truth * 1.25).contains(&end.figure("peak_gbit_per_s")),
            "{end:?}"
        );
        let row = &end.rows()[0];
        assert_eq!(row[..2], [4096.0, end.figure("messages")]);
        assert_near(row[3], end.figure("gbit_per_s"), 0.001);
    }
}

#[test]
fn a_short_run_shows_no_impossible_rate_at_the_receiver() {
    let lab = Lab::take();
    lab.sh("a", "tc qdisc add dev eth0 root netem rate 4mbit");
    let run = lab
        .pair("send-bw", &format!("send-bw -s 1024 -n 50 -u 20 {B0}"))
        .ok();
    assert!(run.server.figure("peak_gbit_per_s") < 0.004, "{run:?}");
    run.server.says("too short");
}

#[test]
fn a_stall_shows_in_the_intervals() {
    let lab = Lab::take();
    let mut jobs = lab.start_pair(
        "write-bw",
        &format!("write-bw -s 4k -t 16 -D 6 -f 0 --interval 0.5 {B0}"),
    );
    jobs.client.wait_for("avg_Gb/s");
    lab.sh(
        "b",
        "tc qdisc add dev eth0 root netem loss 100%; sleep 1.5; tc qdisc del dev eth0 root",
    );
    let client = jobs.wait().ok().client;
    assert!(client.figure("longest_stall_seconds") >= 1.4, "{client:?}");
    assert_eq!(client.figure("min_gbit_per_s"), 0.0);
    assert!(client.figure("peak_gbit_per_s") > client.figure("gbit_per_s"));
}

#[test]
fn loss_is_counted_and_hangs_nothing() {
    let lab = Lab::take();
    // Only RoCE packets are lost, so that the control channel's retransmissions add no time.
    for host in ["a", "b"] {
        lab.sh(
            host,
            "tc qdisc add dev eth0 root handle 1: prio; tc qdisc add dev eth0 parent 1:3 netem loss 10%; \
             tc filter add dev eth0 parent 1: protocol ip u32 match ip protocol 17 0xff flowid 1:3",
        );
    }
    for flags in [
        "send-bw -c UD -n 300 --verify",
        "send-bw -c UD -D 1",
        "send-bw -c UC -s 1k -n 150 -r 8 --flow-control",
        "send-lat -c UD -n 60",
        "write-lat -c UC -n 60",
    ] {
        let run = lab.pair("send-bw", &format!("{flags} {B0}")).ok();
        for end in [&run.client, &run.server] {
            let [sent, delivered, lost] =
                ["sent", "delivered", "lost"].map(|count| end.figure(&format!("{count}_messages")));
            assert!(lost > 0.0 && delivered > sent / 2.0, "{end:?}");
            assert_eq!(
                sent - lost,
                if flags.contains("-bw") {
                    delivered
                } else {
                    end.figure("latency_us/samples")
                }
            );
            end.says(&format!("sent {sent}, delivered {delivered}, lost {lost}"));
        }
    }
}

#[test]
fn flow_control_saves_a_slow_receiver_from_loss() {
    let lab = Lab::take();
    let lost = |flag: &str| {
        let mut jobs = lab.start_pair(
            "send-bw",
            &format!(
                "send-bw -c UC -s 256 -D 3 -f 0 -r 16 --rate_limit 200 --rate_units p {flag} {B0}"
            ),
        );
        jobs.server.wait_for("avg_Gb/s");
        for signal in ["STOP", "CONT", "STOP", "CONT"] {
            std::thread::sleep(std::time::Duration::from_millis(400));
            jobs.server.signal(signal);
        }
        jobs.wait().ok().client.figure("lost_messages")
    };
    assert!(lost("") > 0.0);
    assert_eq!(lost("--flow-control"), 0.0);
}

#[test]
fn a_timed_latency_run_has_percentiles_and_leaves_the_gap_out() {
    let lab = Lab::take();
    let client = lab
        .pair(
            "send-lat",
            &format!("send-lat -D 2 --latency_gap 200000 -H {B0}"),
        )
        .ok()
        .client;
    assert!(
        (2.0..=10.0).contains(&client.figure("latency_us/samples")),
        "{client:?}"
    );
    assert!(
        client.figure("latency_us/min") < 100_000.0
            && client.figure("latency_us/p99") >= client.figure("latency_us/p50")
    );
    assert!(client.figure("latency_us/clock_cost") > 0.0);
    client.says("█");
}
