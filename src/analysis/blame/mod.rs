//! From flows to culprits. It is a pure function of the report, and reads the flows in passes without keeping them.

mod tally;
mod words;
mod yardstick;

use std::collections::BTreeMap;

use tally::{Tally, Worst};
pub use words::absence;
pub use yardstick::{Reference, speed};

use crate::model::error::{Error, Result, bail, error};
use crate::model::plan::MAX_RAILS;
use crate::model::report::Finding;
use crate::model::report::cluster::MAX_RANKS;
use crate::model::report::cluster::{
    Cluster, ClusterReport, Flow, Link, Purpose, Rank, RankState, Standing, Summary,
};

const MAX_WORST: usize = 10;
const MAX_PATHS: usize = 100;

/// Shows every flow to a visitor, as often as it is called.
pub type Flows<'a> = &'a dyn Fn(&mut dyn FnMut(&Flow)) -> Result<()>;

#[derive(Clone, Copy, Default)]
struct Totals {
    flows: u64,
    bad: u64,
    measured: u64,
    sum: f64,
}

pub struct Judgement {
    pub yardstick: Reference,
    /// The flows whose retest would tell most, in that order.
    pub doubts: Vec<Link>,
    /// The best flow of all.
    pub best: Option<Link>,
    tally: Tally,
    totals: Vec<Totals>,
    verdicts: BTreeMap<Standing, u64>,
    worst: Worst,
    /// Bad flows that no host or rail explains.
    paths: Worst,
    /// Flows that failed or missed a threshold in their round, and were good alone.
    only_together: Worst,
    findings: Vec<Finding>,
}

/// A failed flow ranks below any speed.
fn rank_of(cluster: &Cluster, flow: &Flow) -> f64 {
    speed(cluster, flow).unwrap_or(-1.0)
}

/// Every flow's ranks are among the cluster's.
pub fn judge(cluster: &Cluster, flows: Flows) -> Result<Judgement> {
    let mut yardstick = Reference::new(cluster, flows)?;
    let retested = cluster
        .retests
        .iter()
        .map(|retest| retest.flow.from_rail.max(retest.flow.to_rail));
    yardstick.rails = retested
        .map(|rail| usize::from(rail) + 1)
        .fold(yardstick.rails, usize::max);
    let mut judgement = Judgement {
        tally: Tally::new(cluster.ranks.len(), yardstick.rails),
        totals: vec![Totals::default(); cluster.ranks.len()],
        yardstick,
        doubts: Vec::new(),
        best: None,
        verdicts: BTreeMap::new(),
        worst: Worst::default(),
        paths: Worst::default(),
        only_together: Worst::default(),
        findings: Vec::new(),
    };
    judgement.count(cluster, flows)?;
    if judgement.tally.ports.iter().any(|port| port.both.bad > 0) {
        judgement.attribute(cluster, flows)?;
    }
    judgement.findings = words::findings(cluster, &judgement);
    Ok(judgement)
}

/// Judges a report that holds its flows, by its own criteria.
pub fn stored(report: &mut ClusterReport) -> Result<()> {
    let cluster = &mut report.body;
    let all = cluster
        .flows
        .iter()
        .chain(cluster.retests.iter().map(|retest| &retest.flow));
    let highest = |(rank, rail): (u32, u8), flow: &Flow| {
        (
            rank.max(flow.from_rank).max(flow.to_rank),
            rail.max(flow.from_rail).max(flow.to_rail),
        )
    };
    let (rank, rail) = all.fold((0, 0), highest);
    if rank as usize >= MAX_RANKS || cluster.ranks.len() > MAX_RANKS || u32::from(rail) >= MAX_RAILS
    {
        bail!(
            Usage,
            "is past the limit of {MAX_RANKS} ranks with {MAX_RAILS} rails"
        );
    }
    cluster
        .ranks
        .resize_with(cluster.ranks.len().max(rank as usize + 1), Rank::default);
    cluster
        .ranks
        .iter_mut()
        .zip(0..)
        .for_each(|(rank, number)| rank.rank = number);
    let mut flows = std::mem::take(&mut cluster.flows);
    let judgement = judge(cluster, &|visit| {
        flows.iter().for_each(visit);
        Ok(())
    })?;
    flows
        .iter_mut()
        .for_each(|flow| flow.verdict = Some(judgement.yardstick.verdict(cluster, flow)));
    cluster.flows = flows;
    judgement.apply(report);
    Ok(())
}

impl Judgement {
    pub fn bad_flows(&self, end: (u32, u8)) -> u64 {
        self.tally
            .ports
            .get(self.tally.index(end))
            .map_or(0, |port| port.both.bad)
    }

    /// Whether a flow stands out, and no retest has cleared it.
    fn is_bad(&self, verdict: Standing, link: Link) -> bool {
        self.yardstick.stands_out(verdict) && self.yardstick.was_good_alone(link) != Some(true)
    }

    fn count(&mut self, cluster: &Cluster, flows: Flows) -> Result<()> {
        let mut best = 0.0;
        flows(&mut |flow| {
            let (verdict, link, speed) = (
                self.yardstick.verdict(cluster, flow),
                flow.link(),
                rank_of(cluster, flow),
            );
            *self.verdicts.entry(verdict).or_default() += 1;
            if verdict == Standing::Abandoned {
                return;
            }
            let is_bad = self.is_bad(verdict, link);
            self.worst.offer(speed, flow, MAX_WORST);
            self.tally.count(link, is_bad);
            self.tally.plane(link).flows += 1;
            if is_bad {
                self.tally.plane(link).count_bad(speed, flow);
            } else if self.yardstick.stands_out(verdict) {
                self.only_together.offer(speed, flow, 1);
            } else if speed > best {
                (best, self.best) = (speed, Some(link));
            }
            let figure = cluster.figure(flow);
            for rank in [flow.from_rank, flow.to_rank] {
                let totals = &mut self.totals[rank as usize];
                totals.flows += 1;
                totals.bad += u64::from(!matches!(verdict, Standing::Ok | Standing::Recovered));
                totals.measured += u64::from(figure.is_some());
                totals.sum += figure.unwrap_or(0.0);
            }
        })?;
        for retest in &cluster.retests {
            let (standing, link) = (
                self.yardstick.alone(cluster, &retest.flow),
                retest.flow.link(),
            );
            let is_bad = standing != Standing::Ok;
            match retest.purpose {
                _ if standing == Standing::Abandoned => {}
                Purpose::CrossCheck => self.tally.count(link, is_bad),
                Purpose::Repeat => {
                    [link.from, link.to]
                        .into_iter()
                        .for_each(|end| self.tally.port(end).alone.count(is_bad));
                    self.tally.plane(link).alone.count(is_bad);
                }
                Purpose::Control => {}
            }
        }
        Ok(())
    }

    /// A suspect is blamed if it has a bad flow whose other end is no suspect. So a good host whose few partners
    /// all happen to be bad is not.
    fn attribute(&mut self, cluster: &Cluster, flows: Flows) -> Result<()> {
        let mut between_suspects = Worst::default();
        flows(&mut |flow| {
            let (link, speed) = (flow.link(), rank_of(cluster, flow));
            if !self.is_bad(self.yardstick.verdict(cluster, flow), link)
                || self.tally.plane(link).is_bad()
            {
                return;
            }
            match [link.from, link.to].map(|end| self.tally.port(end).is_suspect()) {
                [true, false] => self.tally.port(link.from).own.offer(speed, flow, 1),
                [false, true] => self.tally.port(link.to).own.offer(speed, flow, 1),
                [true, true] => between_suspects.offer(speed, flow, MAX_PATHS),
                [false, false] => self.paths.offer(speed, flow, MAX_PATHS),
            }
        })?;
        for (speed, flow) in &between_suspects.flows {
            if [flow.link().from, flow.link().to]
                .into_iter()
                .all(|end| self.tally.port(end).own.offered == 0)
            {
                self.paths.offer(*speed, flow, MAX_PATHS);
            }
        }
        let planes = self
            .tally
            .planes
            .iter()
            .filter(|plane| plane.is_bad())
            .filter_map(|plane| plane.bad.first());
        let ports = self.tally.ports.iter().filter_map(|port| port.own.first());
        let links = planes
            .chain(ports)
            .chain(self.paths.flows.iter().map(|(_, flow)| flow))
            .map(Flow::link);
        self.doubts = links
            .filter(|&link| self.yardstick.was_good_alone(link).is_none())
            .collect();
        Ok(())
    }

    /// Writes the summary, the ranks' totals and the findings into the report, and fails it if it is not whole.
    pub fn apply(&self, report: &mut ClusterReport) {
        if let Some(cause) = self
            .shortfall(&report.body)
            .filter(|_| report.error.is_none())
        {
            report.fail(cause);
        }
        let (passed, cluster) = (
            self.findings.is_empty() && report.error.is_none(),
            &mut report.body,
        );
        let is_latency = cluster.is_latency();
        let in_unit = |figure: Option<f64>| {
            if is_latency {
                (None, figure)
            } else {
                (figure, None)
            }
        };
        for (rank, totals) in cluster.ranks.iter_mut().zip(&self.totals) {
            (rank.flows, rank.bad_flows) = (totals.flows, totals.bad);
            let mean = (totals.measured > 0).then(|| totals.sum / totals.measured as f64);
            (rank.mean_gbit_per_s, rank.mean_p50_us) = in_unit(mean);
        }
        for index in 0..cluster.retests.len() {
            cluster.retests[index].flow.verdict =
                Some(self.yardstick.alone(cluster, &cluster.retests[index].flow));
        }
        let judged = |(_, flow): &(f64, Flow)| Flow {
            verdict: Some(self.yardstick.verdict(cluster, flow)),
            ..flow.clone()
        };
        let (median_gbit_per_s, median_p50_us) =
            in_unit(self.yardstick.median.map(|speed| cluster.speed(speed)));
        let (verdicts, worst) = (
            self.verdicts.clone(),
            self.worst.flows.iter().map(judged).collect(),
        );
        cluster.summary = Some(Summary {
            passed,
            median_gbit_per_s,
            median_p50_us,
            verdicts,
            worst,
        });
        report.findings = self.findings.clone();
    }

    fn shortfall(&self, cluster: &Cluster) -> Option<Error> {
        let missing: Vec<&Rank> = cluster
            .ranks
            .iter()
            .filter(|rank| rank.state != RankState::Present)
            .collect();
        if !missing.is_empty() {
            let names: Vec<String> = missing
                .iter()
                .take(8)
                .map(|rank| cluster.name(rank.rank))
                .collect();
            let (more, all) = (
                if missing.len() > names.len() {
                    " and more"
                } else {
                    ""
                },
                cluster.ranks.len(),
            );
            return Some(error!(
                Peer,
                "{} of {all} ranks did not finish: {}{more}",
                missing.len(),
                names.join(", ")
            ));
        }
        let cause = self.worst.first().and_then(|flow| flow.error.as_ref());
        (self.yardstick.measured == 0).then(|| match cause {
            Some(cause) => Error::new(cause.kind, format!("every flow failed: {cause}")),
            None => error!(Other, "no flow was measured"),
        })
    }
}
