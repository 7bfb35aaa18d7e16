//! Two cluster runs against each other: the median, each host, and each flow.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde_json::json;

use super::change::{Change, Judgement};
use super::{Comparison, Difference, Missing, Rules, WORKLOAD};
use crate::analysis::stored::StoredCluster;
use crate::analysis::stored::facts::{self, Facts};
use crate::model::report::Finding;
use crate::model::report::cluster::{Cluster, Flow, Purpose, Standing};
use crate::text::number::counted;

/// Past this many hosts or flows, only the worst regressions among them are listed.
const MAX_LISTED: usize = 32;

/// What must agree for two runs to be compared.
fn workload(cluster: &Cluster, rules: &Rules) -> Facts {
    let settings = json!(cluster.settings);
    let mut facts = facts::flatten(
        "",
        &json!({"test": cluster.test, "pattern": cluster.pattern}),
    );
    let keys = WORKLOAD
        .into_iter()
        .filter(|key| !rules.ignored.iter().any(|ignored| ignored == key));
    keys.chain(["sizes_bytes"])
        .for_each(|key| facts::add(&mut facts, key, &settings[key]));
    facts
}

/// Hosts keep their names when a launcher deals out other ranks. Ranks that share a host have only their numbers.
fn identities(cluster: &Cluster) -> Vec<String> {
    let mut seen = HashSet::new();
    let are_distinct = cluster
        .ranks
        .iter()
        .filter_map(|rank| rank.host.as_ref())
        .all(|host| seen.insert(host));
    let identity = |rank| {
        cluster
            .host(rank)
            .filter(|_| are_distinct)
            .map_or(format!("rank {rank}"), Into::into)
    };
    (0..cluster.ranks.len() as u32).map(identity).collect()
}

/// A flow that was slow only in its round counts with its retest, unless it shared ports there.
fn figure(cluster: &Cluster, flow: &Flow) -> Option<f64> {
    let recovered = flow.verdict == Some(Standing::Recovered) && !cluster.pattern.shares_ports();
    let retests = cluster
        .retests
        .iter()
        .filter(|retest| retest.purpose == Purpose::Repeat);
    let again = recovered.then(|| {
        retests
            .map(|retest| &retest.flow)
            .find(|again| again.link() == flow.link())
    });
    cluster.figure(again.flatten().unwrap_or(flow))
}

/// Adds to `comparison`, and returns the reasons to fail that are not among its changes.
pub fn compare(
    comparison: &mut Comparison,
    olds: &[StoredCluster],
    news: &[StoredCluster],
    rules: &Rules,
) -> Vec<Finding> {
    let (mut unmatched, mut findings): (Vec<&StoredCluster>, _) =
        (news.iter().collect(), Vec::new());
    let lone = |missing_from, run: &StoredCluster| {
        let wanted = facts::listed(&workload(&run.report.body, rules));
        missing(
            missing_from,
            run,
            format!("that side has no cluster run with {wanted}"),
        )
    };
    for old in olds {
        let matches = |new: &&StoredCluster| {
            workload(&new.report.body, rules) == workload(&old.report.body, rules)
        };
        let namesake = unmatched
            .iter()
            .position(|new| matches(new) && new.name == old.name);
        match namesake.or_else(|| unmatched.iter().position(matches)) {
            Some(place) => {
                findings.extend(add_pair(comparison, old, unmatched.remove(place), rules))
            }
            None => comparison.missing.push(lone("new", old)),
        }
    }
    comparison
        .missing
        .extend(unmatched.into_iter().map(|new| lone("old", new)));
    findings
}

fn missing(missing_from: &'static str, run: &StoredCluster, reason: String) -> Missing {
    let cluster = &run.report.body;
    Missing {
        missing_from,
        run: run.name.clone(),
        test: cluster.test.clone(),
        sizes_bytes: vec![size(cluster)],
        reason,
    }
}

fn size(cluster: &Cluster) -> u32 {
    cluster
        .flows
        .iter()
        .find_map(|flow| flow.size_bytes)
        .unwrap_or(0)
}

fn add_pair(
    comparison: &mut Comparison,
    old: &StoredCluster,
    new: &StoredCluster,
    rules: &Rules,
) -> Vec<Finding> {
    let (before, after, mut findings) = (&old.report.body, &new.report.body, Vec::new());
    let (old_hosts, new_hosts) = (identities(before), identities(after));
    let by_host: HashMap<&String, u32> = old_hosts.iter().zip(0..).collect();
    let old_rank: Vec<Option<u32>> = new_hosts
        .iter()
        .map(|host| by_host.get(host).copied())
        .collect();
    let size_bytes = size(after);
    let change = |subject: String, old_figure, new_figure| Change {
        old_run: old.name.clone(),
        new_run: format!("{}: {subject}", new.name),
        test: after.test.clone(),
        ..Change::of_flows(
            after.is_latency(),
            size_bytes,
            old_figure,
            new_figure,
            rules,
        )
    };
    let mut list =
        |noun: &str, mut figures: Vec<(usize, f64, f64)>, subject: &dyn Fn(usize) -> String| {
            let count = figures.len();
            if count > MAX_LISTED {
                let verdict =
                    |old, new| Change::of_flows(after.is_latency(), 0, old, new, rules).verdict;
                figures.retain(|&(_, old, new)| verdict(old, new) == Judgement::Regression);
                figures.sort_by(|a, b| after.speed(a.2 / a.1).total_cmp(&after.speed(b.2 / b.1)));
            }
            if figures.len() > MAX_LISTED {
                let message = format!(
                    "{}: {} of {count} {noun} regressed; the worst {MAX_LISTED} are listed",
                    new.name,
                    figures.len()
                );
                findings.push(Finding::new(
                    "more_regressions",
                    message,
                    "Set the heat maps of `rdmabench report` side by side.",
                ));
            }
            comparison.changes.extend(
                figures
                    .into_iter()
                    .take(MAX_LISTED)
                    .map(|(index, old, new)| change(subject(index), old, new)),
            );
        };
    list(
        "medians",
        Vec::from_iter(
            before
                .median()
                .zip(after.median())
                .map(|(old, new)| (0, old, new)),
        ),
        &|_| "median".into(),
    );

    let mut olds: HashMap<_, _> = before
        .flows
        .iter()
        .filter_map(|flow| Some(((flow.link().from, flow.link().to), figure(before, flow)?)))
        .collect();
    let (mut flows, mut sums, mut failed, mut added) = (Vec::new(), BTreeMap::new(), Vec::new(), 0);
    for (index, flow) in after.flows.iter().enumerate() {
        let ends = [flow.link().from, flow.link().to]
            .map(|(rank, rail)| Some((old_rank[rank as usize]?, rail)));
        // With other ranks, a pair may have run the other way.
        let counterpart = ends[0].zip(ends[1]).and_then(|(from, to)| {
            olds.remove(&(from, to))
                .or_else(|| olds.remove(&(to, from)))
        });
        match (counterpart, figure(after, flow)) {
            (Some(old), Some(new)) => {
                flows.push((index, old, new));
                for rank in [flow.from_rank, flow.to_rank] {
                    let sum = sums.entry(rank as usize).or_insert((0.0, 0.0, 0.0));
                    *sum = (sum.0 + old, sum.1 + new, sum.2 + 1.0);
                }
            }
            (Some(_), None) => failed.push(flow),
            (None, found) => added += usize::from(found.is_some()),
        }
    }
    let hosts = sums
        .into_iter()
        .map(|(rank, (old, new, count))| (rank, old / count, new / count));
    list("hosts", hosts.collect(), &|rank| {
        format!("mean of {}", new_hosts[rank])
    });
    list("flows", flows, &|index| {
        after.link_name(after.flows[index].link())
    });

    if let Some(first) = failed.first() {
        let (count, example) = (counted(failed.len(), "flow"), after.link_name(first.link()));
        let message = format!(
            "{}: {count} that ran before now failed, such as {example}",
            new.name
        );
        findings.push(Finding::new(
            "flows_failed",
            message,
            "Read the findings of the new run.",
        ));
    }
    for (side, has, count) in [("new", old, olds.len()), ("old", new, added)] {
        let reason = || format!("that side lacks {} of it", counted(count, "flow"));
        comparison
            .missing
            .extend((count > 0).then(|| missing(side, has, reason())));
    }
    add_differences(comparison, before, new, &old_rank, &new_hosts);
    findings
}

/// In the settings, and in each host's kernel, firmware and link.
fn add_differences(
    comparison: &mut Comparison,
    before: &Cluster,
    new: &StoredCluster,
    old_rank: &[Option<u32>],
    hosts: &[String],
) {
    let after = &new.report.body;
    let of_run = |cluster: &Cluster| {
        facts::flatten(
            "",
            &json!({"settings": cluster.settings, "labels": cluster.labels}),
        )
    };
    let of_host = |cluster: &Cluster, rank: usize| {
        let rank = &cluster.ranks[rank];
        let adapters: Vec<_> = rank
            .rails
            .iter()
            .flatten()
            .map(|rail| &rail.adapter)
            .collect();
        facts::flatten("", &json!({"system": rank.system, "adapter": adapters}))
    };
    let matched = old_rank.iter().enumerate().filter_map(|(rank, old)| {
        Some((
            &hosts[rank],
            of_host(before, (*old)? as usize),
            of_host(after, rank),
        ))
    });
    let mut differences: BTreeMap<_, Vec<String>> = BTreeMap::new();
    for (subject, old, new) in [(&new.name, of_run(before), of_run(after))]
        .into_iter()
        .chain(matched)
    {
        for key in facts::differing(&[&old, &new]) {
            differences
                .entry((key.to_owned(), old.get(key).cloned(), new.get(key).cloned()))
                .or_default()
                .push(subject.clone());
        }
    }
    comparison
        .differences
        .extend(
            differences
                .into_iter()
                .map(|((key, old, new), runs)| Difference {
                    key,
                    old,
                    new,
                    runs,
                }),
        );
}
