//! Findings, the TCP baseline and `doctor`, on real counters and real faults.

use serde_json::Value;

use crate::common::job::Finished;
use crate::common::lab::{AS_NOBODY, B0, Lab};

fn findings(end: &Finished) -> &[Value] {
    end.report["findings"].as_array().unwrap()
}

fn codes(end: &Finished) -> Vec<&str> {
    findings(end)
        .iter()
        .map(|finding| finding["code"].as_str().unwrap())
        .collect()
}

/// Expects the finding in the JSON and in what was printed.
#[track_caller]
fn finding<'a>(end: &'a Finished, code: &str) -> &'a Value {
    end.says(&format!("[{code}]"));
    findings(end)
        .iter()
        .find(|finding| finding["code"] == code)
        .unwrap()
}

#[test]
fn a_clean_link_has_counters_from_both_ends_and_no_findings() {
    let run = Lab::take()
        .pair("send-bw", &format!("send-bw -s 4096 -t 32 -u 20 -D 3 {B0}"))
        .ok();
    assert!(
        codes(&run.client).is_empty() && codes(&run.server).is_empty(),
        "{run:?}"
    );
    let result = &run.client.report["results"][0];
    let messages = result["messages"].as_u64().unwrap();
    let (sender, receiver) = (
        &result["local"]["counters"][0],
        &result["remote"]["counters"][0],
    );
    assert!(
        sender["changes"]["hw_counters/sent_pkts"].as_u64().unwrap() >= messages,
        "{sender}"
    );
    assert!(
        receiver["received_bytes"].as_u64().unwrap() > messages * 4096,
        "{receiver}"
    );
    assert!(result["ceiling"]["gbit_per_s"].is_null());
    assert!(
        result["ceiling"]["limit"]
            .as_str()
            .unwrap()
            .contains("software device")
    );
}

#[test]
fn packet_loss_is_named_on_both_ends() {
    let lab = Lab::take();
    lab.sh("a", "tc qdisc add dev eth0 root netem loss 3%");
    let run = lab
        .pair("write-bw", &format!("write-bw -s 4096 -n 600 {B0}"))
        .ok();
    for end in [&run.client, &run.server] {
        let counters = &finding(end, "retransmissions")["evidence"]["counters"];
        assert!(
            counters["b rxe0 port 1"]["hw_counters/out_of_seq_request"].as_u64() > Some(0),
            "{counters}"
        );
    }
}

#[test]
fn a_starved_receiver_is_named_and_the_network_is_not_blamed() {
    let run = Lab::take()
        .pair("send-bw", &format!("send-bw -s 1024 -r 1 -n 300 {B0}"))
        .ok();
    finding(&run.client, "receiver_not_ready");
    assert!(!codes(&run.client).contains(&"retransmissions"), "{run:?}");
}

#[test]
fn unequal_mtus_and_a_short_run_are_named() {
    let lab = Lab::take();
    lab.sh("b", "ip link set eth0 mtu 1500");
    let run = lab
        .pair("send-bw", &format!("send-bw -s 1024 -n 50 {B0}"))
        .ok();
    let evidence = &finding(&run.client, "mtus_differ")["evidence"];
    assert_eq!(
        [&evidence["local_mtu_bytes"], &evidence["remote_mtu_bytes"]],
        [4096, 1024]
    );
    for end in [&run.client, &run.server] {
        finding(end, "too_short");
    }
}

#[test]
fn another_run_on_the_same_port_is_noticed() {
    let lab = Lab::take();
    let before = lab.sent_pkts("a", "rxe0");
    let _other = lab.start_pair(
        "write-bw -p 18600",
        &format!("write-bw -p 18600 -s 65536 -t 16 -u 20 -D 100 {B0}"),
    );
    let sent = "$(</sys/class/infiniband/rxe0/ports/1/hw_counters/sent_pkts)";
    lab.wait_until("a", &format!("(({sent} > {before} + 100))"));
    let run = lab
        .pair("write-bw", &format!("write-bw -s 64 -t 4 -u 20 -D 4 {B0}"))
        .ok();
    finding(&run.client, "port_shared");
}

#[test]
fn the_tcp_baseline_tells_a_slow_ip_layer_from_a_slow_fabric() {
    let lab = Lab::take();
    lab.sh(
        "a",
        "tc qdisc add dev eth0 root handle 1: prio && tc qdisc add dev eth0 parent 1:3 netem rate 1mbit && \
         tc filter add dev eth0 parent 1: protocol ip u32 match ip protocol 6 0xff flowid 1:3",
    );
    let run = lab
        .pair(
            "write-bw",
            &format!("write-bw -s 65536 -t 16 -D 2 --tcp-baseline {B0}"),
        )
        .ok();
    let tcp = run.client.report["tcp_baseline"]["gbit_per_s"]
        .as_f64()
        .unwrap();
    assert!(tcp > 0.0 && tcp < 0.002, "{run:?}");
    finding(&run.client, "tcp_slow");
}

#[test]
fn a_long_path_shows_a_small_window() {
    let lab = Lab::take();
    lab.sh("a", "tc qdisc add dev eth0 root netem delay 200ms");
    let run = lab
        .pair(
            "write-bw",
            &format!("write-bw -s 1024 -t 2 -Q 1 -u 20 -n 20 --tcp-baseline {B0}"),
        )
        .ok();
    assert_eq!(
        finding(&run.client, "window_too_small")["evidence"]["window_messages"],
        2
    );
}

#[test]
fn a_cpu_quota_is_named_and_a_sites_thresholds_are_heeded() {
    let lab = Lab::take();
    let group = "/sys/fs/cgroup/slow";
    lab.sh(
        "a",
        &format!("mkdir {group} && echo '20000 100000' >{group}/cpu.max"),
    );
    lab.sh("a", "tc qdisc add dev eth0 root netem loss 3%");
    let site = lab.file("site.toml");
    std::fs::write(
        &site,
        "\u{feff}retransmissions_per_million_packets = 1e9\r\n",
    )
    .unwrap();
    let _server = lab.start("b", "write-bw");
    let client = format!(
        "echo $$ >{group}/cgroup.procs; RDMABENCH_COUNTER_THRESHOLDS={} rdmabench write-bw -s 4096 -n 300 {B0}",
        site.display()
    );
    let client = lab.spawn_reporting("a", &client).wait().ok();
    let evidence = &finding(&client, "cpu_throttled")["evidence"];
    assert_eq!(evidence["file"], format!("{group}/cpu.max"));
    assert_eq!(evidence["quota_cpus"], 0.2);
    assert!(!codes(&client).contains(&"retransmissions"), "{client:?}");
    let recorded = &client.report["local"]["system"]["counter_thresholds"];
    assert_eq!(recorded["retransmissions_per_million_packets"], 1e9);
}

#[test]
fn doctor_passes_a_sound_host_and_names_each_fault() {
    let lab = Lab::take();
    lab.start("a", "doctor").wait().ok().says("nothing to fix");
    lab.start("a", "doctor -d mlx5_0")
        .wait()
        .exits(3)
        .says("rxe0 port 1");

    lab.sh(
        "a",
        "ip link set eth1 mtu 1500 && ip address flush dev eth1 scope global",
    );
    let checked = lab
        .spawn_reporting("a", &format!("ulimit -l 64; {AS_NOBODY} rdmabench doctor"))
        .wait()
        .exits(4);
    assert_eq!(
        codes(&checked),
        ["memlock_low", "mtu_low", "no_routable_gid"]
    );
    checked.says("a rxe1 port 1 has an MTU of 1024");
    lab.start("a", "doctor -d rxe0").wait().ok();
}

#[test]
fn doctor_reads_arp_settings_and_routing_rules() {
    let lab = Lab::take();
    lab.sh(
        "a",
        "ip address add 192.0.2.11/24 dev eth1 && echo 1 >/proc/sys/net/ipv4/conf/all/arp_filter",
    );
    assert_eq!(
        codes(&lab.start("a", "doctor").wait().exits(4)),
        ["shared_subnet"]
    );
    lab.sh("a", "ip rule add from 192.0.2.11 table 101");
    lab.start("a", "doctor")
        .wait()
        .ok()
        .says("with source routing");
}
