//! The eight program names, the links that bear them, and the exit codes that go with them.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use crate::host::inventory;
use crate::model::error::{Error, Kind, Result, bail, error};
use crate::model::plan::Sizes;
use crate::model::spec::{Metric, Test, Verb};
use crate::session::Job;

/// Such as `ib_send_bw`.
pub fn program_name(test: Test) -> String {
    format!("ib_{test}").replace('-', "_")
}

/// The test that a program of this path runs, if it has one of perftest's names.
pub fn test_of(program: &OsStr) -> Option<Test> {
    let name = Path::new(program).file_name()?;
    Test::all().find(|&test| *name == *program_name(test))
}

/// Makes all eight links to this binary, or none if a name is taken. Those that already lead here stay.
pub fn make_links(folder: &Path) -> Result<Vec<PathBuf>> {
    let binary = std::env::current_exe()
        .map_err(|cause| error!(Other, "cannot find this binary: {cause}"))?;
    let links: Vec<PathBuf> = Test::all()
        .map(|test| folder.join(program_name(test)))
        .collect();
    let missing = || {
        links
            .iter()
            .filter(|link| !link.canonicalize().is_ok_and(|target| target == binary))
    };
    if let Some(taken) = missing().find(|link| link.symlink_metadata().is_ok()) {
        bail!(
            Usage,
            "{} exists, so no link was made; remove it, or name another folder",
            taken.display()
        );
    }
    let made = std::fs::create_dir_all(folder)
        .and_then(|()| missing().try_for_each(|link| std::os::unix::fs::symlink(&binary, link)));
    made.map_err(|cause| {
        error!(
            Usage,
            "cannot make links in {}: {cause}; name a writable folder",
            folder.display()
        )
    })?;
    Ok(links)
}

/// perftest's code for this failure: 1, with two exceptions that depend on the program.
pub fn exit_code(job: &Job, failure: &Error) -> u8 {
    let Test { verb, metric } = job.draft.settings.test();
    match (failure.kind, verb, metric) {
        _ if failure.is_signal() => failure.exit_code(),
        (Kind::Path, Verb::Read | Verb::Atomic, Metric::Bandwidth) if lacks_device(job) => 7,
        (Kind::Transfer, Verb::Send, _)
        | (Kind::Transfer, Verb::Read | Verb::Atomic, Metric::Latency) => 17,
        (Kind::Transfer, Verb::Read, _) if job.draft.sizes == Sizes::All => 17,
        _ => 1,
    }
}

fn lacks_device(job: &Job) -> bool {
    let ports = inventory::ports().unwrap_or_default();
    let exists = |name: &String| {
        ports
            .iter()
            .any(|port| port.device == *name || port.netdev.as_ref() == Some(name))
    };
    ports.is_empty()
        || !job
            .local
            .rails
            .iter()
            .filter_map(|rail| rail.device.as_ref())
            .all(exists)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_transfer_has_the_code_that_each_program_gives_it() {
        let code = |test: Test| {
            let mut job = Job::default();
            (job.draft.settings.verb, job.draft.settings.metric) = (test.verb, test.metric);
            (program_name(test), exit_code(&job, &error!(Transfer, "")))
        };
        let (special, usual): (Vec<_>, Vec<_>) =
            Test::all().map(code).partition(|(_, code)| *code == 17);
        let special: Vec<_> = special.into_iter().map(|(name, _)| name).collect();
        assert_eq!(
            special,
            ["ib_send_bw", "ib_send_lat", "ib_read_lat", "ib_atomic_lat"]
        );
        assert!(usual.iter().all(|(_, code)| *code == 1));
    }
}
