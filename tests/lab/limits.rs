//! A limit of the process or its cgroup is named when it is the cause.

use crate::common::job::Finished;
use crate::common::lab::{AS_NOBODY, B0, Lab};

/// Runs both ends on host a after `prefix`, and expects a failure that leaves a report.
#[track_caller]
fn refused(lab: &Lab, prefix: &str, arguments: &str) -> Finished {
    let line = format!("{prefix} rdmabench {arguments} -d rxe0 --loopback");
    let run = lab.spawn_reporting("a", &line).wait().exits(1);
    assert_eq!(run.report["error"]["kind"], "resource", "{run:?}");
    run
}

/// The start of a shell line that runs in a new cgroup, with `limit` written to its `file`.
fn in_cgroup(name: &str, file: &str, limit: &str) -> String {
    let group = format!("/sys/fs/cgroup/{name}");
    format!("mkdir {group}; echo {limit} >{group}/{file}; echo 0 >{group}/cgroup.procs;")
}

#[test]
fn a_limit_that_stops_a_run_is_named_in_its_report() {
    let lab = Lab::take();
    refused(&lab, "", "write-bw -b -q 16384 -s 8")
        .says("of queues")
        .says("this host has");
    let small = in_cgroup("small", "memory.max", "64M");
    refused(&lab, &small, "write-bw -b -q 1024 -s 8").says("the cgroup's memory limit of 64");
    let objects = in_cgroup("objects", "rdma.max", "rxe0 hca_object=12");
    refused(&lab, &objects, "write-bw -q 16").says("hca_object=12 in /sys/fs/cgroup/objects");
    let handles = in_cgroup("handles", "rdma.max", "rxe0 hca_handle=1");
    refused(&lab, &handles, "write-bw").says("hca_handle=1 in /sys/fs/cgroup/handles");
    refused(&lab, "prlimit --nofile=6", "write-bw -R").says("The limit on open files is 6");
}

#[test]
fn soft_limits_are_raised_to_the_hard_ones() {
    let limits = "prlimit --nofile=6:1024 --memlock=4096:67108864";
    let test = "write-bw -d rxe0 -n 5 --loopback";
    Lab::take().sh("a", &format!("{limits} {AS_NOBODY} rdmabench {test}"));
}

#[test]
fn with_rdma_cm_the_report_has_the_tos_that_the_host_sets() {
    let lab = Lab::take();
    let device = "/sys/kernel/config/rdma_cm/rxe0";
    let setting = format!("{device}/ports/1/default_roce_tos");
    lab.sh("a", &format!("mkdir -p {device}; echo 104 >{setting}"));
    let run = lab.pair("write-bw -R", &format!("write-bw -R -s 64 -n 5 {B0}"));
    lab.sh("a", &format!("echo 0 >{setting}"));
    let run = run.ok();
    for end in [&run.client, &run.server] {
        assert_eq!(end.report["settings"]["tos"], 104, "{end:?}");
        assert_eq!(end.report["local"]["rails"][0]["tos"], 104, "{end:?}");
        assert_eq!(end.report["local"]["rails"][0]["provider"], "rxe");
    }
}
