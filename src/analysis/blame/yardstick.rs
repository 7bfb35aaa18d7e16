//! What one flow is held against: the cluster's median, the thresholds, and its own retest.

use std::collections::{BTreeMap, HashMap};

use super::Flows;
use crate::model::error::Result;
use crate::model::report::cluster::{Cluster, Criteria, Flow, Link, Purpose, RankState, Standing};

/// Speeds that differ only in these low bits share a bin, so the median is good to one part in 8192.
const IGNORED_BITS: u32 = 52 - 13;

#[derive(Default)]
pub struct Reference {
    /// As a speed: higher is better.
    pub median: Option<f64>,
    /// What a good flow reaches with the cluster idle.
    alone: Option<f64>,
    pub measured: u64,
    pub missing_threshold: u64,
    /// Whether the median flow misses a threshold, which then tells no flow from another.
    pub typical_misses: bool,
    /// The highest rail, plus one.
    pub rails: usize,
    /// For each link that was repeated, whether it was good alone.
    repeated: HashMap<Link, bool>,
}

/// With `-b` it is twice the slower direction, so that the other cannot hide it.
pub fn speed(cluster: &Cluster, flow: &Flow) -> Option<f64> {
    let back = flow
        .reverse_gbit_per_s
        .zip(flow.gbit_per_s)
        .map(|(back, both)| back / both);
    let balance = back
        .filter(|share| share.is_finite())
        .map_or(1.0, |share| 2.0 * share.min(1.0 - share).max(0.0));
    cluster
        .figure(flow)
        .map(|figure| cluster.speed(figure) * balance)
}

/// The first threshold that a flow misses, as its flag. One that cannot be checked is missed.
pub fn missed(cluster: &Cluster, flow: &Flow) -> Option<String> {
    let Criteria {
        min_gbit_per_s,
        min_mpps,
        max_p99_us,
        min_line_rate_percent,
        ..
    } = cluster.criteria;
    let checks = [
        ("min-gbits", min_gbit_per_s, cluster.figure(flow), 1.0),
        ("min-mpps", min_mpps, flow.mpps, 1.0),
        ("max-p99-us", max_p99_us, flow.p99_us, -1.0),
        (
            "min-line-rate",
            min_line_rate_percent,
            flow.line_rate_percent,
            1.0,
        ),
    ];
    checks
        .into_iter()
        .find_map(|(flag, limit, measured, sign)| match (limit?, measured) {
            (limit, None) => Some(format!("--{flag} {limit}, which could not be checked")),
            (limit, Some(measured)) => {
                (sign * measured < sign * limit).then(|| format!("--{flag} {limit}"))
            }
        })
}

impl Reference {
    pub fn new(cluster: &Cluster, flows: Flows) -> Result<Self> {
        let (mut yardstick, mut bins) = (
            Self {
                rails: 1,
                ..Self::default()
            },
            BTreeMap::new(),
        );
        flows(&mut |flow| {
            yardstick.rails = yardstick
                .rails
                .max(usize::from(flow.from_rail.max(flow.to_rail)) + 1);
            let Some(speed) = speed(cluster, flow) else {
                return;
            };
            bins.entry(speed.abs().to_bits() >> IGNORED_BITS)
                .or_insert((speed, 0))
                .1 += 1;
            yardstick.measured += 1;
            yardstick.missing_threshold += u64::from(missed(cluster, flow).is_some());
        })?;
        // Of two in the middle it is the better, since one host of four is in half of all pairs. One of three is in more.
        let hosts = cluster
            .ranks
            .iter()
            .filter(|rank| rank.state == RankState::Present)
            .count();
        let place = if hosts == 3 {
            yardstick.measured * 2 / 3
        } else {
            yardstick.measured / 2
        };
        let mut passed = 0;
        yardstick.median = bins.into_values().find_map(|(speed, count)| {
            passed += count;
            (passed > place).then_some(speed)
        });
        yardstick.typical_misses = yardstick.missing_threshold > place;
        yardstick.learn_from_retests(cluster);
        Ok(yardstick)
    }

    pub fn learn_from_retests(&mut self, cluster: &Cluster) {
        let those = |purpose| {
            cluster
                .retests
                .iter()
                .filter(move |retest| retest.purpose == purpose)
                .map(|retest| &retest.flow)
        };
        self.alone = those(Purpose::Control)
            .filter_map(|flow| speed(cluster, flow))
            .chain(self.median)
            .reduce(f64::max);
        let judged = those(Purpose::Repeat)
            .map(|flow| (flow.link(), self.alone(cluster, flow) == Standing::Ok));
        self.repeated = judged.collect();
    }

    fn against(cluster: &Cluster, flow: &Flow, usual: Option<f64>) -> Standing {
        let is_gone = |rank: u32| {
            cluster
                .ranks
                .get(rank as usize)
                .is_some_and(|rank| rank.state != RankState::Present)
        };
        match speed(cluster, flow) {
            None if is_gone(flow.from_rank) || is_gone(flow.to_rank) => Standing::Abandoned,
            None => Standing::Failed,
            Some(speed)
                if speed
                    < usual.unwrap_or(0.0) * (1.0 - cluster.criteria.tolerance_percent / 100.0) =>
            {
                Standing::Slow
            }
            Some(_) if missed(cluster, flow).is_some() => Standing::MissedThreshold,
            Some(_) => Standing::Ok,
        }
    }

    /// The standing of a flow that ran alone.
    pub fn alone(&self, cluster: &Cluster, flow: &Flow) -> Standing {
        match Self::against(cluster, flow, self.alone) {
            Standing::MissedThreshold if self.typical_misses => Standing::Ok,
            standing => standing,
        }
    }

    /// Whether the link was good when it was repeated alone, if it was repeated.
    pub fn was_good_alone(&self, link: Link) -> Option<bool> {
        self.repeated.get(&link).copied()
    }

    pub fn verdict(&self, cluster: &Cluster, flow: &Flow) -> Standing {
        match Self::against(cluster, flow, self.median) {
            Standing::Slow if self.was_good_alone(flow.link()) != Some(true) => Standing::Slow,
            Standing::Slow if missed(cluster, flow).is_some() => Standing::MissedThreshold,
            Standing::Slow => Standing::Recovered,
            standing => standing,
        }
    }

    /// Whether a verdict sets its flow apart from the others.
    pub fn stands_out(&self, verdict: Standing) -> bool {
        matches!(verdict, Standing::Slow | Standing::Failed)
            || (verdict == Standing::MissedThreshold && !self.typical_misses)
    }
}
