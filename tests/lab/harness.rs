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
