//! Tests on the software EFA adapter, where the real libefa runs and requests complete in no order.

#[path = "../common/mod.rs"]
mod common;

mod faults;
mod peers;
mod refusals;
mod traffic;

use std::process::Command;

use common::job::{Job, Pair};
use common::model::Model;
use common::{quoted, script};

/// The line as the second host runs it. The first host's GID would not reach it.
fn on_second_host(line: &str) -> String {
    format!(
        "EFA_MODEL_HOST=2 {} env {line}",
        quoted(script("efa-model/run"))
    )
}

/// Starts a server of ours on the second host, and this client's line on the first.
fn start(model: &Model, client: &str) -> Pair<Job> {
    model.start_lines(&on_second_host("rdmabench send-bw"), client)
}

fn run(test: &str) -> Pair {
    let model = Model::efa("EFA_MODEL_TOTALS=1");
    start(&model, &format!("rdmabench {test}")).wait()
}

/// Whether the libefa in use is of rdma-core 46 or later. Its file's name ends in the release.
fn library_has_writes() -> bool {
    let find = r#"readlink -f "$(ldd "$(command -v ib_send_bw)" | awk '/libefa/ {print $3}')""#;
    let output = Command::new("sh").args(["-c", find]).output().unwrap();
    let path = String::from_utf8(output.stdout).unwrap();
    let release: u32 = path.rsplit('.').nth(1).unwrap().parse().unwrap();
    release >= 46
}
