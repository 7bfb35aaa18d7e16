//! `rdmabench tune`: its command line, and the one that it prints.

use std::time::Duration;

use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Command};

use super::test::{self, Invocation};
use super::values::seconds;
use super::workload::Style;
use crate::model::error::{Result, bail};
use crate::model::plan::Sizes;
use crate::model::report::Knobs;
use crate::model::spec::{Metric, Role, Stop, Test};
use crate::render::terminal::{Live, Table};
use crate::session::{Job, NoObserver, Session};
use crate::sys::wait;
use crate::text::output::{self, printable};
use crate::tune;

const SEARCHED: [&str; 7] = [
    "posting",
    "threads",
    "qp",
    "tx-depth",
    "post_list",
    "cq-mod",
    "inline_size",
];
/// The printed command must not overwrite this run's files.
const NOT_REPEATED: [&str; 5] = ["budget", "json", "json-lines", "junit", "prometheus"];
const EXAMPLES: &str =
    "The test's flags are the starting point. -D, -n, --repeat and thresholds apply to the winner's own run.

Examples:
  rdmabench serve                                 the server; `rdmabench write-bw` also does
  rdmabench tune write-bw -s 8 HOST               the best message rate, in 20 seconds
  rdmabench tune send-bw -s 4k --budget 60 HOST   longer windows, for a noisy host";

pub fn command() -> Command {
    let budget = Arg::new("budget")
        .long("budget")
        .value_name("SECONDS")
        .default_value("20")
        .value_parser(seconds(1.0));
    let budget = budget
        .help("The time for the search, and without -D or -n the winner's run too")
        .help_heading("Search");
    let tests = Test::all().map(|test| {
        let command = test::command(test)
            .arg(&budget)
            .hide(test.metric == Metric::Latency)
            .after_help(EXAMPLES);
        command.mut_arg("host", |host| host.help("The server to tune against"))
    });
    let about = "Search for the threads, QPs, depth, list, moderation, inline size and posting method that give the best rate";
    let command = Command::new("tune")
        .about(about)
        .after_help(EXAMPLES)
        .subcommands(tests);
    command
        .subcommand_value_name("TEST")
        .subcommand_required(true)
        .arg_required_else_help(true)
}

fn refuse_untunable(test: Test, Invocation { flags, job, .. }: &Invocation) -> Result<()> {
    let plan = &job.draft.settings;
    if test.metric == Metric::Latency {
        bail!(
            Usage,
            "tune looks for the best rate, and {test} has one message in flight; tune {}-bw",
            test.verb
        );
    }
    if flags.role() == Role::Server {
        bail!(
            Usage,
            "tune is a client: give it HOST or --loopback. Its server is `rdmabench serve` or `rdmabench {test}`"
        );
    }
    if job.draft.sizes == Sizes::All
        || matches!(&job.draft.sizes, Sizes::Listed(sizes) if sizes.len() > 1)
    {
        bail!(
            Usage,
            "the best settings differ from size to size; give tune one, with -s"
        );
    }
    if plan.rate_limit.is_some() || plan.stop == Stop::Never {
        bail!(
            Usage,
            "tune needs runs that are unpaced and that end; leave out --rate_limit and --run_infinitely"
        );
    }
    Ok(())
}

/// The flags that the winner keeps, as shell words.
fn kept_flags(test: Test, matches: &ArgMatches) -> Vec<String> {
    let mut words = Vec::new();
    for flag in test::command(test).get_arguments() {
        let (id, Some(long)) = (flag.get_id().as_str(), flag.get_long()) else {
            continue;
        };
        let dropped = SEARCHED.contains(&long) || NOT_REPEATED.contains(&long);
        if dropped || matches.value_source(id) != Some(ValueSource::CommandLine) {
            continue;
        }
        let name = flag
            .get_short()
            .map_or(format!("--{long}"), |short| format!("-{short}"));
        let values = matches
            .get_raw(id)
            .into_iter()
            .flatten()
            .filter(|_| flag.get_action().takes_values());
        let spelled = values.map(|value| match value.to_string_lossy() {
            value if flag.is_require_equals_set() || value.starts_with('-') => {
                format!("--{long}={}", quoted(&value))
            }
            value => format!("{name} {}", quoted(&value)),
        });
        let spelled: Vec<String> = spelled.collect();
        words.extend(if spelled.is_empty() {
            vec![name]
        } else {
            spelled
        });
    }
    words
}

fn quoted(word: &str) -> String {
    shlex::try_quote(word)
        .expect("arguments hold no NUL")
        .into()
}

/// Returns the exit code.
pub fn run(matches: &ArgMatches) -> Result<u8> {
    let Some((test, matches)) = test::chosen(matches) else {
        bail!(Usage, "name a test, as in `tune write-bw HOST`")
    };
    let invocation = Invocation::new(test, Style::Native, matches)?;
    let Invocation {
        flags,
        documents,
        show,
        ..
    } = &invocation;
    if let Err(cause) = refuse_untunable(test, &invocation) {
        return invocation.conclude(
            Session::new(&invocation.job, Role::Client, &mut NoObserver).finish(Err(cause)),
        );
    }
    let budget: Duration = *matches.get_one("budget").expect("it has a default");
    let (mut job, mut kept): (Job, _) = (invocation.job.clone(), kept_flags(test, matches));
    if !["duration", "iters"]
        .iter()
        .any(|flag| job.given.contains_key(*flag))
    {
        let window_seconds = (budget.as_secs_f64() * tune::WINNERS_SHARE * 100.0).round() / 100.0;
        job.draft.settings.stop = Stop::after_warm_up(window_seconds);
        kept.push(format!("-D {window_seconds}"));
    }
    // A server compares only the test's flags with its own, and the posting method is each end's own affair.
    let travelling = SEARCHED.into_iter().filter(|flag| *flag != "posting");
    job.given
        .extend(travelling.map(|flag| (flag.into(), "tune".into())));
    let command = |knobs: Knobs| {
        let tuned = [
            format!("rdmabench {test}"),
            knobs.flags(if flags.local.dual_port { 2 } else { 1 }),
        ];
        Vec::from_iter(
            tuned
                .into_iter()
                .chain(kept.clone())
                .chain(flags.host.as_deref().map(quoted)),
        )
        .join(" ")
    };
    let print = |text: String| {
        if !documents.take_stdout && show.only.is_none() {
            output::print(text);
        }
    };
    let (mut table, mut no_observer) = (Table::new(show.clone()), NoObserver);
    let mut live = Live::new(if documents.take_stdout {
        &mut no_observer
    } else {
        &mut table
    });
    live.json_lines = flags.results.json_lines()?;
    wait::catch_signals();
    let request = tune::Request {
        job: &job,
        host: flags.host.as_deref(),
        budget,
        command: &command,
        show: &print,
    };
    let mut report = tune::tune(&request, &mut live);
    drop(live);
    report.body.verdicts = flags.results.thresholds(1.0).judge(&report.body);
    if !documents.take_stdout {
        table.close(&report);
    }
    if let Some(line) = report
        .body
        .tuning
        .as_ref()
        .and_then(|tuning| tuning.command.as_ref())
    {
        print(format!(
            "\n{}:\n{}",
            if report.error.is_none() {
                "Best"
            } else {
                "Best so far"
            },
            printable(line)
        ));
    }
    invocation.conclude(report)
}
