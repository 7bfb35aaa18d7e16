//! One `rdmabench serve` on real verbs.

use std::process::Command;

use crate::common::job::Job;
use crate::common::lab::{B0, B1, Lab};
use crate::common::{BINARY, script};

fn serve(lab: &Lab, flags: &str) -> Job {
    let mut server = lab.spawn("b", &format!("rdmabench serve --timeout 60 {flags}"));
    server.wait_for("listening on port");
    server
}

#[test]
fn tcp_and_rdma_cm_clients_share_one_queue_one_secret_and_one_device() {
    let lab = Lab::take();
    std::fs::write(lab.file("secret"), "c0ffee\n").unwrap();
    let server = serve(&lab, "-d rxe0 --secret-file secret");
    let client = |arguments: &str| {
        lab.start(
            "a",
            &format!("{arguments} --secret-file secret --timeout 60"),
        )
    };

    let mut first = client(&format!(
        "read-lat --run_infinitely --latency_gap 50000 --json-lines - {B0}"
    ));
    first.wait_for("messages");
    let mut second = client(&format!("write-bw -R -s 4096 -n 50 --verify {B0}"));
    second.wait_for("waiting in its queue");
    lab.start("a", &format!("send-bw -R {B0}"))
        .wait()
        .exits(1)
        .says("this server needs its shared secret");
    first.signal("INT");
    first.wait().exits(130);
    let report = second.wait().ok().report;
    assert!(
        report["settings"]["exchange"] == "rdma_cm"
            && report["results"][0]["verified_messages"] == 50,
        "{report}"
    );

    // Whichever address it calls, the traffic reaches the server's device or does not start.
    let other_rail = lab.sent_pkts("b", "rxe1");
    let report = client(&format!("send-bw -s 1024 -n 50 {B1}"))
        .wait()
        .ok()
        .report;
    assert!(
        report["remote"]["device"] == "rxe0" && report["results"][0]["delivered_messages"] == 50,
        "{report}"
    );
    assert_eq!(lab.sent_pkts("b", "rxe1"), other_rail);
    client(&format!("send-bw -R {B1}"))
        .wait()
        .exits(3)
        .says("the server was told to use rxe0");

    server.signal("TERM");
    let log = server.wait().exits(143).stdout;
    let mut runs: Vec<_> = log
        .lines()
        .map(|line| line.split([' ', ':']).skip(4).take(2).collect::<Vec<_>>())
        .collect();
    runs.sort();
    assert_eq!(
        runs,
        [
            ["-", "failed"],
            ["-", "failed"],
            ["read-lat", "failed"],
            ["send-bw", "ok"],
            ["write-bw", "ok"]
        ]
    );
}

#[test]
fn bind_keeps_the_other_rail_out_and_rdma_cm_alone_opens_no_tcp_socket() {
    let lab = Lab::take();
    let mut server = serve(&lab, &format!("-R --bind {B1} -p 0"));
    let port = server
        .wait_for("listening on port")
        .rsplit(' ')
        .next()
        .unwrap()
        .to_string();
    let client = |arguments: &str| {
        lab.start("a", &format!("atomic-lat -n 20 -p {port} {arguments}"))
            .wait()
    };
    assert_eq!(
        client(&format!("-z {B1}")).ok().report["remote"]["device"],
        "rxe1"
    );
    client(&format!("--timeout 1 {B1}"))
        .exits(1)
        .says("no server answered on TCP");
    assert_eq!(
        client(&format!("--timeout 1 -R {B0}")).report["status"],
        "failed"
    );
    server.signal("TERM");
    assert_eq!(server.wait().stdout.lines().count(), 1);
}

#[test]
fn a_short_soak_leaves_no_rdma_resource_behind() {
    let mut soak = Command::new(script("soak"));
    Job::local("soak lab", soak.args(["lab", BINARY, "--runs", "20"]))
        .wait_within(1200)
        .ok()
        .says(r#""leaks": []"#);
}
