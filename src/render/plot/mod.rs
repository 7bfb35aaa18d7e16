//! Plots: which ones a set of runs calls for, and their drawing as SVG.

mod axis;
mod charts;
mod curves;
pub mod svg;

pub use axis::{Axis, Scale};
pub use charts::charts;
pub use curves::{Curve, curves};

/// Told apart on white and on near-black.
pub const COLOURS: [&str; 10] = [
    "#2f7ed8", "#e8710a", "#1a9e77", "#d6409f", "#8e6bd9", "#b8960c", "#17a9c4", "#a5673f",
    "#7aa52b", "#6f7f96",
];

pub struct Chart {
    pub title: String,
    /// How to read it, and what it leaves out.
    pub note: String,
    pub x: Axis,
    pub y: Axis,
    pub series: Vec<Series>,
}

pub struct Series {
    pub label: String,
    /// Its entry in the legend, which series of one colour share.
    pub legend: String,
    /// An index into [`COLOURS`].
    pub colour: usize,
    pub style: Style,
    pub points: Vec<Point>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    Line,
    /// A second figure of the same run.
    Dashed,
    Dots,
    Columns,
    /// A grey level to measure against. The axis grows to hold it.
    Reference,
    /// A reference that may lie far above the data, and is then cut off.
    FarReference,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Point {
    pub x: f64,
    pub y: f64,
    /// The least and most of the repeats.
    pub range: Option<(f64, f64)>,
    /// Marks the point in red, with this reason.
    pub alarm: Option<&'static str>,
}

impl Point {
    fn at(x: f64, y: f64) -> Self {
        Self {
            x,
            y,
            ..Self::default()
        }
    }
}

impl Series {
    fn reference(label: &str, style: Style, points: Vec<Point>) -> Self {
        Self {
            label: label.into(),
            legend: label.into(),
            colour: 0,
            style,
            points,
        }
    }

    pub fn is_reference(&self) -> bool {
        matches!(self.style, Style::Reference | Style::FarReference)
    }
}

impl Chart {
    /// One series for each entry, references last.
    pub fn legend(&self) -> Vec<&Series> {
        let mut seen = std::collections::HashSet::new();
        let mut entries: Vec<_> = self
            .series
            .iter()
            .filter(|series| seen.insert(&series.legend))
            .collect();
        entries.retain(|series| svg::is_visible(self, series));
        entries.sort_by_key(|series| series.is_reference());
        entries
    }
}
