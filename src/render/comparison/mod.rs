//! A comparison in words and tables.

mod junit;
mod markdown;
mod page;

use std::collections::BTreeSet;
use std::fmt;

use super::{Format, blocks, cluster, findings, tables};
use crate::analysis::compare::change::{Change, Judgement};
use crate::analysis::compare::{Comparison, Missing};
use crate::analysis::stored::Documents;
use crate::model::error::{Result, bail};
use crate::model::report::{Document, Finding};
use crate::text::number::{counted, figure};
use crate::text::output::printable;
use crate::text::table::Table;
use crate::text::wrap::Width;

pub const ENDINGS: [&str; 4] = ["html", "md", "txt", "xml"];

/// What a page says before its figures.
#[derive(Default)]
pub struct Heading {
    pub title: String,
    /// Where and when each side was measured.
    provenance: String,
    software_warning: Option<&'static str>,
}

impl Heading {
    pub fn describe(&mut self, old: &Documents, new: &Documents) {
        let sides =
            [("old", old), ("new", new)].map(|(side, documents)| {
                match tables::provenance(&documents.runs) {
                    provenance if provenance.is_empty() => provenance,
                    provenance => format!("{side}: {provenance}"),
                }
            });
        self.provenance = sides.join("; ").trim_matches([';', ' ']).into();
        let mut runs = old.runs.iter().chain(&new.runs);
        let warning = "Measured on a software device: such figures are a CPU's, not an adapter's.";
        self.software_warning = runs.any(|run| run.on_software_device()).then_some(warning);
        for run in old.clusters.iter().chain(&new.clusters) {
            self.software_warning = self
                .software_warning
                .or(cluster::software_warning(&run.report.body));
        }
    }
}

/// `width` is that of the terminal which text goes to.
pub fn render(
    format: Format,
    heading: &Heading,
    document: &Document<Comparison>,
    width: Width,
) -> Result<Vec<u8>> {
    Ok(match format {
        Format::Html => page::page(heading, document).into(),
        Format::Markdown => markdown::document(heading, document).into(),
        Format::Text => text(document, width).into(),
        Format::Junit => junit::document(document)?,
        Format::Svg | Format::Csv | Format::Prometheus => {
            bail!(
                Usage,
                "a comparison can be written as .{}, or with --json",
                ENDINGS.join(", .")
            )
        }
    })
}

fn text(document: &Document<Comparison>, width: Width) -> String {
    let comparison = &document.body;
    let mut parts =
        vec![changes_table(comparison, &Vec::from_iter(&comparison.changes)).to_text_in(width)];
    let differences = differences_table(comparison);
    if differences.is_empty() && !comparison.changes.is_empty() {
        parts.push("The recorded set-ups are the same.".into());
    } else {
        parts.push(differences.to_text_in(width));
    }
    let missing = comparison.missing.iter();
    parts.push(
        missing
            .map(|missing| printable(&missing.to_string()) + "\n")
            .collect(),
    );
    parts.push(
        other_faults(document)
            .map(|finding| findings::to_text(finding) + "\n")
            .collect(),
    );
    parts.push(printable(&summary(document)));
    width.wrap(&blocks::join(&parts), findings::HANG)
}

/// The findings that neither the table of changes nor the list of missing results shows.
fn other_faults(document: &Document<Comparison>) -> impl Iterator<Item = &Finding> {
    let is_shown = |finding: &Finding| matches!(&finding.code[..], "regression" | "missing_result");
    document
        .findings
        .iter()
        .filter(move |finding| !is_shown(finding))
}

fn worst_first<'a>(changes: impl Iterator<Item = &'a Change>) -> Vec<&'a Change> {
    let mut changes: Vec<_> = changes.collect();
    changes.sort_by(|a, b| a.gain_percent().total_cmp(&b.gain_percent()));
    changes
}

/// The run, and its test unless the name tells that.
fn subject(change: &Change) -> String {
    if change.case.is_some() || change.new_run.contains(&change.test) {
        change.new_run.clone()
    } else {
        format!("{}: {}", change.new_run, change.test)
    }
}

fn percent(change: &Change) -> Option<String> {
    Some(format!("{:+.1}%", change.change_percent?))
}

/// With only one run, the tables need not name it.
fn has_several_runs<'a>(changes: impl IntoIterator<Item = &'a Change>) -> bool {
    let runs: BTreeSet<_> = changes.into_iter().map(|change| &change.new_run).collect();
    runs.len() > 1
}

fn verdict_word(change: &Change) -> &'static str {
    match change.verdict {
        Judgement::WithinTolerance => "ok",
        Judgement::WithinSpread => "within spread",
        Judgement::Improvement => "better",
        Judgement::Regression => "REGRESSION",
    }
}

/// Some of the comparison's changes.
fn changes_table(comparison: &Comparison, changes: &[&Change]) -> Table {
    let rows = || changes.iter().copied();
    let noise = rows().map(|row| Some(format!("±{:.1}%", row.noise_percent?)));
    let table = if has_several_runs(&comparison.changes) {
        Table::default().words("run", rows().map(subject))
    } else {
        Table::default().words("test", rows().map(|row| &row.test))
    };
    table
        .numbers("bytes", rows().map(|row| Some(row.size_bytes.to_string())))
        .words("figure", rows().map(|row| row.shown().unit))
        .numbers("old", rows().map(|row| Some(figure(row.shown().old))))
        .numbers("new", rows().map(|row| Some(figure(row.shown().new))))
        .numbers("change", rows().map(percent))
        .numbers("noise", noise)
        .words("verdict", rows().map(verdict_word))
}

fn differences_table(comparison: &Comparison) -> Table {
    let rows = || comparison.differences.iter();
    let table = Table::default()
        .words("set-up differs in", rows().map(|row| &row.key))
        .words("old", rows().map(|row| row.old.as_deref().unwrap_or("-")))
        .words("new", rows().map(|row| row.new.as_deref().unwrap_or("-")));
    if !has_several_runs(&comparison.changes) {
        return table;
    }
    let runs = rows().map(|row| match &row.runs[..] {
        [run] => run.clone(),
        runs => counted(runs.len(), "run"),
    });
    table.words("for", runs)
}

fn summary(document: &Document<Comparison>) -> String {
    if let Some(error) = &document.error {
        return format!("FAIL: {}", error.message);
    }
    let Comparison {
        changes,
        missing,
        passed,
        tolerance_percent,
        tail_tolerance_percent,
        ..
    } = &document.body;
    let judged = |verdict| {
        changes
            .iter()
            .filter(|change| change.verdict == verdict)
            .count()
    };
    let tail = if tail_tolerance_percent == tolerance_percent {
        String::new()
    } else {
        format!(" ({tail_tolerance_percent}% for p99)")
    };
    let mut parts = vec![format!(
        "{} of {} worse by more than {tolerance_percent}%{tail}",
        judged(Judgement::Regression),
        counted(changes.len(), "figure")
    )];
    let incomplete = document
        .findings
        .iter()
        .filter(|finding| finding.code == "incomplete_run")
        .count();
    let unmatched = missing
        .iter()
        .map(|missing| missing.sizes_bytes.len())
        .sum();
    let counts = [
        (
            judged(Judgement::WithinSpread),
            "change",
            "within the spread",
        ),
        (unmatched, "result", "missing from one side"),
        (incomplete, "run", "incomplete"),
    ];
    for (count, noun, rest) in counts {
        if count > 0 {
            parts.push(format!("{} {rest}", counted(count, noun)));
        }
    }
    let word = if *passed { "PASS" } else { "FAIL" };
    format!("{word}: {}", parts.join("; "))
}

impl fmt::Display for Change {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self {
            new_run,
            test,
            size_bytes,
            ..
        } = self;
        let shown = self.shown();
        write!(
            out,
            "{new_run}: {test} at {size_bytes} bytes went from {} to {} {}",
            figure(shown.old),
            figure(shown.new),
            shown.unit
        )?;
        if let Some(percent) = self.change_percent {
            write!(out, " ({percent:+.1}%)")?;
        }
        Ok(())
    }
}

impl fmt::Display for Missing {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self {
            missing_from,
            run,
            test,
            sizes_bytes,
            reason,
        } = self;
        let sizes = sizes_bytes
            .iter()
            .map(u32::to_string)
            .collect::<Vec<_>>()
            .join(", ");
        write!(
            out,
            "missing from {missing_from}: {test} of {run} at {sizes} bytes; {reason}"
        )
    }
}
