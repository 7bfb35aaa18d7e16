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
    let Comparison {
        changes,
        differences,
        missing,
        ..
    } = &document.body;
    let several = changes
        .iter()
        .map(|change| &change.new_run)
        .collect::<BTreeSet<_>>()
        .len()
        > 1;
    let table = Table::default()
        .words(
            "run",
            changes
                .iter()
                .map(|change| if several { change.new_run.as_str() } else { "" }),
        )
        .words("test", changes.iter().map(|change| &change.test))
        .numbers(
            "bytes",
            changes
                .iter()
                .map(|change| Some(change.size_bytes.to_string())),
        )
        .words("figure", changes.iter().map(|change| change.caption))
        .numbers("old", changes.iter().map(|change| Some(figure(change.old))))
        .numbers("new", changes.iter().map(|change| Some(figure(change.new))))
        .numbers(
            "change",
            changes.iter().map(|change| {
                change
                    .change_percent
                    .map(|percent| format!("{percent:+.1}%"))
            }),
        )
        .numbers(
            "noise",
            changes.iter().map(|change| {
                change
                    .noise_percent
                    .map(|percent| format!("±{percent:.1}%"))
            }),
        )
        .words(
            "verdict",
            changes.iter().map(|change| match change.verdict {
                Judgement::WithinTolerance => "ok",
                Judgement::WithinSpread => "within spread",
                Judgement::Improvement => "better",
                Judgement::Regression => "REGRESSION",
            }),
        );
    let mut blocks = vec![table.to_text()];

    let table = Table::default()
        .words(
            "set-up differs in",
            differences.iter().map(|difference| &difference.key),
        )
        .words(
            "old",
            differences
                .iter()
                .map(|difference| difference.old.as_deref().unwrap_or("-")),
        )
        .words(
            "new",
            differences
                .iter()
                .map(|difference| difference.new.as_deref().unwrap_or("-")),
        )
        .words(
            "for",
            differences
                .iter()
                .map(|difference| match &difference.runs[..] {
                    _ if !several => String::new(),
                    [run] => run.clone(),
                    runs => counted(runs.len(), "run"),
                }),
        );
    blocks.push(if table.is_empty() && !changes.is_empty() {
        "The recorded set-ups are the same.".into()
    } else {
        table.to_text()
    });
    blocks.push(
        missing
            .iter()
            .map(|missing| printable(&missing.to_string()) + "\n")
            .collect(),
    );
    let shown_above = ["regression", "missing_result"];
    let others = document
        .findings
        .iter()
        .filter(|finding| !shown_above.contains(&finding.code.as_str()));
    blocks.push(
        others
            .map(|finding| super::findings::to_text(finding) + "\n")
            .collect(),
    );
    blocks.push(summary(document));
    blocks
        .iter()
        .filter(|block| !block.is_empty())
        .map(|block| block.trim_end())
        .collect::<Vec<_>>()
        .join("\n\n")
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
    parts.extend(
        counts
            .into_iter()
            .filter(|(count, ..)| *count > 0)
            .map(|(count, noun, rest)| format!("{} {rest}", counted(count, noun))),
    );
    format!(
        "{}: {}",
        if *passed { "PASS" } else { "FAIL" },
        parts.join("; ")
    )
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
        self.change_percent
            .map_or(Ok(()), |percent| write!(out, " ({percent:+.1}%)"))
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
