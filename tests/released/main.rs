//! Today's binary against the released one, which is commit 4a5d2c2.
//!
//! These tests guard two promises: the two versions can talk to each other, and a report that the
//! released version wrote keeps its meaning. In the shell lines here, `rdmabench` is today's binary.

#[path = "../common/mod.rs"]
mod common;

mod binary;
mod keys;
mod peers;
mod reports;

use common::job::{Finished, Job, Pair};
use common::null::Null;
use common::quoted;

/// Long, since the released binary is unoptimised and shares the cores of a busy machine.
const TIMEOUT: &str = "--timeout 60";

#[derive(Clone, Copy)]
enum Version {
    Released,
    Today,
}

impl Version {
    /// The word that starts this version in a shell line.
    fn program(self) -> String {
        match self {
            Self::Released => quoted(binary::path()),
            Self::Today => "rdmabench".into(),
        }
    }
}

/// Which version runs on which end.
#[derive(Clone, Copy)]
struct Versions {
    server: Version,
    client: Version,
}

/// Runs `test` on the null device, against a one-run server that is told nothing about it.
#[track_caller]
fn run_on_null(versions: Versions, test: &str) -> Pair {
    let null = Null::new();
    let server = null.spawn_reporting(&format!(
        "NULL_VERBS_LID=2 {} send-bw {TIMEOUT} -p {}",
        versions.server.program(),
        null.port
    ));
    let client = start_null_client(&null, versions.client, test);
    Pair { server, client }.wait()
}

fn start_null_client(null: &Null, version: Version, test: &str) -> Job {
    null.spawn_reporting(&format!(
        "{} {test} {TIMEOUT} -p {} 127.0.0.1",
        version.program(),
        null.port
    ))
}

/// Runs `test` on the mlx5 model, against a one-run server that is told nothing about it.
#[track_caller]
fn run_on_model(versions: Versions, test: &str) -> Pair {
    let server = format!("{} send-bw", versions.server.program());
    let client = format!("{} {test}", versions.client.program());
    let model = common::model::Model::new();
    model.start_lines(&server, &client).wait()
}

#[track_caller]
fn results(end: &Finished) -> &[serde_json::Value] {
    let results = end.report["results"].as_array().unwrap();
    assert!(!results.is_empty(), "no results: {end:?}");
    results
}
