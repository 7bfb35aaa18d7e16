//! A cluster run for a terminal, and as Markdown.

use super::tables;
use crate::model::report::cluster::ClusterReport;
use crate::text::output::printable;
use crate::text::table::{Table, markdown as escaped};

const MAX_FINDINGS: usize = 20;
const MAX_ROWS: usize = 8;

fn sections(report: &ClusterReport) -> impl Iterator<Item = (&'static str, Table)> {
    let cluster = &report.body;
    let rounds = if cluster.rounds.len() > MAX_ROWS {
        "Slowest rounds"
    } else {
        "Rounds"
    };
    let sections = [
        (rounds, tables::rounds(cluster, MAX_ROWS)),
        ("Worst flows", tables::worst(cluster)),
    ];
    sections.into_iter().filter(|(_, table)| !table.is_empty())
}

fn unlisted(report: &ClusterReport) -> Option<String> {
    let more = report.findings.len().saturating_sub(MAX_FINDINGS);
    (more > 0).then(|| format!("{more} more findings are in the JSON report."))
}

fn joined(blocks: Vec<String>) -> String {
    blocks
        .iter()
        .map(|block| block.trim_end())
        .filter(|block| !block.is_empty())
        .collect::<Vec<_>>()
        .join("\n\n")
        + "\n"
}

/// The verdict comes last, where the eye lands.
pub fn text(report: &ClusterReport) -> String {
    let cluster = &report.body;
    let mut blocks = vec![printable(&tables::title(cluster))];
    blocks
        .extend(sections(report).map(|(heading, table)| format!("{heading}\n{}", table.to_text())));
    let remarks = tables::remarks(cluster)
        .into_iter()
        .chain(tables::software_warning(cluster).map(Into::into));
    blocks.push(
        remarks
            .map(|remark| format!("Note: {}\n", printable(&remark)))
            .collect(),
    );
    let findings = report
        .findings
        .iter()
        .take(MAX_FINDINGS)
        .map(ToString::to_string)
        .chain(unlisted(report));
    blocks.push(findings.map(|finding| finding + "\n").collect());
    blocks.push(tables::verdict(report));
    joined(blocks)
}

pub fn markdown(title: &str, report: &ClusterReport) -> String {
    let cluster = &report.body;
    let mut blocks = vec![
        format!("# {}", escaped(title)),
        format!("**{}**", escaped(&tables::verdict(report))),
    ];
    blocks.extend(tables::software_warning(cluster).map(|warning| format!("> {warning}")));
    let problem = report
        .error
        .iter()
        .map(|cause| format!("- **Problem**: {}\n", escaped(&cause.message)));
    let findings = report.findings.iter().take(MAX_FINDINGS).map(|finding| {
        let [code, message, advice] =
            [&finding.code, &finding.message, &finding.advice].map(|text| escaped(text));
        format!("- **{code}**: {message}\n  - Try: {advice}\n")
    });
    let remarks = tables::remarks(cluster).into_iter().chain(unlisted(report));
    blocks.push(
        problem
            .chain(findings)
            .chain(remarks.map(|remark| format!("- Note: {}\n", escaped(&remark))))
            .collect(),
    );
    blocks.extend(
        sections(report).map(|(heading, table)| format!("## {heading}\n\n{}", table.to_markdown())),
    );
    joined(blocks)
}
