//! `--baseline`: each run against the stored runs of the same case and combination, by the rules of `compare`.

use std::collections::HashMap;
use std::path::Path;

use serde_json::json;

use crate::analysis::compare::change::{Change, Judgement, changes};
use crate::analysis::compare::{Rules, WORKLOAD};
use crate::model::error::{Result, bail};
use crate::model::report::{Outcome, Report, Run, Verdict};
use crate::text::number::figure;

const CHECK: &str = "baseline";

pub struct Baseline {
    /// By title. A folder of several nights gives several runs, which count as repeats.
    runs: HashMap<String, Vec<Run>>,
    rules: Rules,
}

impl Baseline {
    /// Fails unless it has a result for one of `titles`, since a gate that compares nothing would always pass.
    pub fn load(path: &Path, rules: Rules, titles: &[String]) -> Result<Self> {
        let mut runs: HashMap<String, Vec<Run>> = HashMap::new();
        for stored in crate::load::load(&[path.into()])?.runs {
            let run = stored.report.body;
            if let Some(title) = run.case_title()
                && whole_results(&run).next().is_some()
            {
                runs.entry(title).or_default().push(run);
            }
        }
        if !titles.iter().any(|title| runs.contains_key(title)) {
            bail!(
                Usage,
                "--baseline {} has no result for any case of this suite; give the --json file of an earlier run of it",
                path.display()
            );
        }
        Ok(Self { runs, rules })
    }

    /// Adds a verdict for each figure that both have. Returns a remark on what the baseline lacks.
    pub fn judge(&self, report: &mut Report) -> Option<String> {
        let run = &mut report.body;
        whole_results(run).next()?;
        let title = run.case_title().unwrap_or_default();
        let Some(stored) = self.runs.get(&title) else {
            return Some(format!(
                "the baseline has no run '{title}', so that was not compared"
            ));
        };
        let is_alike = |old: &&Run| difference(old, run).is_none();
        let olds: Vec<&Run> = stored.iter().filter(is_alike).collect();
        let mut verdicts = Vec::new();
        let mut new_sizes = Vec::new();
        for new in whole_results(run) {
            let results = olds.iter().flat_map(|old| whole_results(old));
            let old: Vec<_> = results
                .filter(|old| old.size_bytes == new.size_bytes)
                .collect();
            if old.is_empty() {
                new_sizes.push(new.size_bytes.to_string());
            } else {
                verdicts.extend(changes(&old, &[new], &self.rules).iter().map(verdict));
            }
        }
        if verdicts.is_empty() {
            // The case has changed under its old name. A pass would claim a comparison that was never made.
            let reason = difference(&stored[0], run).unwrap_or("it has none of these sizes".into());
            run.verdicts.push(Verdict {
                check: CHECK.into(),
                message: format!(
                    "--baseline could not be checked: {reason}; record a new baseline"
                ),
                ..Verdict::default()
            });
            return None;
        }
        run.verdicts.extend(verdicts);
        let sizes = new_sizes.join(", ");
        (!sizes.is_empty())
            .then(|| format!("the baseline has no result of '{title}' at {sizes} bytes"))
    }
}

fn whole_results(run: &Run) -> impl Iterator<Item = &Outcome> {
    run.results.iter().filter(|outcome| !outcome.partial)
}

/// The first thing that makes two runs different experiments.
fn difference(old: &Run, new: &Run) -> Option<String> {
    if old.test != new.test {
        return Some(format!(
            "its test is {}",
            old.test.as_deref().unwrap_or("unknown")
        ));
    }
    let (before, now) = (json!(old.settings), json!(new.settings));
    let key = WORKLOAD.into_iter().find(|&key| before[key] != now[key])?;
    Some(format!(
        "it has {key} {}, and this run has {}",
        before[key], now[key]
    ))
}

/// Its limit is the baseline's own figure.
fn verdict(change: &Change) -> Verdict {
    let judgement = match change.verdict {
        Judgement::Regression => "a regression",
        Judgement::Improvement => "an improvement",
        Judgement::WithinTolerance => "within the tolerance",
        Judgement::WithinSpread => "within the spread of the repeats",
    };
    let percent = change.change_percent;
    let percent = percent.map_or(String::new(), |percent| format!(" ({percent:+.1}%)"));
    Verdict {
        check: format!("{CHECK}-{}", change.metric),
        size_bytes: change.size_bytes,
        unit: change.caption.into(),
        limit: change.old,
        measured: Some(change.new),
        passed: change.verdict != Judgement::Regression,
        message: format!(
            "{} at {} bytes went from the baseline's {} to {}{percent}: {judgement}",
            change.caption,
            change.size_bytes,
            figure(change.old),
            figure(change.new)
        ),
    }
}
