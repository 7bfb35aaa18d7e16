//! Two cluster runs against each other: the median, each host, and each flow.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde_json::json;

use super::change::{Change, Judgement};
use super::{ChangedFacts, Code, Comparison, Missing, Rules, RunSet, WORKLOAD, changed_facts};
use crate::analysis::stored::StoredCluster;
use crate::analysis::stored::facts::{self, Facts};
use crate::model::report::Finding;
use crate::model::report::cluster::{Cluster, Flow, Link, Purpose, Standing};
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
    for key in WORKLOAD {
        if !rules.ignored.iter().any(|ignored| ignored == key) {
            facts::add(&mut facts, key, &settings[key]);
        }
    }
    facts::add(&mut facts, "sizes_bytes", &settings["sizes_bytes"]);
    facts
}

/// What each rank is known by from one run to the next. That is its host, since a launcher may deal
/// out other ranks each time. If ranks share a host, only their numbers tell them apart.
fn identities(cluster: &Cluster) -> Vec<String> {
    let mut seen = HashSet::new();
    let mut hosts = cluster.ranks.iter().filter_map(|rank| rank.host.as_ref());
    let hosts_are_distinct = hosts.all(|host| seen.insert(host));
    let identity = |rank| match cluster.host(rank) {
        Some(host) if hosts_are_distinct => host.into(),
        _ => format!("rank {rank}"),
    };
    (0..cluster.ranks.len() as u32).map(identity).collect()
}

/// A flow that was slow only in its round counts with the figure of its retest. That would flatter
/// it in a pattern whose flows share ports.
fn figure(cluster: &Cluster, flow: &Flow) -> Option<f64> {
    if flow.verdict == Some(Standing::Recovered) && !cluster.pattern.shares_ports() {
        for retest in &cluster.retests {
            if retest.purpose == Purpose::Repeat && retest.flow.link() == flow.link() {
                return cluster.figure(&retest.flow);
            }
        }
    }
    cluster.figure(flow)
}

/// Adds to `comparison`, and returns the reasons to fail that are not among its changes.
pub fn compare(
    comparison: &mut Comparison,
    olds: &[StoredCluster],
    news: &[StoredCluster],
    rules: &Rules,
) -> Vec<Finding> {
    let mut unmatched: Vec<&StoredCluster> = news.iter().collect();
    let mut findings = Vec::new();
    for old in olds {
        let wanted = workload(&old.report.body, rules);
        let matches = |new: &&StoredCluster| workload(&new.report.body, rules) == wanted;
        let namesake = unmatched
            .iter()
            .position(|new| matches(new) && new.name == old.name);
        match namesake.or_else(|| unmatched.iter().position(matches)) {
            Some(index) => {
                let pair = ClusterPair::new(old, unmatched.remove(index), rules);
                pair.add_to(comparison, &mut findings);
            }
            None => comparison
                .missing
                .push(missing_run(RunSet::New, old, rules)),
        }
    }
    for new in unmatched {
        comparison
            .missing
            .push(missing_run(RunSet::Old, new, rules));
    }
    findings
}

fn missing_run(missing_from: RunSet, run: &StoredCluster, rules: &Rules) -> Missing {
    let wanted = facts::listed(&workload(&run.report.body, rules));
    missing(
        missing_from,
        run,
        format!("that side has no cluster run with {wanted}"),
    )
}

fn missing_flows(missing_from: RunSet, run: &StoredCluster, count: usize) -> Missing {
    missing(
        missing_from,
        run,
        format!("that side lacks {} of it", counted(count, "flow")),
    )
}

fn missing(missing_from: RunSet, run: &StoredCluster, reason: String) -> Missing {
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

/// The old and new figure of a host or a flow.
struct Figures<Subject> {
    subject: Subject,
    old: f64,
    new: f64,
}

#[derive(Default)]
struct MatchedFlows {
    in_both: Vec<Figures<Link>>,
    /// Those that gave a figure only in the old run.
    now_failed: Vec<Link>,
    only_old: usize,
    only_new: usize,
}

/// The mean of each rank's flows, for the ranks of the new run.
fn host_means(flows: &[Figures<Link>]) -> Vec<Figures<u32>> {
    #[derive(Default)]
    struct Sums {
        old: f64,
        new: f64,
        count: f64,
    }
    let mut by_rank = BTreeMap::<u32, Sums>::new();
    for flow in flows {
        for (rank, _) in [flow.subject.from, flow.subject.to] {
            let sums = by_rank.entry(rank).or_default();
            sums.old += flow.old;
            sums.new += flow.new;
            sums.count += 1.0;
        }
    }
    let means = by_rank.into_iter().map(|(rank, sums)| Figures {
        subject: rank,
        old: sums.old / sums.count,
        new: sums.new / sums.count,
    });
    means.collect()
}

/// Two runs of the same workload.
struct ClusterPair<'a> {
    old: &'a StoredCluster,
    new: &'a StoredCluster,
    rules: &'a Rules,
    size_bytes: u32,
    /// By new rank.
    hosts: Vec<String>,
    /// By new rank, the rank that its host had in the old run.
    old_ranks: Vec<Option<u32>>,
}

impl<'a> ClusterPair<'a> {
    fn new(old: &'a StoredCluster, new: &'a StoredCluster, rules: &'a Rules) -> Self {
        let old_by_host: HashMap<String, u32> =
            identities(&old.report.body).into_iter().zip(0..).collect();
        let hosts = identities(&new.report.body);
        let old_ranks = hosts
            .iter()
            .map(|host| old_by_host.get(host).copied())
            .collect();
        Self {
            old,
            new,
            rules,
            size_bytes: size(&new.report.body),
            hosts,
            old_ranks,
        }
    }

    fn add_to(&self, comparison: &mut Comparison, findings: &mut Vec<Finding>) {
        let after = &self.new.report.body;
        if let (Some(old), Some(new)) = (self.old.report.body.median(), after.median()) {
            comparison.changes.push(self.change("median", old, new));
        }

        let mut flows = self.match_flows();
        let mut hosts = host_means(&flows.in_both);
        findings.extend(self.shorten(&mut hosts, "hosts"));
        for Figures {
            subject: rank,
            old,
            new,
        } in hosts
        {
            let name = format!("mean of {}", self.hosts[rank as usize]);
            comparison.changes.push(self.change(&name, old, new));
        }
        findings.extend(self.shorten(&mut flows.in_both, "flows"));
        for Figures {
            subject: link,
            old,
            new,
        } in flows.in_both
        {
            comparison
                .changes
                .push(self.change(&after.link_name(link), old, new));
        }

        if let Some(&first) = flows.now_failed.first() {
            let count = counted(flows.now_failed.len(), "flow");
            let example = after.link_name(first);
            let message = format!(
                "{}: {count} that ran before now failed, such as {example}",
                self.new.name
            );
            let advice = "Read the findings of the new run.";
            findings.push(Finding::new(Code::FlowsFailed, message, advice));
        }
        if flows.only_old > 0 {
            comparison
                .missing
                .push(missing_flows(RunSet::New, self.old, flows.only_old));
        }
        if flows.only_new > 0 {
            comparison
                .missing
                .push(missing_flows(RunSet::Old, self.new, flows.only_new));
        }
        self.changed_facts().add_to(comparison);
    }

    fn judge(&self, old: f64, new: f64) -> Change {
        Change::of_flows(
            self.new.report.body.is_latency(),
            self.size_bytes,
            old,
            new,
            self.rules,
        )
    }

    fn change(&self, subject: &str, old: f64, new: f64) -> Change {
        Change {
            old_run: self.old.name.clone(),
            new_run: format!("{}: {subject}", self.new.name),
            test: self.new.report.body.test.clone(),
            ..self.judge(old, new)
        }
    }

    /// Cuts a long list down to its worst regressions. Returns a finding if some of them are left out.
    fn shorten<Subject>(&self, list: &mut Vec<Figures<Subject>>, noun: &str) -> Option<Finding> {
        let count = list.len();
        if count <= MAX_LISTED {
            return None;
        }
        list.retain(|figures| {
            self.judge(figures.old, figures.new).verdict == Judgement::Regression
        });
        let speedup =
            |figures: &Figures<Subject>| self.new.report.body.speed(figures.new / figures.old);
        list.sort_by(|one, other| speedup(one).total_cmp(&speedup(other)));
        let regressed = list.len();
        if regressed <= MAX_LISTED {
            return None;
        }
        list.truncate(MAX_LISTED);
        let message = format!(
            "{}: {regressed} of {count} {noun} regressed; the worst {MAX_LISTED} are listed",
            self.new.name
        );
        let advice = "Set the heat maps of `rdmabench report` side by side.";
        Some(Finding::new(Code::MoreRegressions, message, advice))
    }

    fn match_flows(&self) -> MatchedFlows {
        let before = &self.old.report.body;
        let after = &self.new.report.body;
        let mut old_figures = HashMap::new();
        for flow in &before.flows {
            if let Some(figure) = figure(before, flow) {
                old_figures.insert(flow.link(), figure);
            }
        }
        let mut matched = MatchedFlows::default();
        for flow in &after.flows {
            let link = flow.link();
            match (
                self.take_old_figure(&mut old_figures, flow),
                figure(after, flow),
            ) {
                (Some(old), Some(new)) => matched.in_both.push(Figures {
                    subject: link,
                    old,
                    new,
                }),
                (Some(_), None) => matched.now_failed.push(link),
                (None, Some(_)) => matched.only_new += 1,
                (None, None) => {}
            }
        }
        matched.only_old = old_figures.len();
        matched
    }

    fn take_old_figure(&self, old_figures: &mut HashMap<Link, f64>, flow: &Flow) -> Option<f64> {
        let from = (self.old_ranks[flow.from_rank as usize]?, flow.from_rail);
        let to = (self.old_ranks[flow.to_rank as usize]?, flow.to_rail);
        // When its hosts had other ranks, the flow may have run the other way.
        let reversed = Link { from: to, to: from };
        old_figures
            .remove(&Link { from, to })
            .or_else(|| old_figures.remove(&reversed))
    }

    /// In the settings, and in each host's kernel, firmware and link.
    fn changed_facts(&self) -> ChangedFacts {
        let before = &self.old.report.body;
        let after = &self.new.report.body;
        let mut changed = ChangedFacts::default();
        changed.add(
            &self.new.name,
            changed_facts(&run_facts(before), &run_facts(after)),
        );
        for (rank, &old_rank) in self.old_ranks.iter().enumerate() {
            if let Some(old_rank) = old_rank {
                let old = host_facts(before, old_rank as usize);
                let new = host_facts(after, rank);
                changed.add(&self.hosts[rank], changed_facts(&old, &new));
            }
        }
        changed
    }
}

fn run_facts(cluster: &Cluster) -> Facts {
    facts::flatten(
        "",
        &json!({"settings": cluster.settings, "labels": cluster.labels}),
    )
}

fn host_facts(cluster: &Cluster, rank: usize) -> Facts {
    let rank = &cluster.ranks[rank];
    let adapters: Vec<_> = rank
        .rails
        .iter()
        .flatten()
        .map(|rail| &rail.adapter)
        .collect();
    facts::flatten("", &json!({"system": rank.system, "adapter": adapters}))
}
