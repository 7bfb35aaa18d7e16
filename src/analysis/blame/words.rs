//! A judgement as findings. One about a host names that host and no other.

use serde_json::json;

use super::Judgement;
use super::tally::{Plane, Port};
use super::yardstick::missed;
use crate::model::report::Finding;
use crate::model::report::cluster::{Cluster, Flow, Purpose, RankState, Retest};
use crate::text::number::{counted, figure};

pub fn findings(cluster: &Cluster, judgement: &Judgement) -> Vec<Finding> {
    let (words, rails) = (Words { cluster, judgement }, judgement.yardstick.rails);
    let gone = cluster
        .ranks
        .iter()
        .filter(|rank| rank.state != RankState::Present);
    let mut found: Vec<Finding> = gone.map(|rank| absence(cluster, rank.rank)).collect();
    found.extend(
        judgement
            .tally
            .planes
            .iter()
            .filter(|plane| plane.is_bad())
            .filter_map(|plane| words.plane(plane)),
    );
    for (ports, rank) in judgement.tally.ports.chunks(rails).zip(0..) {
        let blamed: Vec<(&Port, u8)> = ports
            .iter()
            .zip(0..)
            .filter(|(port, _)| port.own.offered > 0)
            .collect();
        if blamed.len() == rails {
            found.extend(words.host(rank, None, ports));
        } else {
            found.extend(blamed.into_iter().filter_map(|(port, rail)| {
                words.host(rank, Some(rail), std::slice::from_ref(port))
            }));
        }
    }
    found.extend(
        judgement
            .paths
            .flows
            .iter()
            .map(|(_, flow)| words.path(flow)),
    );
    let unlisted = judgement.paths.offered - judgement.paths.flows.len() as u64;
    if unlisted > 0 {
        let message =
            format!("{unlisted} more paths are bad, and no one host or rail explains them");
        found.push(
            Finding::new(
                "more_bad_paths",
                message,
                "look for blocks in the heat map of `rdmabench report`",
            )
            .with("flows", unlisted),
        );
    }
    found.extend(words.only_together());
    found.extend(words.threshold());
    found
}

/// About a rank that did not finish.
pub fn absence(cluster: &Cluster, rank: u32) -> Finding {
    let entry = &cluster.ranks[rank as usize];
    let (code, what, advice) = match entry.state {
        RankState::Absent => (
            "rank_absent",
            "never joined",
            "check that it was started, and can reach the coordinator's port",
        ),
        RankState::Unfit => (
            "rank_unfit",
            "cannot run the test",
            "run `rdmabench doctor` on it",
        ),
        _ => (
            "rank_lost",
            "was lost",
            "read its output and its host's kernel log",
        ),
    };
    let cause = entry
        .error
        .as_ref()
        .map_or(String::new(), |cause| format!(": {:.2000}", cause.message));
    Finding::new(
        code,
        format!("{} {what}{cause}", cluster.name(rank)),
        advice,
    )
    .with("rank", rank)
    .with("host", cluster.host(rank))
}

struct Words<'a> {
    cluster: &'a Cluster,
    judgement: &'a Judgement,
}

impl Words<'_> {
    /// What a flow did, such as `reached 12.30 Gb/s, where the median is 96.10`.
    fn result(&self, flow: &Flow) -> String {
        let (cluster, median) = (self.cluster, self.judgement.yardstick.median);
        let Some(found) = cluster.figure(flow) else {
            return flow
                .error
                .as_ref()
                .map_or("gave no figure".into(), |cause| {
                    format!("failed: {:.2000}", cause.message)
                });
        };
        let mut text = format!(
            "{} {} {}",
            if cluster.is_latency() {
                "took"
            } else {
                "reached"
            },
            figure(found),
            cluster.unit()
        );
        text.extend(
            flow.reverse_gbit_per_s
                .map(|back| format!(" ({} of it backward)", figure(back))),
        );
        text.extend(
            median.map(|median| format!(", where the median is {}", figure(cluster.speed(median)))),
        );
        text.extend(missed(cluster, flow).map(|flag| format!(", and missed {flag}")));
        text
    }

    fn repeat_of(&self, flow: &Flow) -> Option<&Retest> {
        self.cluster
            .retests
            .iter()
            .find(|retest| retest.purpose == Purpose::Repeat && retest.flow.link() == flow.link())
    }

    fn result_with_retest(&self, flow: &Flow) -> String {
        let again = match self
            .repeat_of(flow)
            .map(|retest| self.cluster.figure(&retest.flow))
        {
            None => "It was not retested".into(),
            Some(None) => "Alone it failed".into(),
            Some(Some(found)) => format!("Alone it gave {} {}", figure(found), self.cluster.unit()),
        };
        format!("{}. {again}", self.result(flow))
    }

    /// Adds the findings that runs made about the culprit's ends.
    fn explained(mut finding: Finding, causes: &[Finding]) -> Finding {
        let mut codes: Vec<&str> = causes.iter().map(|cause| cause.code.as_str()).collect();
        codes.dedup();
        if !codes.is_empty() {
            finding.message += &format!(". Its findings: {}", codes.join(", "));
        }
        finding.with("findings", json!(causes))
    }

    /// The whole host, or only its `rail`.
    fn host(&self, rank: u32, rail: Option<u8>, ports: &[Port]) -> Option<Finding> {
        let cluster = self.cluster;
        let worst = ports
            .iter()
            .filter_map(|port| port.own.flows.first())
            .min_by(|a, b| a.0.total_cmp(&b.0))?;
        let sum = |count: fn(&Port) -> u64| ports.iter().map(count).sum::<u64>();
        let (sent, received) = (sum(|port| port.sent.flows), sum(|port| port.received.flows));
        let (bad_sent, bad_received) = (sum(|port| port.sent.bad), sum(|port| port.received.bad));
        let (code, name) = rail.map_or(("bad_host", cluster.name(rank)), |rail| {
            ("bad_rail", cluster.end_name((rank, rail)))
        });
        let message = format!(
            "{name} is bad whatever its peer: in {bad_sent} of {} from it, and {bad_received} of {received} to it. The worst {}",
            counted(sent as usize, "flow"),
            self.result_with_retest(&worst.1)
        );
        let advice = "run `rdmabench doctor` on it, and check its cable, switch port and PCIe slot";
        let finding = Finding::new(code, message, advice)
            .with("rank", rank)
            .with("host", cluster.host(rank))
            .with("rail", rail);
        Some(Self::explained(
            finding,
            &cluster.ranks[rank as usize].findings,
        ))
    }

    fn plane(&self, plane: &Plane) -> Option<Finding> {
        let worst = plane.bad.first()?;
        let rails = match (worst.from_rail, worst.to_rail) {
            (from, to) if from == to => format!("rail {from}"),
            (from, to) => format!("the way from rail {from} to rail {to}"),
        };
        let (bad, all, result) = (
            plane.bad.offered,
            plane.flows,
            self.result_with_retest(worst),
        );
        let message = format!(
            "{rails} is bad across the cluster: in {bad} of {all} flows. The worst {result}"
        );
        let advice =
            "check its switches and routes, and that -d names the same network on every host";
        Some(
            Finding::new("bad_network", message, advice)
                .with("from_rail", worst.from_rail)
                .with("to_rail", worst.to_rail),
        )
    }

    fn path(&self, flow: &Flow) -> Finding {
        let (cluster, link) = (self.cluster, flow.link());
        let is_good_elsewhere = |end| {
            let tally = &self.judgement.tally;
            let port = &tally.ports[tally.index(end)];
            port.both.bad < port.both.flows
        };
        let mut message = format!(
            "the path from {} {}",
            cluster.link_name(link),
            self.result_with_retest(flow)
        );
        message += if is_good_elsewhere(link.from) && is_good_elsewhere(link.to) {
            ". Both ends are good with other hosts"
        } else {
            ". Too few other flows ran to rule out either host"
        };
        let advice = "trace it with `rdmabench path`, and read the error counters of the switch ports on the way";
        let finding = Finding::new("bad_path", message, advice)
            .with("from_rank", flow.from_rank)
            .with("to_rank", flow.to_rank);
        let finding = finding
            .with("from_rail", flow.from_rail)
            .with("to_rail", flow.to_rail);
        Self::explained(
            finding,
            self.repeat_of(flow).map_or(&[], |retest| &retest.findings),
        )
    }

    fn only_together(&self) -> Option<Finding> {
        let (count, worst) = (
            self.judgement.only_together.offered,
            self.judgement.only_together.first()?,
        );
        let message = format!(
            "{} failed or missed a threshold among others, but not alone. The worst, from {}, {}",
            counted(count as usize, "flow"),
            self.cluster.link_name(worst.link()),
            self.result_with_retest(worst)
        );
        let advice = "look for shared links, and at congestion control; or run again, if it was a passing fault";
        Some(Finding::new("bad_under_load", message, advice).with("flows", count))
    }

    fn threshold(&self) -> Option<Finding> {
        let yardstick = &self.judgement.yardstick;
        let measured = self
            .judgement
            .worst
            .flows
            .iter()
            .filter(|(speed, _)| *speed >= 0.0);
        let flag = measured
            .filter_map(|(_, flow)| missed(self.cluster, flow))
            .next()
            .unwrap_or("a threshold".into());
        let (count, all) = (yardstick.missing_threshold, yardstick.measured);
        let message =
            format!("{count} of {all} flows missed {flag}, so the cause is one that they share");
        let advice =
            "check the threshold, the test's settings, and in an incast or outcast the root";
        yardstick
            .typical_misses
            .then(|| Finding::new("cluster_misses_threshold", message, advice).with("flows", count))
    }
}
