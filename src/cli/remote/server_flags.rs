//! The flags of the server that `--ssh` starts.

use std::ffi::OsString;

use clap::{ArgMatches, Args, Command, FromArgMatches};

use crate::cli::local::LocalFlags;
use crate::cli::suite::cases::parse;
use crate::cli::suite::line::Line;
use crate::cli::workload::WorkloadFlags;
use crate::cli::{foreign, test};
use crate::model::error::{Result, bail, error};
use crate::model::spec::{LocalOptions, Test};

/// The server gets these even with `--server-flags`, since the ends must agree on them or they are what is tested.
const ALWAYS_SHARED: &[&str] = &["port", "rdma_cm", "comm_rdma_cm", "timeout", "posting"];
/// These name the client's own address or peer. The secret itself is sent in place of its file.
const NEVER_SHARED: &[&str] = &["bind_source_ip", "dlid", "secret-file"];

fn command() -> Command {
    LocalFlags::augment_args(Command::new("server")).args_override_self(true)
}

/// The server's options, and whether `-p` has fixed its port.
pub fn read(words: &[String]) -> Result<(LocalOptions, bool)> {
    let matches = parse(&mut command(), words.iter().map(Into::into).collect())?;
    let flags = LocalFlags::from_arg_matches(&matches).map_err(|cause| error!(Usage, "{cause}"))?;
    let is_port_fixed = Line::new(&command(), &matches).find(&["port"]).is_some();
    Ok((flags.local()?, is_port_fixed))
}

/// The flags of the client's own end, as if its line had been pasted on the server. `given` is `--server-flags`.
pub fn choose(
    matches: &ArgMatches,
    given: Option<&str>,
    notes: &mut Vec<String>,
) -> Result<Vec<String>> {
    let mut line = Line::new(&command(), matches);
    line.remove(NEVER_SHARED);
    let mut own = Line::default();
    if let Some(text) = given {
        line.flags
            .retain(|flag| ALWAYS_SHARED.contains(&flag.long.as_str()));
        own = own_flags(text, matches, notes)
            .map_err(|cause| error!(Usage, "--server-flags: {cause}"))?;
        line.overlay(&own);
    }
    let mut words: Vec<String> = line
        .words()
        .iter()
        .map(|word| word.to_string_lossy().into())
        .collect();
    if let Some(devices) = matches.get_raw("server_devices").and_then(Iterator::last) {
        if own.find(&["ib-dev"]).is_some() {
            bail!(
                Usage,
                "--server-dev and -d in --server-flags both name the server's device; leave one out"
            );
        }
        words.push(format!("--ib-dev={}", devices.to_string_lossy()));
    }
    read(&words).map_err(|cause| error!(Usage, "in the server's flags, {cause}"))?;
    Ok(words)
}

/// Those flags of `text` that concern the server's own end. Users paste whole lines, so a test's flags are let by.
fn own_flags(text: &str, clients: &ArgMatches, notes: &mut Vec<String>) -> Result<Line> {
    let Some(words) = shlex::split(text) else {
        bail!(Usage, "a quote is not closed");
    };
    let mut words: Vec<OsString> = words.into_iter().map(Into::into).collect();
    let mut any_test = test::command(Test::default());
    foreign::spell_out(&mut words, &any_test);
    let matches = parse(&mut any_test, words)?;
    foreign::refuse(&matches)?;
    if let Some(word) = matches.get_one::<String>("host") {
        bail!(Usage, "'{word}' belongs to no flag");
    }
    let mut own = Line::new(&command(), &matches);
    own.remove(&["secret-file"]);
    let of_the_test = Line::new(&WorkloadFlags::augment_args(Command::new("test")), &matches);
    let clients = Line::new(&any_test, clients);
    for flag in Line::new(&any_test, &matches).flags {
        let long = [flag.long.as_str()];
        let is_met = clients
            .find(&long)
            .is_some_and(|same| same.values == flag.values);
        if is_met
            || own.find(&long).is_some()
            || ["CPU-freq", "noPeak", "report_gbits"].contains(&long[0])
        {
            continue;
        }
        if of_the_test.find(&long).is_none() {
            bail!(
                Usage,
                "{} is not for a server that --ssh starts; give it to the command itself",
                flag.name
            );
        }
        notes.push(format!(
            "the client's test wins over {} in --server-flags",
            flag.name
        ));
    }
    Ok(own)
}
