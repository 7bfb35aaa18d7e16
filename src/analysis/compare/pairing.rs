//! Which old runs answer to which new ones.

use std::collections::{BTreeMap, HashMap};

use crate::analysis::stored::facts::Facts;
use crate::analysis::stored::{Stored, WORKLOAD};
use crate::model::report::Outcome;

/// The runs of one side that share test, path, settings and labels. Several results of one size are repeats.
pub struct Experiment<'a> {
    runs: Vec<&'a Stored>,
    identity: Identity<'a>,
    /// By size. Results that were cut short are left out.
    pub results: BTreeMap<u32, Vec<&'a Outcome>>,
}

type Identity<'a> = Vec<(&'a String, &'a String)>;
type Pair<'a> = (Option<&'a Experiment<'a>>, Option<&'a Experiment<'a>>);

impl<'a> Experiment<'a> {
    pub fn first(&self) -> &'a Stored {
        self.runs[0]
    }

    pub fn name(&self) -> String {
        match self.runs.len() {
            1 => self.first().name.clone(),
            count => format!("{} and {} more", self.first().name, count - 1),
        }
    }

    pub fn sizes(&self) -> impl Iterator<Item = u32> {
        self.results.keys().copied()
    }
}

fn identity(facts: &Facts) -> Identity<'_> {
    let identifies = |key: &str| match key.split_once('.') {
        Some(("settings", name)) => !matches!(name, "sizes_bytes" | "repeat"),
        Some(("local" | "remote", name)) => {
            matches!(
                name,
                "host" | "device" | "port" | "program" | "features.memory" | "features.posting"
            )
        }
        _ => true,
    };
    facts.iter().filter(|(key, _)| identifies(key)).collect()
}

pub fn experiments(runs: &[Stored]) -> Vec<Experiment<'_>> {
    let (mut experiments, mut places) = (Vec::new(), HashMap::new());
    for run in runs {
        let identity = identity(&run.facts);
        let place = *places
            .entry((run.test(), identity.clone()))
            .or_insert(experiments.len());
        if place == experiments.len() {
            experiments.push(Experiment {
                runs: Vec::new(),
                identity,
                results: BTreeMap::new(),
            });
        }
        experiments[place].runs.push(run);
        for outcome in run.results().iter().filter(|outcome| !outcome.partial) {
            experiments[place]
                .results
                .entry(outcome.size_bytes)
                .or_default()
                .push(outcome);
        }
    }
    experiments
}

/// The workload settings that both files record, and on which they disagree.
fn conflicts<'a>(
    a: &'a Stored,
    b: &'a Stored,
    ignored: &'a [String],
) -> impl Iterator<Item = (&'static str, &'a str, &'a str)> {
    let values = WORKLOAD.into_iter().zip(a.workload.iter().zip(&b.workload));
    let known = values.filter_map(|(key, (a, b))| Some((key, a.as_deref()?, b.as_deref()?)));
    known.filter(|(key, a, b)| a != b && !ignored.iter().any(|name| name == key))
}

/// Every experiment once: the old ones in order, each with its match if it has one, then the new ones left over.
pub fn pairs<'a>(
    olds: &'a [Experiment],
    news: &'a [Experiment],
    ignored: &[String],
) -> Vec<Pair<'a>> {
    let mut partners = vec![None; olds.len()];
    let mut taken = vec![false; news.len()];
    let twins: HashMap<_, _> = news
        .iter()
        .enumerate()
        .map(|(at, new)| ((new.first().test(), &new.identity), at))
        .collect();
    for (partner, old) in partners.iter_mut().zip(olds) {
        *partner = twins.get(&(old.first().test(), &old.identity)).copied();
        partner.iter().for_each(|at| taken[*at] = true);
    }

    // Of the rest, those with the same workload and a size in common pair off, the most alike first.
    let mut numbers = HashMap::new();
    let mut numbered = |side: &'a [Experiment]| -> Vec<Vec<usize>> {
        let mut number = |fact| {
            let next = numbers.len();
            *numbers.entry(fact).or_insert(next)
        };
        side.iter()
            .map(|experiment| experiment.identity.iter().map(&mut number).collect())
            .collect()
    };
    let (old_facts, new_facts) = (numbered(olds), numbered(news));
    let mut candidates = Vec::new();
    for (old_at, old) in olds
        .iter()
        .enumerate()
        .filter(|(at, _)| partners[*at].is_none())
    {
        let mut holds = vec![false; numbers.len()];
        old_facts[old_at]
            .iter()
            .for_each(|fact| holds[*fact] = true);
        for (new_at, new) in news.iter().enumerate().filter(|(at, _)| !taken[*at]) {
            let (a, b) = (old.first(), new.first());
            if a.test() == b.test() && conflicts(a, b, ignored).next().is_none() {
                let shared = new_facts[new_at]
                    .iter()
                    .filter(|fact| holds[**fact])
                    .count();
                let unlike = old.identity.len() + new.identity.len() - 2 * shared;
                let no_common_size = !old.sizes().any(|size| new.results.contains_key(&size));
                candidates.push((no_common_size, unlike, a.name != b.name, old_at, new_at));
            }
        }
    }
    candidates.sort_unstable();
    for (.., old_at, new_at) in candidates {
        if partners[old_at].is_none() && !taken[new_at] {
            (partners[old_at], taken[new_at]) = (Some(new_at), true);
        }
    }

    let matched = olds
        .iter()
        .zip(partners)
        .map(|(old, partner)| (Some(old), partner.map(|at| &news[at])));
    matched
        .chain(
            news.iter()
                .zip(taken)
                .filter(|(_, taken)| !taken)
                .map(|(new, _)| (None, Some(new))),
        )
        .collect()
}

pub fn why_unmatched(only: &Experiment, others: &[Experiment], ignored: &[String]) -> String {
    let run = only.first();
    let same_test = others
        .iter()
        .map(Experiment::first)
        .filter(|other| other.test() == run.test());
    let Some(nearest) = same_test.min_by_key(|other| conflicts(run, other, ignored).count()) else {
        return format!("that side has no {} run", run.test());
    };
    let shown = |value: &str| if value.is_empty() { "none" } else { value }.to_owned();
    let conflicts = conflicts(run, nearest, ignored)
        .map(|(key, here, there)| format!("{key} {} against {}", shown(here), shown(there)));
    match conflicts.collect::<Vec<_>>().join(", ") {
        conflicts if conflicts.is_empty() => "each run like it has a closer match".into(),
        conflicts => format!("it has {conflicts} in {}", nearest.path),
    }
}
