//! Cluster runs for CI and for monitoring: a case or a series for each host, since there are too many flows.

use quick_junit::{NonSuccessKind, TestCase, TestSuite};

use super::tables;
use crate::model::error::{Result, error};
use crate::model::report::Finding;
use crate::model::report::cluster::{ClusterReport, Rank};
use crate::render::junit::status as junit_status;
use crate::render::prometheus::{Metrics, bytes_per_second, epoch_seconds, label, user_labels};
use crate::text::output::printable;

fn is_about(finding: &Finding, rank: &Rank) -> bool {
    finding
        .evidence
        .get("rank")
        .is_some_and(|named| *named == rank.rank)
}

/// Advice fails no case.
fn fault_messages(report: &ClusterReport, is_wanted: impl Fn(&Finding) -> bool) -> Vec<&str> {
    let faults = report.findings.iter().filter(|finding| finding.is_fault());
    let wanted = faults.filter(|finding| is_wanted(finding));
    wanted.map(|finding| finding.message.as_str()).collect()
}

fn suite(name: &str, report: &ClusterReport) -> TestSuite {
    let cluster = &report.body;
    let mut suite = TestSuite::new(printable(name));
    // A case passes if it has no messages.
    let mut add_case = |subject: &str, kind: NonSuccessKind, messages: &[&str]| {
        let trouble = (!messages.is_empty()).then_some(kind);
        let status = junit_status(trouble, &messages.join("; "));
        let mut case = TestCase::new(printable(&format!("{} {subject}", cluster.test)), status);
        case.set_classname(format!("rdmabench.{}", printable(name)));
        suite.add_test_case(case);
    };
    for rank in &cluster.ranks {
        let about_host = fault_messages(report, |finding| is_about(finding, rank));
        add_case(
            &cluster.name(rank.rank),
            NonSuccessKind::Failure,
            &about_host,
        );
    }
    let about_paths = fault_messages(report, |finding| !finding.evidence.contains_key("rank"));
    add_case("paths", NonSuccessKind::Failure, &about_paths);
    let error = report.error.as_ref().map(|cause| cause.message.as_str());
    add_case("completes", NonSuccessKind::Error, error.as_slice());
    suite
}

/// Each report comes with the name of its suite.
pub fn junit(reports: &[(&str, &ClusterReport)]) -> Result<Vec<u8>> {
    let mut document = quick_junit::Report::new("rdmabench");
    document.add_test_suites(reports.iter().map(|(name, report)| suite(name, report)));
    let mut bytes = Vec::new();
    document
        .serialize(&mut bytes)
        .map_err(|cause| error!(Other, "cannot encode JUnit XML: {cause}"))?;
    Ok(bytes)
}

/// Each report comes with a name, which tells its series apart in the label `run`.
pub fn prometheus(reports: &[(&str, &ClusterReport)]) -> Vec<u8> {
    let mut metrics = Metrics::default();
    for (name, report) in reports {
        let cluster = &report.body;
        let mut labels = vec![
            label("run", name),
            label("test", &cluster.test),
            label("pattern", &cluster.pattern.to_string()),
        ];
        for (name, value) in user_labels(&cluster.labels) {
            labels.push(label(&name, &value));
        }
        let run = labels.join(",");
        metrics.gauge(
            "cluster_start_time_seconds",
            "When the run started, since the epoch.",
            &run,
            epoch_seconds(&cluster.started_at),
        );
        metrics.gauge(
            "cluster_passed",
            "1 if the run was whole and found no fault.",
            &run,
            f64::from(tables::passed(report)),
        );
        if let Some(summary) = &cluster.summary {
            metrics.gauge(
                "cluster_median_bits_per_second",
                "The median flow's rate.",
                &run,
                bits_per_second(summary.median_gbit_per_s),
            );
            metrics.gauge(
                "cluster_median_bytes_per_second",
                "The median flow's rate.",
                &run,
                bytes_per_second(summary.median_gbit_per_s),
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
            add_host(&mut metrics, &run, report, rank);
        }
    }
    metrics.into_bytes()
}

fn add_host(metrics: &mut Metrics, run: &str, report: &ClusterReport, rank: &Rank) {
    let labels = format!(
        "{run},rank=\"{}\",{}",
        rank.rank,
        label("host", rank.host.as_deref().unwrap_or(""))
    );
    let is_blamed = report
        .findings
        .iter()
        .any(|finding| finding.is_fault() && is_about(finding, rank));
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
        bits_per_second(rank.mean_gbit_per_s),
    );
    metrics.gauge(
        "cluster_host_bytes_per_second",
        "The mean of its flows.",
        &labels,
        bytes_per_second(rank.mean_gbit_per_s),
    );
    metrics.gauge(
        "cluster_host_latency_seconds",
        "The mean p50 of its flows.",
        &labels,
        seconds(rank.mean_p50_us),
    );
}

fn bits_per_second(gbit_per_s: Option<f64>) -> Option<f64> {
    Some(gbit_per_s? * 1e9)
}

fn seconds(us: Option<f64>) -> Option<f64> {
    Some(us? / 1e6)
}
