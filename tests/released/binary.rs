//! Builds the released binary from this repository's history, once for each `target` folder.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::common::job::Job;

const COMMIT: &str = "4a5d2c2";

/// Names a build of that commit to use, in place of making one.
const PREBUILT: &str = "RDMABENCH_RELEASED";

const BUILD_SECONDS: u64 = 1800;

/// A failure is kept too, so that every test reports its cause and none tries the build again.
static BINARY: LazyLock<Result<PathBuf, String>> = LazyLock::new(find_or_build);

pub fn path() -> &'static Path {
    match &*BINARY {
        Ok(path) => path,
        Err(cause) => panic!("there is no released binary to test against: {cause}"),
    }
}

fn find_or_build() -> Result<PathBuf, String> {
    if let Some(named) = std::env::var_os(PREBUILT) {
        return fs::canonicalize(&named).map_err(|cause| format!("{PREBUILT}={named:?}: {cause}"));
    }
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("released-{COMMIT}"));
    fs::create_dir_all(&folder).unwrap();

    // Another process may be running this suite too.
    let lock = File::create(folder.join("lock")).unwrap();
    lock.lock().unwrap();

    let binary = folder.join("rdmabench");
    if !binary.exists() {
        let source = folder.join("source");
        unpack(&source)?;
        let built = build(&source)?;
        fs::rename(built, &binary).unwrap();
        fs::remove_dir_all(source).unwrap();
    }
    Ok(binary)
}

fn unpack(source: &Path) -> Result<(), String> {
    fs::create_dir_all(source).unwrap();
    let archive = source.join("source.tar");

    let mut git = Command::new("git");
    git.current_dir(env!("CARGO_MANIFEST_DIR"));
    git.args(["archive", COMMIT, "--output"]).arg(&archive);
    run("git archive", &mut git).map_err(|output| {
        format!(
            "git cannot read commit {COMMIT} here. In a shallow clone, run `git fetch --unshallow`. \
             Otherwise set {PREBUILT} to a build of that commit.{output}"
        )
    })?;

    let mut tar = Command::new("tar");
    tar.current_dir(source).arg("-xf").arg(&archive);
    run("tar -xf", &mut tar)
}

/// Uses the release profile, so that no debug assertion changes what the binary does, but leaves out
/// the optimiser, which would take minutes.
fn build(source: &Path) -> Result<PathBuf, String> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(source);
    cargo.args(["build", "--release", "--locked", "--bin=rdmabench"]);
    cargo.arg("--config=profile.release.opt-level=0");
    // In a target folder shared with today's build, this binary would replace the one under test.
    cargo.arg("--target-dir=target");
    run("cargo build", &mut cargo)?;
    Ok(source.join("target/release/rdmabench"))
}

/// On failure, returns all that the command printed.
fn run(name: &str, command: &mut Command) -> Result<(), String> {
    let finished = Job::local(name, command).wait_within(BUILD_SECONDS);
    match finished.code {
        0 => Ok(()),
        _ => Err(format!("{finished:?}")),
    }
}
