//! The command line under perftest's eight names, and the command that makes links with those names.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::ArgMatches;
use clap::error::ErrorKind;

use super::foreign;
use super::perftest_names;
use super::test::{self, Invocation};
use super::workload::Style;
use crate::control::perftest::VERSION;
use crate::model::error::{Error, Kind, Result};
use crate::model::plan::Draft;
use crate::model::report::{Report, Verdict};
use crate::model::spec::{Direction, Metric, Stop, Test, Verb};
use crate::render::perftest::{Look, Printer};
use crate::text::output::{self, printable};

/// perftest's code for nearly everything but success, even `-h` and `-V`.
const FAILURE: u8 = 1;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make links named ib_send_bw and so on, under which this binary stands in for perftest
    #[command(
        after_help = "Example:\n  rdmabench links ~/as-perftest && PATH=~/as-perftest:$PATH ./nightly.sh"
    )]
    Links {
        /// Made if need be. No file in it is ever replaced
        #[arg(value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
        folder: PathBuf,
    },
}

impl Command {
    /// Returns the exit code.
    pub fn run(self) -> Result<u8> {
        let Self::Links { folder } = self;
        perftest_names::make_links(&folder)?
            .iter()
            .for_each(|link| output::print(link.display()));
        Ok(0)
    }
}

fn command(test: Test) -> clap::Command {
    let name = perftest_names::program_name(test);
    let transports = match test.verb {
        Verb::Send => "RC/UC/UD",
        Verb::Write => "RC/UC",
        Verb::Read | Verb::Atomic => "RC",
    };
    let about = format!(
        "rdmabench {} {test}, with the defaults and output of perftest {VERSION}",
        env!("CARGO_PKG_VERSION")
    );
    let mut command = test::command(test).name(&name).about(about).after_help(format!(
        "Examples:\n  {name} -d mlx5_0        a server for one run\n  {name} -d mlx5_0 HOST   its client"
    ));
    let own_help = [
        (
            "connection",
            format!("Transport, as in --connection=<{transports}> [default: RC]"),
        ),
        (
            "duration",
            "Run for this long, and measure all but the margins".into(),
        ),
        (
            "margin",
            "Leave this much of -D unmeasured at each end [default: a quarter, in whole seconds]"
                .into(),
        ),
        (
            "tx_depth",
            "Depth of each send queue [default: 128; 1 for latency]".into(),
        ),
        (
            "cq_moderation",
            "Signal every Nth request [default: -l, or 100; 1 above 8 KiB]".into(),
        ),
        ("post_list", "Requests in each post [default: 1]".into()),
        (
            "inline",
            "Post messages up to this size inline [default: 0; about 220 for latency]".into(),
        ),
        (
            "posting",
            "How requests reach the adapter; direct and auto let rdmabench write mlx5 WQEs itself \
             [default: through the provider, as in perftest]"
                .into(),
        ),
    ];
    for (flag, help) in own_help {
        command = command.mut_arg(flag, |flag| flag.help(help));
    }
    command
}

/// Runs `test` as perftest's program for it would. Returns the exit code.
pub fn run(test: Test, mut arguments: Vec<OsString>) -> u8 {
    let command = command(test);
    foreign::spell_out(&mut arguments, &command);
    match command.try_get_matches_from(arguments) {
        Ok(matches) => {
            run_parsed(test, &matches).unwrap_or_else(|failure| complain(&failure, FAILURE))
        }
        Err(asked) if asked.kind() == ErrorKind::DisplayVersion => {
            output::print(format_args!("Version: {VERSION}"));
            FAILURE
        }
        Err(refusal) => {
            let _ = refusal.print();
            FAILURE
        }
    }
}

fn complain(failure: &Error, code: u8) -> u8 {
    output::warn(format_args!("error: {}", printable(&failure.message)));
    code
}

/// perftest's queue depths, where no flag has a need of its own.
fn default_depths(draft: &mut Draft) {
    let plan = &draft.settings;
    if plan.verify
        || plan.flow_control
        || plan.srq
        || plan.post_list > Some(1)
        || plan.recv_post_list > Some(1)
    {
        return;
    }
    let capped = |depth: u32| match plan.stop {
        Stop::Count { messages_per_qp } => messages_per_qp.min(depth.into()) as u32,
        _ => depth,
    };
    draft
        .tx_depth
        .get_or_insert(if plan.metric == Metric::Latency {
            1
        } else {
            capped(128)
        });
    if plan.is_reliable() || plan.metric == Metric::Latency {
        draft
            .rx_depth
            .get_or_insert(capped(512).next_multiple_of(2));
    }
}

fn run_parsed(test: Test, matches: &ArgMatches) -> Result<u8> {
    let mut invocation = Invocation::new(test, Style::Perftest, matches)?;
    default_depths(&mut invocation.job.draft);
    let (flags, unit) = (&invocation.flags.results, invocation.job.perftest_unit);
    let look = Look {
        show: invocation.show.clone(),
        unit,
        each_direction: flags.both,
        each_port: flags.per_port,
    };
    if look.show.cpu && !look.shows_cpu(&invocation.job.draft.settings) {
        invocation
            .job
            .notes
            .push("the CPU column needs a duration; the JSON report has the figure".into());
    }
    invocation
        .documents
        .out_json
        .iter_mut()
        .for_each(|file| file.look.unit = unit);
    let mut printer = Printer::new(&invocation.job, look, invocation.documents.out_json.clone());
    if !invocation.documents.take_stdout {
        printer.open(&invocation.job.draft.settings);
    }
    let mut report = invocation.run(&mut printer, false, flags.thresholds(unit.gbits()))?;
    printer.close();
    excuse_limits(
        &mut report,
        [
            ("min-gbits", flags.limit_bandwidth),
            ("min-mpps", flags.limit_message_rate),
        ],
    );
    let written = invocation.documents.write(&report);
    if let Some(failure) = report
        .error
        .as_ref()
        .filter(|failure| !is_orderly_end(&report, failure))
    {
        written.err().inspect(|also| _ = complain(also, FAILURE));
        return Ok(complain(
            failure,
            perftest_names::exit_code(&invocation.job, failure),
        ));
    }
    written?;
    let missed = report
        .body
        .verdicts
        .iter()
        .filter(|verdict| !verdict.passed);
    Ok(missed.fold(0, |_, verdict| {
        complain(&Error::new(Kind::Other, &verdict.message), FAILURE)
    }))
}

/// As in perftest, one size of a sweep is enough to meet `-w` or `-y`, and a passive end leaves both to its peer.
fn excuse_limits(report: &mut Report, limits: [(&str, Option<f64>); 2]) {
    let run = &mut report.body;
    let passive = run
        .settings
        .as_ref()
        .is_some_and(|plan| !plan.works(run.role));
    for (check, _) in limits.into_iter().filter(|(_, limit)| limit.is_some()) {
        let met = |verdict: &Verdict| verdict.check == check && verdict.passed;
        if passive || run.verdicts.iter().any(met) {
            run.verdicts
                .retain(|verdict| verdict.check != check || verdict.passed);
        }
    }
}

/// Ctrl-C is how perftest's one-way, one-sided `--run_infinitely` succeeds.
fn is_orderly_end(report: &Report, failure: &Error) -> bool {
    let endless = report.body.settings.as_ref().is_some_and(|plan| {
        plan.stop == Stop::Never
            && plan.direction != Direction::Both
            && !plan.two_sided()
            && plan.initiates(report.body.role)
    });
    endless && failure.kind == Kind::Interrupted && !report.body.results.is_empty()
}
