//! The eight tests: their command line, and running one from it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use clap::parser::ValueSource;
use clap::{ArgMatches, Args, Command, FromArgMatches};

use super::foreign;
use super::local::LocalFlags;
use super::results::{Documents, ResultFlags};
use super::values::seconds;
use super::workload::{Style, WorkloadFlags};
use crate::analysis::thresholds::Thresholds;
use crate::model::error::{Error, Result, error};
use crate::model::report::Report;
use crate::model::spec::PerftestUnit;
use crate::model::spec::{Metric, Posting, Role, Test};
use crate::render::terminal::{Live, Presentation, Table};
use crate::session::{self, Job, NoObserver, Observer, Session};
use crate::sys::wait;
use crate::text::output::Destination;

const ENDS: &str = "Ends";
/// Listing more would take memory without bound.
const MAX_LISTED_SAMPLES: usize = 10_000_000;

#[derive(clap::Args, Clone, Debug)]
pub struct TestFlags {
    /// The server to test against. Without it, this is the server, for one run
    #[arg(value_name = "HOST")]
    pub host: Option<String>,
    /// Run both ends in this process, through the device
    #[arg(long, conflicts_with = "host", help_heading = ENDS)]
    pub loopback: bool,
    /// As a server, write the port to this file once it is listening
    #[arg(long, value_name = "PATH", conflicts_with_all = ["host", "loopback"], help_heading = ENDS)]
    ready_file: Option<PathBuf>,
    /// As a server, give up if no client comes in this time [default: wait until a signal]
    #[arg(long, value_name = "SECONDS", conflicts_with_all = ["host", "loopback"], value_parser = seconds(0.1), help_heading = ENDS)]
    wait_for_client: Option<Duration>,
    #[command(flatten)]
    pub local: LocalFlags,
    #[command(flatten)]
    pub workload: WorkloadFlags,
    #[command(flatten)]
    pub results: ResultFlags,
}

pub fn command(test: Test) -> Command {
    let about = match test.metric {
        Metric::Bandwidth => format!("Bandwidth and message rate of {} requests", test.verb),
        Metric::Latency => format!("Latency of {} requests", test.verb),
    };
    let examples = format!(
        "Examples:\n  rdmabench {test} -d mlx5_0                       a server for one run\n  \
         rdmabench {test} -d mlx5_0 -D 10 HOST            its client, for ten seconds\n  \
         rdmabench {test} -R -T 96 HOST --json run.json   through rdma_cm, marked, with a report"
    );
    let command = TestFlags::augment_args(Command::new(test.to_string()))
        .about(about)
        .long_about(None)
        .after_help(examples);
    foreign::with_refused(command)
        .args_override_self(true)
        .version(env!("CARGO_PKG_VERSION"))
}

/// The test that is the subcommand, with its flags.
pub fn chosen(matches: &ArgMatches) -> Option<(Test, &ArgMatches)> {
    matches
        .subcommand()
        .and_then(|(name, matches)| Some((Test::named(name)?, matches)))
}

/// The test's name and flags as typed, for a server to compare with its client's.
fn given(test: Test, matches: &ArgMatches) -> BTreeMap<String, String> {
    let flags = WorkloadFlags::augment_args(Command::new("flags"));
    let typed = flags.get_arguments().filter(|flag| {
        matches.value_source(flag.get_id().as_str()) == Some(ValueSource::CommandLine)
    });
    let spelled = typed.filter_map(|flag| {
        let name = flag
            .get_short()
            .map_or(format!("--{}", flag.get_long()?), |short| {
                format!("-{short}")
            });
        let value = matches
            .get_raw(flag.get_id().as_str())?
            .next_back()
            .filter(|_| flag.get_action().takes_values());
        Some((
            flag.get_long()?.into(),
            value.map_or(name.clone(), |value| format!("{name} {}", value.display())),
        ))
    });
    spelled.chain([("test".into(), test.to_string())]).collect()
}

/// One of the eight tests, as its command line asks for it.
pub struct Invocation {
    pub flags: TestFlags,
    pub job: Job,
    pub show: Presentation,
    pub documents: Documents,
}

impl Invocation {
    /// A refusal is also written to the documents, if those can be.
    pub fn new(test: Test, style: Style, matches: &ArgMatches) -> Result<Self> {
        let flags =
            TestFlags::from_arg_matches(matches).map_err(|cause| error!(Usage, "{cause}"))?;
        let mut documents = flags.results.documents()?;
        documents
            .out_json
            .iter_mut()
            .for_each(|file| file.completion_vector = flags.local.vector.unwrap_or(0));
        let mut job = Job {
            given: given(test, matches),
            command: std::env::args_os()
                .map(|argument| argument.to_string_lossy().into())
                .collect(),
            labels: flags.results.labels.iter().cloned().collect(),
            watch_path: flags.results.watch_path.clone(),
            wait_for_client: flags.wait_for_client,
            perftest_unit: if flags.results.gbits {
                PerftestUnit::Gigabits
            } else {
                PerftestUnit::Mebibytes
            },
            ..Job::default()
        };
        (job.draft.settings.verb, job.draft.settings.metric) = (test.verb, test.metric);
        let mut complete = || {
            foreign::refuse(matches)?;
            job.local = flags.local.local()?;
            if style == Style::Perftest && flags.local.posting.is_none() {
                // perftest goes through the provider, and figures under its names must compare with its own.
                job.local.posting = Posting::Provider;
            }
            job.draft = flags.workload.draft(
                test,
                style,
                &flags.local,
                job.local.exchange,
                &mut job.notes,
            )?;
            let show = flags.results.presentation(
                test,
                job.draft.settings.latency_under_load || flags.role() == Role::Server,
            )?;
            job.keep_samples = if show.unsorted || (show.histogram && style == Style::Perftest) {
                MAX_LISTED_SAMPLES
            } else {
                0
            };
            Ok(show)
        };
        match complete() {
            Ok(show) => Ok(Self {
                flags,
                job,
                show,
                documents,
            }),
            Err::<_, Error>(cause) => {
                documents.write(
                    &Session::new(&job, flags.role(), &mut NoObserver).finish(Err(cause.clone())),
                )?;
                Err(cause)
            }
        }
    }

    /// Runs the test and judges it. `printer` is heard only if no document has stdout.
    pub fn run(
        &self,
        printer: &mut dyn Observer,
        announces: bool,
        thresholds: Thresholds,
    ) -> Result<Report> {
        let mut no_observer = NoObserver;
        let mut live = Live::new(if self.documents.take_stdout {
            &mut no_observer
        } else {
            printer
        });
        live.ready_file = self
            .flags
            .ready_file
            .as_ref()
            .map(|path| Destination::checked("--ready-file", path))
            .transpose()?;
        live.json_lines = self.flags.results.json_lines()?;
        live.announces = announces || self.job.local.control_port == 0;
        wait::catch_signals();
        let mut report = match &self.flags.host {
            Some(host) => session::client(&self.job, host, &mut live),
            None if self.flags.loopback => session::loopback(&self.job, &mut live),
            None => session::server(&self.job, &mut live),
        };
        report.body.verdicts = thresholds.judge(&report.body);
        Ok(report)
    }

    /// Writes the documents, and returns the exit code.
    pub fn conclude(&self, report: Report) -> Result<u8> {
        let written = self.documents.write(&report);
        let code = report.exit_code(report.body.verdicts.iter().all(|verdict| verdict.passed));
        match report.error {
            Some(cause) => Err(written.err().iter().fold(cause, |cause, also| {
                Error::new(cause.kind, format!("{cause}; and {also}"))
            })),
            None => written.map(|()| code),
        }
    }
}

impl TestFlags {
    pub fn role(&self) -> Role {
        if self.host.is_some() || self.loopback {
            Role::Client
        } else {
            Role::Server
        }
    }
}

/// Returns the exit code.
pub fn run(test: Test, matches: &ArgMatches) -> Result<u8> {
    let invocation = Invocation::new(test, Style::Native, matches)?;
    let mut table = Table::new(invocation.show.clone());
    let report = invocation.run(&mut table, true, invocation.flags.results.thresholds(1.0))?;
    if !invocation.documents.take_stdout {
        table.close(&report);
    }
    invocation.conclude(report)
}
