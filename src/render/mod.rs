//! Every output, with one file or folder for each format. Renderers make no judgement: they word
//! and draw what `analysis` decided.

mod blocks;
pub mod cluster;
pub mod comparison;
mod csv;
pub mod doctor;
pub mod fabric;
pub mod findings;
pub mod histogram;
mod html;
pub mod junit;
mod markdown;
mod page_parts;
pub mod perftest;
mod plain_text;
mod plot;
pub mod prometheus;
pub mod schema;
mod sheet;
mod sheet_parts;
pub mod suite;
mod tables;
pub mod terminal;
pub mod tuning;

use std::path::Path;

use self::junit::junit_of_many;
use self::prometheus::prometheus_of_many;
use crate::analysis::stored::Documents;
use crate::model::error::{Result, error};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Html,
    Svg,
    Csv,
    Markdown,
    Text,
    Junit,
    Prometheus,
}

impl Format {
    pub const ENDINGS: [&str; 7] = ["html", "svg", "csv", "md", "txt", "xml", "prom"];

    pub fn named(ending: &str) -> Option<Self> {
        Some(match ending.to_ascii_lowercase().as_str() {
            "html" | "htm" => Self::Html,
            "svg" => Self::Svg,
            "csv" => Self::Csv,
            "md" | "markdown" => Self::Markdown,
            "txt" => Self::Text,
            "xml" => Self::Junit,
            "prom" => Self::Prometheus,
            _ => return None,
        })
    }

    pub fn of(path: &Path) -> Result<Self> {
        let ending = path.extension().and_then(|ending| ending.to_str());
        ending.and_then(Self::named).ok_or_else(|| {
            let path = path.display();
            let endings = Self::ENDINGS.join(", .");
            error!(
                Usage,
                "cannot tell the format of -o {path}; end the name in one of .{endings}, or give --format"
            )
        })
    }

    pub fn render(self, documents: &Documents, title: Option<&str>) -> Result<Vec<u8>> {
        if !documents.clusters.is_empty() {
            return cluster::render(self, &documents.clusters, title);
        }
        let runs = &documents.runs;
        let named = runs.iter().map(|run| (run.name.as_str(), &run.report));
        let title = title.map_or_else(|| tables::title(runs), Into::into);
        Ok(match self {
            Self::Html => html::page(&title, runs).into(),
            Self::Svg => sheet::sheet(&title, runs).into(),
            Self::Csv => csv::rows(runs)?,
            Self::Markdown => markdown::document(&title, runs).into(),
            Self::Text => plain_text::text(runs).into(),
            Self::Junit => junit_of_many(named)?,
            Self::Prometheus => prometheus_of_many(named),
        })
    }

    pub fn has_title(self) -> bool {
        matches!(self, Self::Html | Self::Svg | Self::Markdown)
    }
}
