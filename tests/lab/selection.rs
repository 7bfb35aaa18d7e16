//! Namespaces, policy routing and cabling: the path is the one named, or the run is refused.

use crate::common::lab::{B0, B1, Lab};

const A1: &str = "198.51.100.1";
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

/// Runs a pair, and returns the client's GID and the server's.
#[track_caller]
fn gids_of(lab: &Lab, client: &str) -> [String; 2] {
    let run = lab.pair("write-bw", &format!("{WRITE} {client}")).ok();
    ["local", "remote"].map(|end| {
        let gid = run.client.report[end]["gid"].as_str().unwrap();
        gid.trim_start_matches("::ffff:").into()
    })
}

#[test]
fn an_unnamed_end_finds_a_rail_whose_routes_are_in_a_table_of_their_own() {
    let lab = Lab::take();
    lab.sh(
        "b",
        &format!(
            "ip route delete 198.51.100.0/24 && ip route add 198.51.100.0/24 dev eth1 table 101 && \
             ip rule add from {B1} table 101 && ip route add default via 192.0.2.1"
        ),
    );
    assert_eq!(gids_of(&lab, &format!("-d rxe1 {B0}")), [A1, B1]);

    for (host, number) in [("a", 1), ("b", 2)] {
        lab.sh(
            host,
            &format!(
                "ip link add link eth1 name eth1.7 up type vlan id 7 && ip address add 10.7.0.{number}/24 dev eth1.7"
            ),
        );
        lab.wait_until(host, "rdmabench devices | grep -q 10.7.0.");
    }
    assert_eq!(
        gids_of(&lab, &format!("-d eth1.7 {B0}")),
        ["10.7.0.1", "10.7.0.2"]
    );

    lab.sh(
        "b",
        "ip rule delete table 101 && ip rule add l3mdev priority 1000 && \
         ip link add rail type vrf table 102 && ip link set rail up && ip link set eth1 master rail",
    );
    lab.wait_until("b", &format!("rdmabench devices | grep -q 'active.*{B1}'"));
    let client = format!("{WRITE} -d rxe1 {B0}");
    let run = lab.pair("write-bw", &client);
    // Soft-RoCE in Linux 6.1 does not answer from a VRF, so only the choice can be checked.
    let server = &run.server.report["local"];
    assert_eq!(server["device"], "rxe1", "{run:?}");
}

#[test]
fn with_control_over_a_lan_the_ends_take_the_ports_that_share_a_subnet() {
    let lab = Lab::take();
    // eth0 becomes the LAN, and each host's first port is cabled to some other neighbour.
    for (host, number) in [("a", 1), ("b", 2)] {
        lab.sh(
            host,
            &format!(
                "rdma link delete rxe0 && rdma link delete rxe1 && ip link add cable type veth peer name far && \
                 ip address add 10.{number}.0.1/24 dev cable && ip link set cable up && ip link set far up && \
                 rdma link add rxe0 type rxe netdev cable && rdma link add rxe1 type rxe netdev eth1"
            ),
        );
        lab.wait_until(host, "rdmabench devices | grep -q 'rxe0.*active.* 10[.]'");
        lab.wait_until(host, "rdmabench devices | grep -q 'rxe1.*active.* 198[.]'");
    }
    assert_eq!(gids_of(&lab, B0), [A1, B1]);

    let cluster = |rank: u8| {
        format!(
            "cluster --rank {rank} --ranks 2 --coordinator 192.0.2.1 write-bw -s 4096 -t 4 -D 1 --rate_limit 0.004 -e"
        )
    };
    let member = lab.spawn("b", &format!("rdmabench {}", cluster(1)));
    let run = lab.start("a", &cluster(0)).wait();
    member.wait();
    // Busy emulators may differ in speed, which is a finding and no failure of the path.
    assert!(run.code == 0 || run.code == 4, "{run:?}");
    let flows = run.report["flows"].as_array().unwrap();
    assert!(
        !flows.is_empty() && flows.iter().all(|flow| flow["error"].is_null()),
        "{run:?}"
    );
    assert_eq!(lab.sent_pkts("a", "rxe0") + lab.sent_pkts("b", "rxe0"), 0);
}
