//! Many tests over one connection: the cases of a suite, or the combinations of a matrix.

mod baseline;
mod link;
mod pace;
mod repeats;

use std::collections::HashSet;

pub use baseline::Baseline;
use link::Link;
use pace::Pace;
use repeats::Repeats;

use crate::analysis::gate::Gate;
use crate::model::error::{Error, Kind, Result};
use crate::model::report::Report;
use crate::render::terminal::{Live, SuiteTable};
use crate::session::Job;
use crate::sys::wait;

/// One run of a suite: a case, with one value from each of its lists.
pub struct Combination {
    pub job: Job,
    pub gate: Gate,
}

pub struct Request<'a> {
    pub combinations: &'a [Combination],
    /// None runs both ends in this process.
    pub host: Option<&'a str>,
    pub baseline: Option<&'a Baseline>,
}

impl Request<'_> {
    /// Returns the runs that were begun, and the signal or lost peer that kept the rest from running.
    pub fn run(&self, live: &mut Live, table: &mut SuiteTable) -> (Vec<Report>, Result<()>) {
        let mut link = Link::new(self.host, self.combinations);
        let mut pace = Pace::new(self.combinations);
        let mut runs = Vec::new();
        let mut ending = Ok(());
        for case in self.combinations.chunk_by(is_same_case) {
            table.begin_case(case.iter().map(|combination| &combination.job));
            let mut finish = |combination: &Combination, repeats: Repeats| {
                let report = self.judged(combination, repeats.into_report()?);
                table.add(&report);
                Some(report)
            };
            ending = run_case(case, &mut link, &mut pace, live, &mut |combination, repeats| {
                runs.extend(finish(combination, repeats));
            });
            if ending.is_err() {
                break;
            }
        }
        link.leave(ending.as_ref().err());
        live.clear_bar();
        self.fail_idle_limits(&mut runs, ending.is_ok());
        (runs, ending)
    }

    fn judged(&self, combination: &Combination, mut report: Report) -> Report {
        report.body.verdicts = combination.gate.judge_what_was_measured(&report);
        if let Some(baseline) = self.baseline {
            baseline.judge(&mut report);
        }
        report
    }

    /// A limit for some sizes may pass over a case that has none of them. One that judged nothing at all fails,
    /// as does every limit of a run without results.
    fn fail_idle_limits(&self, runs: &mut [Report], is_whole: bool) {
        let mut used = HashSet::new();
        for (report, combination) in runs.iter().zip(self.combinations) {
            let limits = combination.gate.limits.iter();
            let covering = limits.filter(|limit| limit.covers_any(report));
            used.extend(covering.map(ToString::to_string));
        }
        for (report, combination) in runs.iter_mut().zip(self.combinations) {
            for limit in &combination.gate.limits {
                let is_idle = is_whole && !used.contains(&limit.to_string());
                if is_idle || report.body.results.is_empty() {
                    let verdict = limit.unchecked(report);
                    report.body.verdicts.push(verdict);
                }
            }
        }
    }
}

fn is_same_case(one: &Combination, other: &Combination) -> bool {
    one.job.case == other.job.case
}

/// Runs every combination once before it repeats any, so that drift shows as spread and not as an effect of a knob.
/// `finish` gets each combination once, in order.
fn run_case(
    case: &[Combination],
    link: &mut Link,
    pace: &mut Pace,
    live: &mut Live,
    finish: &mut dyn FnMut(&Combination, Repeats),
) -> Result<()> {
    let passes = case[0].job.draft.settings.repeat;
    let mut gathered: Vec<Repeats> = case.iter().map(|_| Repeats::default()).collect();
    let mut finished = 0;
    let mut run_passes = || {
        for pass in 1..=passes {
            for (combination, repeats) in case.iter().zip(&mut gathered) {
                wait::check_signals()?;
                live.begin_step(pace.step());
                if !repeats.has_failed() {
                    let (report, ending) = link.run_once(&combination.job, live);
                    repeats.add(report);
                    ending?;
                }
                pace.advance(&combination.job, !repeats.has_failed());
                if pass == passes {
                    live.clear_bar();
                    finish(combination, std::mem::take(repeats));
                    finished += 1;
                }
            }
        }
        Ok(())
    };
    let ending = run_passes();
    live.clear_bar();
    for (combination, repeats) in case.iter().zip(gathered).skip(finished) {
        finish(combination, repeats);
    }
    ending
}

/// Why a suite that reached its end has failed, if any of its runs did.
pub fn failure_of_runs<'a>(errors: impl IntoIterator<Item = &'a Option<Error>>) -> Result<()> {
    let errors: Vec<_> = errors.into_iter().collect();
    let failures: Vec<&Error> = errors.iter().copied().flatten().collect();
    let Some(first) = failures.first() else {
        return Ok(());
    };
    // If nothing could run, the cause is the command's own, and so is its exit code.
    let kind = if failures.len() == errors.len() {
        first.kind
    } else {
        Kind::Other
    };
    let message = format!(
        "{} of {} runs failed or were refused; the first: {first}",
        failures.len(),
        errors.len()
    );
    Err(Error::new(kind, message))
}
