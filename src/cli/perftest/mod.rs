//! The command line under perftest's eight names, and the command that makes links with those names.

mod lenient;
mod line;
mod numbers;

use std::ffi::OsString;
use std::path::PathBuf;

use clap::ArgMatches;
use clap::error::ErrorKind;

use super::foreign;
use super::perftest_names;
use super::remote::LOGIN_FLAGS;
use super::test::{self, Announce, Invocation};
use super::workload::Style;
use crate::control::perftest::VERSION;
use crate::model::error::{Error, Kind, Result};
use crate::model::note::Note;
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
        for link in perftest_names::make_links(&folder)? {
            output::print(link.display());
        }
        Ok(0)
    }
}

fn command(test: Test) -> clap::Command {
    let name = perftest_names::program_name(test);
    let transports = match test.verb {
        Verb::Send => "RC/XRC/UC/UD/DC/SRD",
        Verb::Write => "RC/XRC/UC/DC/SRD",
        Verb::Read => "RC/XRC/DC/SRD",
        Verb::Atomic => "RC/XRC/DC",
    };
    let about = format!(
        "rdmabench {} {test}, with the defaults and output of perftest {VERSION}",
        env!("CARGO_PKG_VERSION")
    );
    let examples = format!(
        "Examples:\n  {name} -d mlx5_0        a server for one run\n  {name} -d mlx5_0 HOST   its client"
    );
    // Scripts search perftest's help for the flags that they may pass, so none of those is hidden.
    let mut command = test::command_with_full_help(test)
        .name(&name)
        .about(about)
        .after_help(examples)
        .mut_args(|flag| {
            // These are refused under perftest's names.
            let is_for_ssh = flag
                .get_long()
                .is_some_and(|long| LOGIN_FLAGS.contains(&long) || long == "server-flags");
            if is_for_ssh { flag.hide(true) } else { flag }
        });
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
    let warnings = lenient::rewrite(test, &command, &mut arguments);
    match command.try_get_matches_from(arguments) {
        Ok(matches) => run_parsed(test, &matches, warnings).unwrap_or_else(|failure| {
            print_error(&failure.message);
            FAILURE
        }),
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

fn print_error(message: &str) {
    output::warn(format_args!("error: {}", printable(message)));
}

/// Applies perftest's default queue depths, unless a flag needs depths of its own.
fn default_depths(draft: &mut Draft) {
    let settings = &draft.settings;
    let posts_lists = settings.post_list > Some(1) || settings.recv_post_list > Some(1);
    if settings.verify || settings.flow_control || settings.srq || posts_lists {
        return;
    }
    // perftest makes no queue deeper than the run is long.
    let capped = |depth: u32| match settings.stop {
        Stop::Count { messages_per_qp } => messages_per_qp.min(depth.into()) as u32,
        Stop::Time { .. } | Stop::Never => depth,
    };
    let tx_depth = match settings.metric {
        Metric::Latency => 1,
        Metric::Bandwidth => capped(128),
    };
    draft.tx_depth.get_or_insert(tx_depth);
    // An unreliable stream keeps our deeper default, since it loses what finds no receive.
    if settings.is_reliable() || settings.metric == Metric::Latency {
        let rx_depth = capped(512).next_multiple_of(2);
        draft.rx_depth.get_or_insert(rx_depth);
    }
}

fn run_parsed(test: Test, matches: &ArgMatches, warnings: Vec<String>) -> Result<u8> {
    let mut invocation = Invocation::new(test, Style::Perftest, matches)?;
    default_depths(&mut invocation.job.draft);
    invocation.job.local.accepts_less_inline = true;
    let as_note = |warning| Note::Warning(warning).to_string();
    invocation
        .job
        .notes
        .extend(warnings.into_iter().map(as_note));
    let flags = &invocation.flags.results;
    let unit = invocation.job.perftest_unit;
    let look = Look {
        show: invocation.show.clone(),
        unit,
        each_direction: flags.both,
        each_port: flags.per_port,
    };
    if look.show.cpu && !look.shows_cpu(&invocation.job.draft.settings) {
        let note = "the CPU column needs a duration; the JSON report has the figure";
        invocation.job.notes.push(note.into());
    }
    if let Some(file) = &mut invocation.documents.out_json {
        file.look.unit = unit;
    }
    let mut printer = Printer::new(&invocation.job, look, invocation.documents.out_json.clone());
    if !invocation.documents.take_stdout {
        printer.open(&invocation.job.draft.settings);
    }
    let gate = flags.gate(unit.gbits());
    let mut report = invocation.run(&mut printer, Announce::IfPicked, &gate)?;
    printer.close();
    for warning in lenient::lowered(&invocation.job, &report.body) {
        let note = as_note(warning);
        output::warn(&note);
        report.body.notes.push(note);
    }
    if flags.limit_bandwidth.is_some() {
        excuse_misses(&mut report, "min-gbits");
    }
    if flags.limit_message_rate.is_some() {
        excuse_misses(&mut report, "min-mpps");
    }
    conclude(&invocation, &report)
}

/// Writes the documents, prints what went wrong, and returns perftest's exit code.
fn conclude(invocation: &Invocation, report: &Report) -> Result<u8> {
    let written = invocation.documents.write(report);
    if let Some(failure) = &report.error
        && !is_orderly_end(report, failure)
    {
        if let Err(also) = written {
            print_error(&also.message);
        }
        print_error(&failure.message);
        return Ok(perftest_names::exit_code(&invocation.job, failure));
    }
    written?;
    let mut code = 0;
    for verdict in &report.body.verdicts {
        if !verdict.passed {
            print_error(&verdict.message);
            code = FAILURE;
        }
    }
    Ok(code)
}

/// Drops the failed verdicts of `check` where perftest would pass. There, one size of a sweep is
/// enough to meet `-w` or `-y`, and a passive end leaves both to its peer.
fn excuse_misses(report: &mut Report, check: &str) {
    let run = &mut report.body;
    let passive = run
        .settings
        .as_ref()
        .is_some_and(|settings| !settings.works(run.role));
    let met = |verdict: &Verdict| verdict.check == check && verdict.passed;
    if passive || run.verdicts.iter().any(met) {
        run.verdicts
            .retain(|verdict| verdict.check != check || verdict.passed);
    }
}

/// Ctrl-C is how perftest's one-way, one-sided `--run_infinitely` succeeds.
fn is_orderly_end(report: &Report, failure: &Error) -> bool {
    let Some(settings) = &report.body.settings else {
        return false;
    };
    let ends_by_signal = settings.stop == Stop::Never
        && settings.direction != Direction::Both
        && !settings.two_sided()
        && settings.initiates(report.body.role);
    ends_by_signal && failure.kind == Kind::Interrupted && !report.body.results.is_empty()
}
