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

/// The test that a program of this path runs, if its name starts with one of perftest's. Sites keep
/// several builds side by side, under names such as `ib_write_bw_nongdr`.
pub fn test_of(program: &OsStr) -> Option<Test> {
    let name = Path::new(program).file_name()?.to_string_lossy();
    Test::all().find(|&test| name.starts_with(&program_name(test)))
}

/// Makes all eight links to this binary, or none if a name is taken. Those that already lead here stay.
pub fn make_links(folder: &Path) -> Result<Vec<PathBuf>> {
    let binary = std::env::current_exe()
        .map_err(|cause| error!(Other, "cannot find this binary: {cause}"))?;
    let links: Vec<PathBuf> = Test::all()
        .map(|test| folder.join(program_name(test)))
        .collect();
    let leads_here = |link: &Path| link.canonicalize().is_ok_and(|target| target == binary);
    let missing: Vec<&PathBuf> = links.iter().filter(|link| !leads_here(link)).collect();
    if let Some(taken) = missing.iter().find(|link| link.symlink_metadata().is_ok()) {
        bail!(
            Usage,
            "{} exists, so no link was made; remove it, or name another folder",
            taken.display()
        );
    }
    let unwritable = |cause: std::io::Error| {
        let folder = folder.display();
        error!(
            Usage,
            "cannot make links in {folder}: {cause}; name a writable folder"
        )
    };
    std::fs::create_dir_all(folder).map_err(unwritable)?;
    for link in missing {
        std::os::unix::fs::symlink(&binary, link).map_err(unwritable)?;
    }
    Ok(links)
}

/// perftest's code for this failure: 1, with two exceptions that depend on the program.
pub fn exit_code(job: &Job, failure: &Error) -> u8 {
    if failure.is_signal() {
        return failure.exit_code();
    }
    let Test { verb, metric } = job.draft.settings.test();
    match (failure.kind, verb, metric) {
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
    let mut named = job
        .local
        .rails
        .iter()
        .filter_map(|rail| rail.device.as_ref());
    ports.is_empty() || !named.all(exists)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_transfer_has_the_code_that_each_program_gives_it() {
        let code = |test: Test| {
            let mut job = Job::default();
            job.draft.settings.verb = test.verb;
            job.draft.settings.metric = test.metric;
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
