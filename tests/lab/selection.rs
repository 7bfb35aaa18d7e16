//! Namespaces, policy routing and cabling: the path is the one named, or the run is refused.

use crate::common::lab::{B1, Lab};

const WRITE: &str = "write-bw -s 4096 -n 100 --timeout 3";
const IN_POD: &str = "ip netns exec pod rdmabench";

#[test]
fn a_pod_uses_only_its_own_gids() {
    let lab = Lab::take();
    lab.sh(
        "a",
        "ip netns add pod && ip link add link eth1 name net1 netns pod type macvlan && \
         ip -n pod address add 198.51.100.11/24 dev net1 && ip -n pod link set net1 up",
    );
    lab.wait_until(
        "a",
        &format!("{IN_POD} devices | grep -q 'net1.*198.51.100.11'"),
    );
    let table = lab.sh("a", &format!("{IN_POD} devices"));
    assert!(
        !table.contains("192.0.2.1") && !table.contains("100.1\n"),
        "{table}"
    );
    assert!(!lab.sh("a", "rdmabench devices").contains("198.51.100.11"));

    let before = lab.sent_pkts("a", "rxe0");
    let _server = lab.start("b", "write-bw");
    let run = lab
        .spawn_reporting("a", &format!("{IN_POD} {WRITE} -d net1 {B1}"))
        .wait();
    // Soft-RoCE passes no traffic from a namespace in Linux 6.1, and later kernels may.
    if run.report["status"] == "ok" {
        assert_eq!(run.report["local"]["gid"], "::ffff:198.51.100.11");
    } else {
        run.exits(3).says("rxe1").says("network namespace");
    }
    assert_eq!(lab.sent_pkts("a", "rxe0"), before);

    // This veth takes the name and the index of the host's eth0.
    lab.sh(
        "a",
        "ip -n pod link delete net1 && ip -n pod link add eth0 index 2 type veth peer name far && \
         ip -n pod address add 10.0.0.1/24 dev eth0 && ip -n pod link set eth0 up",
    );
    for (arguments, code) in [("doctor", 4), ("write-bw --loopback", 3)] {
        lab.run("a", &format!("{IN_POD} {arguments}"))
            .exits(code)
            .says("belongs to this network namespace");
    }
}

#[test]
fn a_link_local_host_takes_its_netdev_from_the_named_device() {
    let lab = Lab::take();
    let shown = lab.sh("b", "ip -brief -6 address show dev eth1 scope link");
    let prefix = shown.split_whitespace().last().unwrap();
    let host = prefix.trim_end_matches("/64");
    lab.run("a", &format!("rdmabench {WRITE} {host}"))
        .exits(2)
        .says("%NETDEV");
    let run = lab
        .pair("write-bw", &format!("{WRITE} -d rxe1 {host}"))
        .ok();
    assert_eq!(run.server.report["local"]["device"], "rxe1");
}
