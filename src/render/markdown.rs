//! Markdown, for a pull request or a CI job's summary.

use super::tables::{self, MAX_SIDE_BY_SIDE};
use crate::analysis::stored::Stored;
use crate::text::table::{Table, markdown};

pub fn document(title: &str, runs: &[Stored]) -> String {
    let mut blocks = vec![
        format!("# {}", markdown(title)),
        line("Measured on", &tables::provenance(runs)),
    ];
    blocks.extend(tables::software_warning(runs).map(|warning| format!("> {warning}")));
    if runs.len() > 1 {
        blocks.push(tables::overview(runs).to_markdown());
    }
    if (2..=MAX_SIDE_BY_SIDE).contains(&runs.len()) {
        blocks.push(section("## What differs", &tables::differences(runs)));
    }
    for run in runs {
        blocks.push(format!("## {}", markdown(&run.name)));
        blocks.push(line("Command", &tables::command(run)));
        blocks.push(tables::results(run).to_markdown());
        blocks.push(remarks(run));
        blocks.push(section("### Counters", &tables::counters(run)));
        if runs.len() == 1 {
            blocks.push(section("### Settings", &tables::settings(&run.facts)));
            blocks.push(section("### Hosts and adapters", &tables::ends(&run.facts)));
        }
    }
    blocks.retain(|block| !block.is_empty());
    blocks
        .iter()
        .map(|block| block.trim_end())
        .collect::<Vec<_>>()
        .join("\n\n")
        + "\n"
}

/// Text from a file never starts a line, where it could open a list or a quote.
fn line(caption: &str, text: &str) -> String {
    if text.is_empty() {
        String::new()
    } else {
        format!("{caption}: {}", markdown(text))
    }
}

fn section(heading: &str, table: &Table) -> String {
    if table.is_empty() {
        String::new()
    } else {
        format!("{heading}\n\n{}", table.to_markdown())
    }
}

fn remarks(run: &Stored) -> String {
    let problems = tables::problems(run)
        .into_iter()
        .map(|problem| line("- **Problem**", &problem));
    let findings = run.report.findings.iter().map(|finding| {
        let (message, advice) = (
            format!("{}: {}", finding.code, finding.message),
            line("\n  - Try", &finding.advice),
        );
        line("- **Finding**", &message) + &advice
    });
    let notes = tables::notes(run)
        .into_iter()
        .map(|note| line("- Note", &note));
    problems
        .chain(findings)
        .chain(notes)
        .collect::<Vec<_>>()
        .join("\n")
}
