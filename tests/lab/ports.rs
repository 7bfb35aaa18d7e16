//! `-d all` on a real network, and two adapters of one host against each other.

use crate::common::gpu::{with_amd_gpu, with_gpu};
use crate::common::job::Pair;
use crate::common::lab::{B0, Lab};

const WRITE: &str = "write-bw -s 4096 -n 20";

#[test]
fn all_uses_each_rail_with_its_own_gpu_and_leaves_out_one_that_drops_roce() {
    let lab = Lab::take();
    let server = format!(
        "{} rdmabench write-bw --use_rocm=auto --use_rocm_dmabuf",
        with_amd_gpu("")
    );
    let client = format!(
        "{} rdmabench {WRITE} -d all --use_cuda=auto {B0}",
        with_gpu("")
    );
    let run = Pair {
        server: lab.spawn_reporting("b", &server),
        client: lab.spawn_reporting("a", &client),
    };
    let run = run.wait().ok();
    for end in ["local", "remote"] {
        let second = &run.client.report[end]["rails"][1];
        assert_eq!(second["device"], "rxe1");
        assert_eq!(second["gpu"]["index"], 1);
    }

    lab.sh(
        "b",
        "tc qdisc add dev eth0 clsact && tc filter add dev eth0 ingress protocol ip u32 \
         match ip protocol 17 0xff match ip dport 4791 0xffff action drop",
    );
    let run = lab.pair("write-bw", &format!("{WRITE} -d all {B0}")).ok();
    assert_eq!(run.client.report["local"]["device"], "rxe1");
    assert_eq!(run.client.report["results"][0]["messages"], 20);
    run.client.says("left out rxe0 port 1: a trial write");
}

#[test]
fn two_adapters_of_one_host_meet_once_linux_accepts_its_own_addresses() {
    let lab = Lab::take();
    lab.sh(
        "a",
        "ip link add v2 type veth peer name v3 && for n in 2 3; do ip address add 10.9.0.$n/24 dev v$n && \
         ip link set v$n up && rdma link add rxe$n type rxe netdev v$n; done",
    );
    let test = format!("{WRITE} --verify --loopback -d rxe2 --server-dev rxe3");
    lab.start("a", &test).wait().exits(3).says("accept_local=1");

    lab.sh(
        "a",
        "echo 1 | tee /proc/sys/net/ipv4/conf/v[23]/accept_local",
    );
    let run = lab.start("a", &test).wait().ok();
    assert_eq!(run.report["remote"]["device"], "rxe3");
    // Each message is four packets of a veth's MTU, and each is acknowledged.
    assert!(lab.sent_pkts("a", "rxe2") >= 80 && lab.sent_pkts("a", "rxe3") > 0);
}
