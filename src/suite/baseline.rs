//! `--baseline`: each run against the stored run of the same case and combination, by the rules of `compare`.

use std::collections::HashMap;
use std::path::Path;

use serde_json::{Map, json};

use crate::analysis::compare::change::{Change, Judgement};
use crate::analysis::compare::{Rules, RunSet, compare};
use crate::analysis::stored::{Documents, Stored};
use crate::model::error::{Result, bail};
use crate::model::report::{Report, Verdict};

const CHECK: &str = "baseline";

pub struct Baseline {
    /// By title. A folder of several nights gives several runs, which count as repeats.
    runs: HashMap<String, Documents>,
    rules: Rules,
}

impl Baseline {
    /// Fails unless it has a result for one of `titles`, since a gate that compares nothing would always pass.
    pub fn load(path: &Path, rules: Rules, titles: &[String]) -> Result<Self> {
        let mut runs: HashMap<String, Documents> = HashMap::new();
        for run in crate::load::load(&[path.into()])?.runs {
            if let Some(title) = run.report.body.case_title()
                && !run.results().is_empty()
            {
                runs.entry(title).or_default().runs.push(run);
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

    /// Adds a verdict for each figure that both have.
    pub fn judge(&self, report: &mut Report) {
        let title = report.body.case_title().unwrap_or_default();
        let Some(old) = self.runs.get(&title) else {
            let note = "the baseline has no result for this run, so it was not compared";
            report.body.notes.push(note.into());
            return;
        };
        if report.body.results.is_empty() {
            return;
        }
        let comparison = compare(old, &as_documents(report), &self.rules).body;
        let verdicts = &mut report.body.verdicts;
        verdicts.extend(comparison.changes.iter().map(verdict));
        if comparison.changes.is_empty() {
            let mut missing = comparison.missing.iter();
            let unmatched = missing.find(|missing| missing.missing_from == RunSet::Old);
            let reason = unmatched.map_or("it has no whole result", |missing| &missing.reason);
            verdicts.push(Verdict {
                check: CHECK.into(),
                message: format!("--baseline could not be checked: {reason}; record a new baseline"),
                ..Verdict::default()
            });
        }
    }
}

/// The report as `load` would give it.
fn as_documents(report: &Report) -> Documents {
    let whole = json!(report.body);
    let mut set_up = Map::new();
    for key in crate::load::SET_UP {
        if let Some(value) = whole.get(key) {
            set_up.insert(key.into(), value.clone());
        }
    }
    Documents {
        runs: vec![Stored::new(report.clone(), &set_up)],
        ..Documents::default()
    }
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
    let figure = crate::text::number::figure;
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
