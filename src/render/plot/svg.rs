//! A chart as SVG. Colours and sizes are attributes, so any viewer shows them; classes let a page restyle them.

use std::fmt::Write;

use super::axis::Fitted;
use super::{COLOURS, Chart, Point, Series, Style};
use crate::text::number::figure;
use crate::text::table::markup;

pub const WIDTH: f64 = 560.0;
pub const HEIGHT: f64 = 320.0;
pub const GREY: &str = "#7b8494";
pub const RED: &str = "#e5484d";
const LEFT: f64 = 60.0;
const RIGHT: f64 = WIDTH - 24.0;
const TOP: f64 = 38.0;
const BOTTOM: f64 = HEIGHT - 50.0;
/// Above this many points in a chart, they get no marker and tooltip of their own.
const MAX_MARKERS: usize = 300;

pub fn colour(series: &Series) -> &'static str {
    if series.is_reference() {
        GREY
    } else {
        COLOURS[series.colour]
    }
}

/// The axes and the data, `WIDTH` by `HEIGHT`, without title or legend.
pub fn plot(chart: &Chart) -> String {
    let data = || chart.series.iter().filter(|series| !series.is_reference());
    let fitted = chart
        .series
        .iter()
        .filter(|series| series.style != Style::FarReference);
    let heights = fitted.flat_map(|series| &series.points).flat_map(|point| {
        let (least, most) = point.range.unwrap_or((point.y, point.y));
        [least, point.y, most]
    });
    let mut canvas = Canvas {
        chart,
        x: chart.x.fit(
            data()
                .flat_map(|series| &series.points)
                .map(|point| point.x),
        ),
        y: chart.y.fit(heights),
        series_count: data().count(),
        point_count: data().map(|series| series.points.len()).sum(),
        svg: String::new(),
    };
    canvas.axes();
    data()
        .enumerate()
        .for_each(|(index, series)| canvas.series(index, series));
    chart
        .series
        .iter()
        .filter(|series| series.is_reference())
        .for_each(|series| canvas.reference(series));
    canvas.svg
}

/// Whether any of the series falls inside the plot.
pub(super) fn is_visible(chart: &Chart, series: &Series) -> bool {
    if series.style != Style::FarReference {
        return true;
    }
    let others = chart
        .series
        .iter()
        .filter(|other| other.style != Style::FarReference);
    let y = chart
        .y
        .fit(others.flat_map(|other| &other.points).map(|point| point.y));
    series.points.iter().any(|point| y.place(point.y) <= 1.0)
}

struct Canvas<'a> {
    chart: &'a Chart,
    x: Fitted,
    y: Fitted,
    series_count: usize,
    point_count: usize,
    svg: String,
}

macro_rules! draw {
    ($canvas:expr, $($text:tt)+) => {{
        let _ = write!($canvas.svg, $($text)+);
    }};
}

impl Canvas<'_> {
    fn across(&self, value: f64) -> f64 {
        LEFT + self.x.place(value) * (RIGHT - LEFT)
    }

    fn up(&self, value: f64) -> f64 {
        BOTTOM - self.y.place(value) * (BOTTOM - TOP)
    }

    fn axes(&mut self) {
        let (mut grid, mut labels) = (String::new(), String::new());
        for (value, label) in &self.y.ticks {
            let y = self.up(*value);
            let _ = write!(grid, "M{LEFT} {y:.1}H{RIGHT}");
            let _ = write!(
                labels,
                r#"<text x="{}" y="{y:.1}" dy=".35em" text-anchor="end">{label}</text>"#,
                LEFT - 8.0
            );
        }
        let mut base = format!("M{LEFT} {BOTTOM}H{RIGHT}");
        for (value, label) in &self.x.ticks {
            let x = self.across(*value);
            let _ = write!(base, "M{x:.1} {BOTTOM}v5");
            let _ = write!(
                labels,
                r#"<text x="{:.1}" y="{}">{label}</text>"#,
                x.min(WIDTH - 4.5 * label.len() as f64),
                BOTTOM + 22.0
            );
        }
        draw!(
            self,
            r##"<path class="grid" d="{grid}" stroke="#e6e9ee"/><path d="{base}" stroke="{GREY}"/>"##
        );
        draw!(
            self,
            r##"<g class="axis" fill="#586174" font-size="12" text-anchor="middle">{labels}"##
        );
        draw!(
            self,
            r#"<text x="{}" y="{}">{}</text>"#,
            (LEFT + RIGHT) / 2.0,
            HEIGHT - 6.0,
            markup(&self.chart.x.title)
        );
        draw!(
            self,
            r#"<text x="{}" y="18" text-anchor="start">{}</text></g>"#,
            LEFT - 36.0,
            markup(&self.chart.y.title)
        );
    }

    fn series(&mut self, index: usize, series: &Series) {
        let colour = colour(series);
        draw!(
            self,
            r#"<g class="series s{}" fill="{colour}" stroke="{colour}">"#,
            series.colour
        );
        if matches!(series.style, Style::Line | Style::Dashed) {
            self.line(series);
        }
        let marked = self.point_count <= MAX_MARKERS || series.points.len() == 1;
        for point in &series.points {
            let x = if series.style == Style::Columns {
                self.column(index, series, point)
            } else {
                self.across(point.x)
            };
            if let Some((least, most)) = point.range.filter(|_| marked) {
                let (low, high) = (self.up(least), self.up(most));
                let ink = if series.style == Style::Columns {
                    r##" class="ink" stroke="#1b2230""##
                } else {
                    ""
                };
                draw!(
                    self,
                    r#"<path{ink} d="M{x:.1} {low:.1}V{high:.1}m-4 0h8M{:.1} {low:.1}h8" fill="none"/>"#,
                    x - 4.0
                );
            }
            if point.alarm.is_some() || (marked && series.style != Style::Columns) {
                self.marker(x, series, point);
            }
        }
        draw!(self, "</g>\n");
    }

    fn path(&self, points: &[Point]) -> String {
        let mut path = String::new();
        for point in points {
            let _ = write!(path, "{:.1},{:.1} ", self.across(point.x), self.up(point.y));
        }
        path
    }

    fn line(&mut self, series: &Series) {
        let look = match (
            self.series_count > 2 * COLOURS.len(),
            series.points.len() > 200,
        ) {
            (true, _) => r#"stroke-width="1" stroke-opacity=".35""#,
            (_, true) => r#"stroke-width="1.2""#,
            _ => r#"stroke-width="2""#,
        };
        let dashes = if series.style == Style::Dashed {
            r#" stroke-dasharray="5 4""#
        } else {
            ""
        };
        let (points, label) = (self.path(&series.points), markup(&series.label));
        draw!(
            self,
            r#"<polyline points="{points}" fill="none" stroke-linejoin="round" {look}{dashes}><title>{label}</title></polyline>"#
        );
    }

    fn tooltip(&self, series: &Series, point: &Point) -> String {
        let (x, y) = (
            self.chart.x.describe(point.x),
            self.chart.y.describe(point.y),
        );
        let alarm = point
            .alarm
            .map(|reason| format!(" ({reason})"))
            .unwrap_or_default();
        format!(
            "<title>{}</title>",
            markup(&format!("{}: {y} at {x}{alarm}", series.label))
        )
    }

    /// The clear stroke widens what the pointer can hit.
    fn marker(&mut self, x: f64, series: &Series, point: &Point) {
        let (y, tooltip) = (self.up(point.y), self.tooltip(series, point));
        let look = match point.alarm {
            Some(_) => format!(r#"class="alarm" r="4" fill="{RED}""#),
            None if series.points.len() > 32 => r#"class="hidden" r="3" fill-opacity="0""#.into(),
            None if self.point_count > MAX_MARKERS || series.style == Style::Dashed => {
                r#"r="1.8""#.into()
            }
            None => r#"r="3""#.into(),
        };
        draw!(
            self,
            r#"<circle cx="{x:.1}" cy="{y:.1}" {look} stroke-opacity="0" stroke-width="8">{tooltip}</circle>"#
        );
    }

    /// Returns its centre.
    fn column(&mut self, index: usize, series: &Series, point: &Point) -> f64 {
        let count = self.series_count as f64;
        let pitch = (self.x.slot() * (RIGHT - LEFT) * 0.84 / count).min(84.0);
        let centre = self.across(point.x) + (index as f64 - (count - 1.0) / 2.0) * pitch;
        let (width, top, tooltip) = (pitch * 0.86, self.up(point.y), self.tooltip(series, point));
        let (x, height) = (centre - width / 2.0, BOTTOM - top);
        draw!(
            self,
            r#"<rect x="{x:.1}" y="{top:.1}" width="{width:.1}" height="{height:.1}" rx="2" stroke="none">{tooltip}</rect>"#
        );
        let label = figure(point.y);
        if width > 8.5 * label.len() as f64 {
            // At the foot of a tall column, the figure stays clear of whiskers and references.
            let (y, look) = if height > 30.0 {
                (BOTTOM - 9.0, r##"fill="#fff""##)
            } else {
                (top - 7.0, "")
            };
            draw!(
                self,
                r#"<text x="{centre:.1}" y="{y:.1}" {look} stroke="none" font-size="12" font-weight="600" text-anchor="middle">{label}</text>"#
            );
        }
        centre
    }

    fn reference(&mut self, series: &Series) {
        let points = match series.points[..] {
            [level] => format!("{LEFT},{0:.1} {RIGHT},{0:.1}", self.up(level.y)),
            _ => self.path(&series.points),
        };
        // A nested viewport cuts off what lies above the axis.
        let (top, height, label) = (TOP - 2.0, BOTTOM - TOP + 4.0, markup(&series.label));
        draw!(
            self,
            r#"<svg y="{top}" width="{WIDTH}" height="{height}" viewBox="0 {top} {WIDTH} {height}">"#
        );
        draw!(
            self,
            r#"<polyline class="reference" points="{points}" fill="none" stroke="{GREY}" stroke-width="1.5" stroke-dasharray="6 4"><title>{label}</title></polyline></svg>"#
        );
    }
}
