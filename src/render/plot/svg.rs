//! A chart as SVG. Colours and sizes are attributes, so that any viewer shows them. Classes let a
//! page restyle them.

use maud::{Markup, html};

use super::axis::Fitted;
use super::{COLOURS, Chart, Mark, Point, Series, Style};
use crate::text::date;
use crate::text::number::figure;
use crate::text::output::printable;

pub const WIDTH: f64 = 560.0;
pub const HEIGHT: f64 = 320.0;
pub const INK: &str = "#1b2230";
pub const MUTED: &str = "#586174";
pub const RED: &str = "#e5484d";
pub const GREY: &str = "#7b8494";
pub const GREEN: &str = "#1a9e77";
/// A mean for 12-pixel text, which cannot be measured without the viewer's font.
pub const LETTER_WIDTH: f64 = 7.0;

// The edges of the area that holds the data. In SVG, y grows downwards.
const LEFT: f64 = 60.0;
const RIGHT: f64 = WIDTH - 24.0;
const TOP: f64 = 38.0;
const BOTTOM: f64 = HEIGHT - 50.0;

/// Above this many points in a chart, they get no marker and tooltip of their own.
const MAX_MARKERS: usize = 600;
/// Above this many points in a series, a marker shows only under the pointer.
const MAX_VISIBLE_MARKERS: usize = 32;

pub fn colour(series: &Series) -> &'static str {
    if series.is_reference() {
        GREY
    } else {
        COLOURS[series.colour]
    }
}

/// A coordinate, to a tenth of a pixel. More digits would only make the file larger.
pub fn px(coordinate: f64) -> String {
    format!("{coordinate:.1}")
}

/// Safe to print, and without its middle if it is too long. Names differ at their ends.
pub fn shortened(text: &str, max_letters: usize) -> String {
    let letters: Vec<_> = printable(text).chars().collect();
    if letters.len() <= max_letters {
        return letters.into_iter().collect();
    }
    let start = &letters[..max_letters / 2];
    let end = &letters[letters.len() - (max_letters - start.len() - 1)..];
    start.iter().chain(&['…']).chain(end).collect()
}

/// The axes and the data, `WIDTH` by `HEIGHT`, without title or legend.
pub fn plot(chart: &Chart) -> Markup {
    let (references, data): (Vec<_>, Vec<_>) = chart
        .series
        .iter()
        .partition(|series| series.is_reference());
    let data_points = data.iter().flat_map(|series| &series.points);
    let mut heights = Vec::new();
    for point in points_that_scale_y(chart) {
        heights.push(point.y);
        if let Some((least, most)) = point.range {
            heights.extend([least, most]);
        }
    }
    let canvas = Canvas {
        chart,
        x_axis: chart.x.fit(data_points.clone().map(|point| point.x)),
        y_axis: chart.y.fit(heights.into_iter()),
        series_count: data.len(),
        point_count: data_points.count(),
    };
    html! {
        (canvas.axes())
        @for (index, series) in data.iter().enumerate() { (canvas.series(index, series)) }
        @for series in references { (canvas.reference(series)) }
        (canvas.marks())
    }
}

fn points_that_scale_y(chart: &Chart) -> impl Iterator<Item = &Point> {
    let near = chart
        .series
        .iter()
        .filter(|series| series.style != Style::FarReference);
    near.flat_map(|series| &series.points)
}

/// Whether any of the series falls inside the plot.
pub(super) fn is_visible(chart: &Chart, series: &Series) -> bool {
    if series.style != Style::FarReference {
        return true;
    }
    let y_axis = chart.y.fit(points_that_scale_y(chart).map(|point| point.y));
    series
        .points
        .iter()
        .any(|point| y_axis.place(point.y) <= 1.0)
}

struct Canvas<'a> {
    chart: &'a Chart,
    x_axis: Fitted,
    y_axis: Fitted,
    /// References count neither here nor in `point_count`.
    series_count: usize,
    point_count: usize,
}

impl Canvas<'_> {
    fn pixel_x(&self, value: f64) -> f64 {
        LEFT + self.x_axis.place(value) * (RIGHT - LEFT)
    }

    fn pixel_y(&self, value: f64) -> f64 {
        BOTTOM - self.y_axis.place(value) * (BOTTOM - TOP)
    }

    /// Those whose labels have room.
    fn x_ticks(&self) -> Vec<(f64, String)> {
        let mut ticks = Vec::new();
        let mut free_from = f64::MIN;
        for (value, label) in &self.x_axis.ticks {
            let label = shortened(label, 16);
            let half_width = 0.5 * LETTER_WIDTH * label.chars().count() as f64 + 3.0;
            if self.pixel_x(*value) - half_width >= free_from {
                free_from = self.pixel_x(*value) + half_width;
                ticks.push((*value, label));
            }
        }
        ticks
    }

    /// A rule with the date of each step, and a ring with its size on each line that took it.
    fn marks(&self) -> Markup {
        let mut marks: Vec<&Mark> = self.chart.marks.iter().collect();
        marks.sort_by(|a, b| a.at.x.total_cmp(&b.at.x));
        let spans_days = self.x_axis.slot() < 1.0 / (2.0 * 86_400.0);
        let date_of = if spans_days { date::day } else { date::minute };
        let date_room = LETTER_WIDTH * date_of(0).len() as f64 + 10.0;
        let mut elements = Vec::new();
        let mut last_rule = f64::MIN;
        let mut last_date = f64::MIN;
        let mut labels: Vec<(f64, f64)> = Vec::new();
        for mark in marks {
            let (x, y) = (self.pixel_x(mark.at.x), self.pixel_y(mark.at.y));
            if x - last_rule > 2.0 {
                last_rule = x;
                let rule = format!("M{x:.1} {}V{BOTTOM}", TOP - 10.0);
                elements.push(html! { path d=(rule) stroke=(GREY) stroke-dasharray="2 3" {} });
            }
            let date_x = x.clamp(LEFT + date_room / 2.0, WIDTH - date_room / 2.0);
            if date_x - last_date > date_room {
                last_date = date_x;
                elements.push(html! {
                    text class="figure" x=(px(date_x)) y=(TOP - 16.0) fill=(INK) font-size="12" text-anchor="middle" {
                        (date_of(mark.at.x as u64))
                    }
                });
            }
            // The label stands on the side that the line has left free.
            let is_near_edge = x > RIGHT - 56.0;
            let is_below = mark.is_fall && y < BOTTOM - 24.0;
            let label_y = if is_below { y + 18.0 } else { y - 10.0 };
            let is_free = labels
                .iter()
                .all(|(left, top)| (left - x).abs() > 54.0 || (top - label_y).abs() > 13.0);
            if is_free {
                labels.push((x, label_y));
            }
            elements.push(html! {
                g class={ "series s" (mark.colour) } {
                    circle cx=(px(x)) cy=(px(y)) r="5.5" fill="none" stroke=(COLOURS[mark.colour]) stroke-width="2" {
                        title { "step of " (mark.label) " on " (date::minute(mark.at.x as u64)) }
                    }
                    @if is_free {
                        text class="halo" x=(px(if is_near_edge { x - 6.0 } else { x + 6.0 })) y=(px(label_y))
                            fill=(if mark.is_worse { RED } else { GREEN }) stroke="#fff" stroke-width="3" paint-order="stroke"
                            font-size="12" font-weight="700" text-anchor=[is_near_edge.then_some("end")] { (mark.label) }
                    }
                }
            });
        }
        html! { @for element in elements { (element) } }
    }

    fn axes(&self) -> Markup {
        let mut grid = String::new();
        for (value, _) in &self.y_axis.ticks {
            grid += &format!("M{LEFT} {:.1}H{RIGHT}", self.pixel_y(*value));
        }
        let x_ticks = self.x_ticks();
        let mut base_line = format!("M{LEFT} {BOTTOM}H{RIGHT}");
        for (value, _) in &x_ticks {
            base_line += &format!("M{:.1} {BOTTOM}v5", self.pixel_x(*value));
        }
        html! {
            path class="grid" d=(grid) stroke="#e6e9ee" {}
            path d=(base_line) stroke=(GREY) {}
            g class="axis" fill=(MUTED) font-size="12" text-anchor="middle" {
                @for (value, label) in &self.y_axis.ticks {
                    text x=(LEFT - 8.0) y=(px(self.pixel_y(*value))) dy=".35em" text-anchor="end" {
                        (label)
                    }
                }
                @for (value, label) in &x_ticks {
                    // The last label moves left if it would run over the edge.
                    @let rightmost = WIDTH - 0.5 * LETTER_WIDTH * label.chars().count() as f64;
                    text x=(px(self.pixel_x(*value).min(rightmost))) y=(BOTTOM + 22.0) { (label) }
                }
                text x=((LEFT + RIGHT) / 2.0) y=(HEIGHT - 6.0) { (printable(&self.chart.x.title)) }
                text x=(LEFT - 36.0) y="18" text-anchor="start" { (printable(&self.chart.y.title)) }
            }
        }
    }

    fn series(&self, index: usize, series: &Series) -> Markup {
        let colour = colour(series);
        html! {
            g class={ "series s" (series.colour) } fill=(colour) stroke=(colour) {
                @if series.style == Style::Line { (self.line(series)) }
                @for point in &series.points { (self.point(index, series, point)) }
            }
        }
    }

    fn point(&self, series_index: usize, series: &Series, point: &Point) -> Markup {
        let is_detailed = self.point_count <= MAX_MARKERS || series.points.len() == 1;
        let is_column = series.style == Style::Columns;
        let mut x = self.pixel_x(point.x);
        if is_column {
            // The columns of all series stand side by side, centred on their value.
            let middle_index = (self.series_count as f64 - 1.0) / 2.0;
            x += (series_index as f64 - middle_index) * self.column_pitch();
        }
        html! {
            @if is_column { (self.column(x, series, point)) }
            @if is_detailed { (self.whisker(x, series, point)) }
            @if point.alarm.is_some() || (is_detailed && !is_column) {
                (self.marker(x, series, point))
            }
        }
    }

    /// A vertical line over the range of the repeats, with a cap at each end.
    fn whisker(&self, x: f64, series: &Series, point: &Point) -> Markup {
        let Some((least, most)) = point.range else {
            return html! {};
        };
        let low = self.pixel_y(least);
        let high = self.pixel_y(most);
        // So short a whisker would only blur its marker.
        if low - high < 5.0 {
            return html! {};
        }
        let path = format!(
            "M{x:.1} {low:.1}V{high:.1}m-4 0h8M{:.1} {low:.1}h8",
            x - 4.0
        );
        html! {
            // In the series' own colour, a whisker would not show against its column.
            @if series.style == Style::Columns {
                path class="ink" stroke=(INK) d=(path) fill="none" {}
            } @else {
                path d=(path) fill="none" {}
            }
        }
    }

    fn polyline_points(&self, points: &[Point]) -> String {
        let mut list = String::new();
        for point in points {
            list += &format!("{:.1},{:.1} ", self.pixel_x(point.x), self.pixel_y(point.y));
        }
        list
    }

    fn line(&self, series: &Series) -> Markup {
        let width = if series.points.len() > 200 {
            "1.2"
        } else {
            "2"
        };
        html! {
            polyline points=(self.polyline_points(&series.points)) fill="none"
                stroke-linejoin="round" stroke-width=(width)
            {
                title { (printable(&series.label)) }
            }
        }
    }

    fn tooltip(&self, series: &Series, point: &Point) -> Markup {
        let x = self.chart.x.describe(point.x);
        let y = self.chart.y.describe(point.y);
        html! {
            title {
                (printable(&series.label)) ": " (printable(&y)) " at " (printable(&x))
                @if let Some(reason) = point.alarm { " (" (reason) ")" }
            }
        }
    }

    fn marker(&self, x: f64, series: &Series, point: &Point) -> Markup {
        let mut class = None;
        let mut radius = "3";
        let mut fill = None;
        let mut fill_opacity = None;
        if point.alarm.is_some() {
            class = Some("alarm");
            radius = "4";
            fill = Some(RED);
        } else if series.points.len() > MAX_VISIBLE_MARKERS {
            class = Some("hidden");
            fill_opacity = Some("0");
        } else if self.point_count > MAX_MARKERS {
            radius = "1.8";
        }
        // The clear stroke widens what the pointer can hit.
        html! {
            circle cx=(px(x)) cy=(px(self.pixel_y(point.y))) class=[class] r=(radius) fill=[fill]
                fill-opacity=[fill_opacity] stroke-opacity="0" stroke-width="8"
            {
                (self.tooltip(series, point))
            }
        }
    }

    /// The distance between the centres of neighbouring columns.
    fn column_pitch(&self) -> f64 {
        let group_width = self.x_axis.slot() * (RIGHT - LEFT) * 0.84;
        (group_width / self.series_count as f64).min(84.0)
    }

    fn column(&self, centre: f64, series: &Series, point: &Point) -> Markup {
        let width = self.column_pitch() * 0.86;
        let top = self.pixel_y(point.y);
        let height = BOTTOM - top;
        let label = figure(point.y);
        let label_fits = width > 8.5 * label.len() as f64;
        // At the foot of a tall column, the label stays clear of whiskers and references.
        let is_tall = height > 30.0;
        let label_y = if is_tall { BOTTOM - 9.0 } else { top - 7.0 };
        let label_colour = is_tall.then_some("#fff");
        html! {
            rect x=(px(centre - width / 2.0)) y=(px(top)) width=(px(width)) height=(px(height))
                rx="2" stroke="none"
            {
                (self.tooltip(series, point))
            }
            @if label_fits {
                text x=(px(centre)) y=(px(label_y)) fill=[label_colour] stroke="none"
                    font-size="12" font-weight="600" text-anchor="middle" { (label) }
            }
        }
    }

    fn reference(&self, series: &Series) -> Markup {
        let points = match series.points[..] {
            [level] => format!("{LEFT},{0:.1} {RIGHT},{0:.1}", self.pixel_y(level.y)),
            _ => self.polyline_points(&series.points),
        };
        // A nested viewport cuts off what lies above the axis.
        let top = TOP - 2.0;
        let height = BOTTOM - TOP + 4.0;
        let view_box = format!("0 {top} {WIDTH} {height}");
        html! {
            svg y=(top) width=(WIDTH) height=(height) viewBox=(view_box) {
                polyline class="reference" points=(points) fill="none" stroke=(GREY)
                    stroke-width="1.5" stroke-dasharray="6 4"
                {
                    title { (printable(&series.label)) }
                }
            }
        }
    }
}
