//! Cluster runs as text, heat maps and verdicts.

mod heat;
mod machine;
mod page;
mod rows;
mod tables;
mod text;

pub use machine::{junit, prometheus};
pub use text::text;

use super::Format;
use crate::analysis::stored::StoredCluster;
use crate::model::error::{Result, error};

/// There is at least one run.
pub fn render(format: Format, runs: &[StoredCluster], title: Option<&str>) -> Result<Vec<u8>> {
    let title = match (title, runs) {
        (Some(title), _) => title.into(),
        (None, [only]) => tables::title(&only.report.body),
        (None, _) => "Cluster runs".into(),
    };
    let named: Vec<_> = runs
        .iter()
        .map(|run| (run.name.as_str(), &run.report))
        .collect();
    let each = |one: &dyn Fn(&StoredCluster) -> String| {
        runs.iter()
            .map(one)
            .collect::<Vec<_>>()
            .join("\n")
            .into_bytes()
    };
    Ok(match format {
        Format::Html => page::page(&title, runs).into(),
        Format::Svg => page::sheet(&title, runs).into(),
        Format::Csv => {
            rows::rows(runs).map_err(|cause| error!(Other, "cannot encode CSV: {cause}"))?
        }
        Format::Markdown => {
            each(&|run| text::markdown(&format!("{}: {title}", run.name), &run.report))
        }
        Format::Text => each(&|run| {
            let trouble = run.trouble().map_or(String::new(), |cause| {
                crate::text::output::printable(cause) + "\n"
            });
            format!(
                "{}: {}{trouble}",
                crate::text::output::printable(&run.name),
                text(&run.report)
            )
        }),
        Format::Junit => junit(&named)?,
        Format::Prometheus => prometheus(&named),
    })
}
