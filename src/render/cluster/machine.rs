//! Cluster runs for CI and for monitoring: a case or a series for each host, since there are too many flows.

use quick_junit::{NonSuccessKind, TestCase, TestSuite};

use super::tables;
use crate::model::error::{Result, error};
use crate::model::report::Finding;
use crate::model::report::cluster::{ClusterReport, Rank};
use crate::render::junit::status as junit_status;
use crate::render::prometheus::{Metrics, label};
use crate::text::output::printable;

fn is_about(finding: &Finding, rank: &Rank) -> bool {
    finding
        .evidence
        .get("rank")
        .is_some_and(|named| *named == rank.rank)
}

fn suite(name: &str, report: &ClusterReport) -> TestSuite {
    let (cluster, mut suite) = (&report.body, TestSuite::new(printable(name)));
    let mut add = |case: String, trouble: NonSuccessKind, messages: Vec<&str>| {
        let status = junit_status(
            (!messages.is_empty()).then_some(trouble),
            &messages.join("; "),
        );
        let mut case = TestCase::new(printable(&format!("{} {case}", cluster.test)), status);
        case.set_classname(format!("rdmabench.{}", printable(name)));
        suite.add_test_case(case);
    };
    let messages = |wanted: &dyn Fn(&Finding) -> bool| {
        report
            .findings
            .iter()
            .filter(|finding| wanted(finding))
            .map(|finding| finding.message.as_str())
            .collect()
    };
    for rank in &cluster.ranks {
        add(
            cluster.name(rank.rank),
            NonSuccessKind::Failure,
            messages(&|finding| is_about(finding, rank)),
        );
    }
    add(
        "paths".into(),
        NonSuccessKind::Failure,
        messages(&|finding| !finding.evidence.contains_key("rank")),
    );
    add(
        "completes".into(),
        NonSuccessKind::Error,
        report
            .error
            .iter()
            .map(|cause| cause.message.as_str())
            .collect(),
    );
    suite
}

/// Each report comes with the name of its suite.
pub fn junit(reports: &[(&str, &ClusterReport)]) -> Result<Vec<u8>> {
    let (mut document, mut bytes) = (quick_junit::Report::new("rdmabench"), Vec::new());
    document.add_test_suites(reports.iter().map(|(name, report)| suite(name, report)));
    document
        .serialize(&mut bytes)
        .map_err(|cause| error!(Other, "cannot encode JUnit XML: {cause}"))?;
    Ok(bytes)
}

/// Each report comes with a name, which tells its series apart in the label `run`.
pub fn prometheus(reports: &[(&str, &ClusterReport)]) -> Vec<u8> {
    let mut metrics = Metrics::default();
    let (bits, seconds) = (
        |gbits: Option<f64>| gbits.map(|gbits| gbits * 1e9),
        |us: Option<f64>| us.map(|us| us / 1e6),
    );
    for (name, report) in reports {
        let cluster = &report.body;
        let run = [
            label("run", name),
            label("test", &cluster.test),
            label("pattern", &cluster.pattern.to_string()),
        ]
        .join(",");
        metrics.gauge(
            "cluster_passed",
            "1 if the run was whole and found nothing.",
            &run,
            f64::from(tables::passed(report)),
        );
        for summary in cluster.summary.iter() {
            metrics.gauge(
                "cluster_median_bits_per_second",
                "The median flow's rate.",
                &run,
                bits(summary.median_gbit_per_s),
            );
            metrics.gauge(
                "cluster_median_latency_seconds",
                "The median flow's p50.",
                &run,
                seconds(summary.median_p50_us),
            );
            for (verdict, &count) in &summary.verdicts {
                let labels = format!("{run},verdict={}", serde_json::json!(verdict));
                metrics.gauge(
                    "cluster_flows",
                    "Flows with this verdict.",
                    &labels,
                    count as f64,
                );
            }
        }
        for rank in &cluster.ranks {
            let labels = format!(
                "{run},rank=\"{}\",{}",
                rank.rank,
                label("host", rank.host.as_deref().unwrap_or(""))
            );
            let is_blamed = report
                .findings
                .iter()
                .any(|finding| is_about(finding, rank));
            metrics.gauge(
                "cluster_host_blamed",
                "1 if the host is bad or missing.",
                &labels,
                f64::from(is_blamed),
            );
            metrics.gauge(
                "cluster_host_bits_per_second",
                "The mean of its flows.",
                &labels,
                bits(rank.mean_gbit_per_s),
            );
            metrics.gauge(
                "cluster_host_latency_seconds",
                "The mean p50 of its flows.",
                &labels,
                seconds(rank.mean_p50_us),
            );
        }
    }
    metrics.into_bytes()
}
