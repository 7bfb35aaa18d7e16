//! Two sets of runs against each other: what changed, what differs in their set-ups, and what is missing.

pub mod change;
mod cluster;
mod pairing;

use std::collections::BTreeMap;

use serde::Serialize;

use self::change::{Change, Judgement};
use self::pairing::Experiment;
use super::stored::Documents;
pub use super::stored::WORKLOAD;
use super::stored::facts;
use crate::model::report::{Document, Finding};

pub struct Rules {
    pub tolerance_percent: f64,
    /// For p99, which is noisier than a median.
    pub tail_tolerance_percent: f64,
    /// Those of [`WORKLOAD`] that may differ between matched runs.
    pub ignored: Vec<String>,
    pub fail_on_missing: bool,
}

#[derive(Default, Serialize)]
pub struct Comparison {
    pub passed: bool,
    pub tolerance_percent: f64,
    pub tail_tolerance_percent: f64,
    pub changes: Vec<Change>,
    pub differences: Vec<Difference>,
    pub missing: Vec<Missing>,
}

/// One fact on which matched runs disagree.
#[derive(Serialize)]
pub struct Difference {
    pub key: String,
    pub old: Option<String>,
    pub new: Option<String>,
    /// The new runs that it concerns.
    pub runs: Vec<String>,
}

#[derive(Serialize)]
pub struct Missing {
    /// `old` or `new`: the side that lacks it.
    pub missing_from: &'static str,
    pub run: String,
    pub test: String,
    pub sizes_bytes: Vec<u32>,
    pub reason: String,
}

pub fn compare(old: &Documents, new: &Documents, rules: &Rules) -> Document<Comparison> {
    let Rules {
        tolerance_percent,
        tail_tolerance_percent,
        ..
    } = *rules;
    let mut comparison = Comparison {
        tolerance_percent,
        tail_tolerance_percent,
        ..Default::default()
    };
    let (olds, news) = (
        pairing::experiments(&old.runs),
        pairing::experiments(&new.runs),
    );
    let pairs = pairing::pairs(&olds, &news, &rules.ignored);
    let mut differences: BTreeMap<_, Vec<String>> = BTreeMap::new();
    for &(old, new) in &pairs {
        match (old, new) {
            (Some(old), Some(new)) => {
                comparison.add_pair(old, new, rules);
                set_up_differences(old, new)
                    .for_each(|fact| differences.entry(fact).or_default().push(new.name()));
            }
            (Some(only), None) => comparison.add_missing(
                "new",
                only,
                only.sizes().collect(),
                pairing::why_unmatched(only, &news, &rules.ignored),
            ),
            (None, Some(only)) => comparison.add_missing(
                "old",
                only,
                only.sizes().collect(),
                pairing::why_unmatched(only, &olds, &rules.ignored),
            ),
            (None, None) => {}
        }
    }
    let difference =
        |((key, old, new), runs): ((&str, Option<&String>, Option<&String>), _)| Difference {
            key: key.into(),
            old: old.cloned(),
            new: new.cloned(),
            runs,
        };
    comparison.differences = differences.into_iter().map(difference).collect();

    let of_clusters = cluster::compare(&mut comparison, &old.clusters, &new.clusters, rules);

    let mut document = Document::new(comparison);
    document.findings = [
        reasons_to_fail(&document.body, old, new, rules),
        of_clusters,
    ]
    .concat();
    document.body.passed = document.findings.is_empty();
    document
}

impl Comparison {
    fn add_pair(&mut self, old: &Experiment, new: &Experiment, rules: &Rules) {
        for (size_bytes, before) in &old.results {
            let Some(after) = new.results.get(size_bytes) else {
                continue;
            };
            for mut change in change::changes(before, after, rules) {
                (change.old_run, change.new_run, change.test) =
                    (old.name(), new.name(), new.first().test().into());
                self.changes.push(change);
            }
        }
        for (side, has, lacks) in [("new", old, new), ("old", new, old)] {
            let sizes = has
                .sizes()
                .filter(|size| !lacks.results.contains_key(size))
                .collect();
            self.add_missing(
                side,
                has,
                sizes,
                format!("{} has no whole result of that size", lacks.first().path),
            );
        }
    }

    fn add_missing(
        &mut self,
        missing_from: &'static str,
        run: &Experiment,
        sizes_bytes: Vec<u32>,
        reason: String,
    ) {
        if !sizes_bytes.is_empty() {
            self.missing.push(Missing {
                missing_from,
                run: run.name(),
                test: run.first().test().into(),
                sizes_bytes,
                reason,
            });
        }
    }
}

fn set_up_differences<'a>(
    old: &Experiment<'a>,
    new: &Experiment<'a>,
) -> impl Iterator<Item = (&'a str, Option<&'a String>, Option<&'a String>)> {
    let (old, new) = (old.first(), new.first());
    // perftest records far less, and what it leaves out is no difference.
    let one_program = old.is_perftest() == new.is_perftest();
    let values = facts::differing(&[&old.facts, &new.facts])
        .into_iter()
        .map(|key| (key, old.facts.get(key), new.facts.get(key)));
    values.filter(move |(_, old, new)| one_program || (old.is_some() && new.is_some()))
}

fn reasons_to_fail(
    comparison: &Comparison,
    old: &Documents,
    new: &Documents,
    rules: &Rules,
) -> Vec<Finding> {
    let mut findings = Vec::new();
    for change in comparison
        .changes
        .iter()
        .filter(|change| change.verdict == Judgement::Regression)
    {
        let advice = "Look at what differs between the set-ups. Run both with --repeat to tell noise from change.";
        findings.push(
            Finding::new("regression", change.to_string(), advice)
                .with("metric", change.metric)
                .with("size_bytes", change.size_bytes),
        );
    }
    for (side, documents) in [("old", old), ("new", new)] {
        for (path, trouble) in documents.incomplete() {
            let message = format!("the {side} run {path} is incomplete: {trouble}");
            findings.push(
                Finding::new("incomplete_run", message, "Run that test again.").with("file", path),
            );
        }
    }
    if comparison.changes.is_empty() {
        let advice = "Compare runs of one test, size and workload, or name a setting that may differ with --ignore.";
        findings.push(Finding::new(
            "nothing_compared",
            "no result of the new runs matches one of the old",
            advice,
        ));
    }
    for missing in comparison
        .missing
        .iter()
        .filter(|missing| rules.fail_on_missing && missing.missing_from == "new")
    {
        findings.push(Finding::new(
            "missing_result",
            missing.to_string(),
            "Run it, or drop it from the old set.",
        ));
    }
    findings
}
