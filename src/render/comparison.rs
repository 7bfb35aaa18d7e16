//! A comparison in words and tables.

use std::collections::BTreeSet;
use std::fmt;

use crate::analysis::compare::change::{Change, Judgement};
use crate::analysis::compare::{Comparison, Missing};
use crate::model::report::Document;
use crate::text::number::{counted, figure};
use crate::text::output::printable;
use crate::text::table::Table;

pub fn to_text(document: &Document<Comparison>) -> String {
    let comparison = &document.body;
    let mut blocks = vec![changes_table(comparison).to_text()];
    let differences = differences_table(comparison);
    if differences.is_empty() && !comparison.changes.is_empty() {
        blocks.push("The recorded set-ups are the same.".into());
    } else {
        blocks.push(differences.to_text());
    }

    let mut missing_lines = String::new();
    for missing in &comparison.missing {
        missing_lines += &format!("{}\n", printable(&missing.to_string()));
    }
    blocks.push(missing_lines);

    let shown_above = ["regression", "missing_result"];
    let mut finding_lines = String::new();
    for finding in &document.findings {
        if !shown_above.contains(&finding.code.as_str()) {
            finding_lines += &format!("{}\n", super::findings::to_text(finding));
        }
    }
    blocks.push(finding_lines);

    blocks.push(summary(document));
    blocks.retain(|block| !block.is_empty());
    let trimmed: Vec<_> = blocks.iter().map(|block| block.trim_end()).collect();
    trimmed.join("\n\n")
}

/// With only one run, the tables leave out the column that names it.
fn has_several_runs(comparison: &Comparison) -> bool {
    let changes = comparison.changes.iter();
    let runs: BTreeSet<_> = changes.map(|change| &change.new_run).collect();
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

fn changes_table(comparison: &Comparison) -> Table {
    let rows = || comparison.changes.iter();
    let bytes = rows().map(|row| Some(row.size_bytes.to_string()));
    let change = rows().map(|row| Some(format!("{:+.1}%", row.change_percent?)));
    let noise = rows().map(|row| Some(format!("±{:.1}%", row.noise_percent?)));
    let mut table = Table::default();
    if has_several_runs(comparison) {
        table = table.words("run", rows().map(|row| &row.new_run));
    }
    table
        .words("test", rows().map(|row| &row.test))
        .numbers("bytes", bytes)
        .words("figure", rows().map(|row| row.caption))
        .numbers("old", rows().map(|row| Some(figure(row.old))))
        .numbers("new", rows().map(|row| Some(figure(row.new))))
        .numbers("change", change)
        .numbers("noise", noise)
        .words("verdict", rows().map(verdict_word))
}

fn differences_table(comparison: &Comparison) -> Table {
    let rows = || comparison.differences.iter();
    let table = Table::default()
        .words("set-up differs in", rows().map(|row| &row.key))
        .words("old", rows().map(|row| row.old.as_deref().unwrap_or("-")))
        .words("new", rows().map(|row| row.new.as_deref().unwrap_or("-")));
    if !has_several_runs(comparison) {
        return table;
    }
    let runs = rows().map(|row| match &row.runs[..] {
        [run] => run.clone(),
        runs => counted(runs.len(), "run"),
    });
    table.words("for", runs)
}

fn summary(document: &Document<Comparison>) -> String {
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
            caption,
            ..
        } = self;
        write!(
            out,
            "{new_run}: {test} at {size_bytes} bytes went from {} to {} {caption}",
            figure(self.old),
            figure(self.new)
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
