//! Cluster runs as text, heat maps and verdicts.

mod heat;
mod machine;
mod page;
mod rows;
mod sheet;
mod tables;
mod text;

pub use machine::{junit, prometheus};
pub(super) use tables::software_warning;
pub use text::text;

use super::Format;
use crate::analysis::stored::StoredCluster;
use crate::model::error::{Result, error};
use crate::text::output::printable;
use crate::text::wrap::Width;

/// There is at least one run.
pub fn render(
    format: Format,
    runs: &[StoredCluster],
    title: Option<&str>,
    width: Width,
) -> Result<Vec<u8>> {
    let title = match (title, runs) {
        (Some(title), _) => title.into(),
        (None, [only]) => tables::title(&only.report.body),
        (None, _) => "Cluster runs".into(),
    };
    let named: Vec<_> = runs
        .iter()
        .map(|run| (run.name.as_str(), &run.report))
        .collect();
    Ok(match format {
        Format::Html => page::page(&title, runs).into(),
        Format::Svg => sheet::sheet(&title, runs).into(),
        Format::Csv => {
            rows::rows(runs).map_err(|cause| error!(Other, "cannot encode CSV: {cause}"))?
        }
        Format::Markdown => one_after_another(runs, |run| {
            text::markdown(&format!("{}: {title}", run.name), &run.report)
        }),
        Format::Text => one_after_another(runs, |run| named_text(run, width)),
        Format::Junit => junit(&named)?,
        Format::Prometheus => prometheus(&named),
    })
}

fn one_after_another(runs: &[StoredCluster], render: impl Fn(&StoredCluster) -> String) -> Vec<u8> {
    let texts: Vec<_> = runs.iter().map(render).collect();
    texts.join("\n").into_bytes()
}

fn named_text(run: &StoredCluster, width: Width) -> String {
    let mut text = format!(
        "{}: {}",
        printable(&run.name),
        text::text_in(&run.report, width)
    );
    if let Some(cause) = run.trouble() {
        text += &format!("{}\n", printable(cause));
    }
    width.wrap(&text, super::findings::HANG)
}
