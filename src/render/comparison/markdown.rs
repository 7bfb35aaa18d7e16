//! A comparison as Markdown, for a pull request. The verdict and the regressions come first.

use super::{Heading, changes_table, differences_table, other_faults, summary, worst_first};
use crate::analysis::compare::Comparison;
use crate::analysis::compare::change::Judgement;
use crate::model::report::Document;
use crate::render::blocks;
use crate::render::markdown::{line, section};
use crate::text::table::markdown;

pub fn document(heading: &Heading, document: &Document<Comparison>) -> String {
    let comparison = &document.body;
    let judged = |verdict| {
        let changes = comparison
            .changes
            .iter()
            .filter(move |change| change.verdict == verdict);
        changes_table(comparison, &worst_first(changes))
    };
    let mut remarks = Vec::new();
    for finding in other_faults(document) {
        remarks.push(line(
            "- **Problem**",
            &format!("{}: {}", finding.code, finding.message),
        ));
    }
    for missing in &comparison.missing {
        remarks.push(line("- Not compared", &missing.to_string()));
    }
    blocks::join(&[
        format!("# {}", markdown(&heading.title)),
        format!("**{}**", markdown(&summary(document))),
        line("Measured on", &heading.provenance),
        heading
            .software_warning
            .map_or(String::new(), |warning| format!("> {warning}")),
        remarks.join("\n"),
        section("## Regressions", &judged(Judgement::Regression)),
        section("## Improvements", &judged(Judgement::Improvement)),
        section(
            "## What differs between the set-ups",
            &differences_table(comparison),
        ),
        section(
            "## All figures",
            &changes_table(comparison, &Vec::from_iter(&comparison.changes)),
        ),
    ])
}
