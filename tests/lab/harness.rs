//! What the other tests take for granted about the lab.

use crate::common::job::Pair;
use crate::common::lab::{B1, Lab};

#[test]
fn packet_counters_show_which_rail_stock_perftest_used() {
    let lab = Lab::take();
    let sent = || ["rxe0", "rxe1"].map(|device| lab.sent_pkts("a", device));
    let before = sent();
    let server = lab.spawn("b", "ib_send_bw -d rxe1 -x 1 -s 64 -n 200");
    lab.wait_for_listener("b", 18515);
    let client = lab.spawn("a", &format!("ib_send_bw -d rxe1 -x 1 -s 64 -n 200 {B1}"));
    Pair { server, client }.wait().ok();
    let after = sent();
    assert_eq!(after[0], before[0]);
    assert!(after[1] >= before[1] + 200, "{before:?} became {after:?}");
}

#[test]
fn a_job_gets_signals_and_its_output_arrives_while_it_runs() {
    let lab = Lab::take();
    let mut job = lab.spawn(
        "a",
        "trap 'echo caught >&2; exit 7' INT; echo started; sleep 100",
    );
    job.wait_for("started");
    job.signal("INT");
    assert_eq!(job.wait().exits(7).stderr, "caught\n");
}

#[test]
fn a_test_leaves_nothing_for_the_next() {
    let look = "ip -brief address; tc qdisc; cat /sys/class/net/eth0/mtu /sys/class/infiniband/rxe1/ports/1/gids/1; \
                grep -l '^sleep$' /proc/[0-9]*/comm; true";
    let lab = Lab::take();
    let clean = lab.sh("a", look);
    lab.sh(
        "a",
        "set -e; tc qdisc add dev eth0 root netem loss 100%; ip link set eth0 mtu 1500; \
         ip address flush dev eth1; ip address add 192.0.2.9/24 dev eth1; setsid -f sleep 100",
    );
    assert_ne!(lab.sh("a", look), clean);
    drop(lab);
    assert_eq!(Lab::take().sh("a", look), clean);
}

#[test]
fn devices_links_namespaces_rules_and_control_groups_go_with_their_test() {
    let look = "ip -brief link; ip netns; ip rule; ip -6 rule; ip route show table all; rdma system; \
                echo /sys/class/infiniband/* /etc/libibverbs.d/* /sys/fs/cgroup/*/";
    let change = "set -e; ip netns add pod; ip link add link eth0 name net1 netns pod type macvlan; \
                  ip link add link eth1 name net2 type ipvlan; ip link add link eth0 name v7 type vlan id 7; \
                  ip link add near type veth peer far; ip link add bond1 type bond; \
                  ip link add red type vrf table 7; ip rule add l3mdev; ip route add unreachable default table 7; \
                  ip rule add from 192.0.2.1 table 8; ip -6 rule add from 2001:db8::1 table 8; \
                  cd /sys/fs/cgroup; mkdir small; echo 50000 >small/cpu.max; echo 0 >small/cgroup.procs; \
                  echo rxe0 hca_object=9 >small/rdma.max; setsid -f sleep 100";
    let lab = Lab::take();
    let clean = lab.sh("a", look);
    lab.use_iwarp(&["1"]);
    assert!(lab.sh("a", "ibv_devices").contains("siw1"));
    lab.sh("a", change);
    drop(lab);
    assert_eq!(Lab::take().sh("a", look), clean);
}
