//! Cluster runs as one SVG sheet of heat maps.

use maud::html;

use super::heat::{self, HEIGHT, WIDTH};
use super::tables;
use crate::analysis::stored::StoredCluster;
use crate::render::plot::svg::MUTED;
use crate::render::sheet_parts::{self, CONTENT_TOP, Layout, MARGIN, translated};

const DARK_RED: &str = "#b4232a";
const MAX_FINDINGS: usize = 3;
const MAP_TITLE_HEIGHT: f64 = 30.0;

pub fn sheet(title: &str, runs: &[StoredCluster]) -> String {
    let mut sheet = Layout::below(CONTENT_TOP);
    for StoredCluster { name, report, .. } in runs {
        let verdict = format!("{name}: {}", tables::verdict(report));
        sheet.paragraph(&verdict, MUTED, MARGIN, WIDTH);
        if let Some(warning) = tables::software_warning(&report.body) {
            sheet.paragraph(warning, MUTED, MARGIN, WIDTH);
        }
        for finding in report.findings.iter().take(MAX_FINDINGS) {
            sheet.paragraph(&finding.message, DARK_RED, MARGIN, WIDTH);
        }
        for map in heat::maps(&report.body) {
            let panel = html! {
                text y=(MAP_TITLE_HEIGHT) font-size="15" font-weight="600" { (map.title) }
                (translated(0.0, MAP_TITLE_HEIGHT, map.svg))
            };
            sheet.elements.push(translated(MARGIN, sheet.bottom, panel));
            sheet.bottom += MAP_TITLE_HEIGHT + HEIGHT;
            sheet.paragraph(&map.note, MUTED, MARGIN, WIDTH);
        }
    }
    sheet_parts::document(title, WIDTH + 2.0 * MARGIN, &sheet)
}
