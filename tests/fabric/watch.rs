//! `--watch-path`: a test on the null device, whose LIDs lie in the simulated fabric.

use std::process::Stdio;

use serde_json::Value;

use crate::common::{BINARY, null};
use crate::simulator::{FAULTY, Simulator, preload};

#[test]
fn a_test_reports_the_slow_hop_between_its_two_lids() {
    let (fabric, port) = (Simulator::managed(FAULTY), null::free_port().to_string());
    let end = |lid: &str, preloaded: String| {
        let mut command = fabric.command(BINARY);
        command
            .env("LD_PRELOAD", preloaded)
            .env("NULL_VERBS_LID", lid)
            .args(["write-bw", "-p", &port]);
        command
    };
    let device = null::LIBRARY.display().to_string();
    let mut server = end("15", device.clone())
        .args(["--wait-for-client", "30"])
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    let mut client = end("12", format!("{device} {}", preload().display()));
    let ran = fabric.finish(client.args(["--watch-path=ibsim0", "--json", "-", "127.0.0.1"]));
    assert!(
        server.wait().unwrap().success() && ran.code == 0,
        "{}",
        ran.stderr
    );
    let report: Value = serde_json::from_str(&ran.stdout).unwrap();
    let bottleneck = report["findings"]
        .as_array()
        .unwrap()
        .iter()
        .find(|found| found["code"] == "path_bottleneck");
    assert!(
        bottleneck.unwrap()["message"]
            .as_str()
            .unwrap()
            .contains("leaf2"),
        "{report:#}"
    );
}
