//! One figure over the values of two knobs.

use std::collections::BTreeMap;

use maud::{Markup, html};

use super::measure::Measure;
use super::svg::{INK, LETTER_WIDTH, MUTED, RED, WIDTH, px, shortened};
use super::{COLOURS, Point};
use crate::analysis::varied::{Knob, both};
use crate::text::number::figure;
use crate::text::output::printable;
use crate::text::table::Table;

const TOP: f64 = 32.0;
const RIGHT: f64 = WIDTH - 12.0;
/// Below the cells stand their values, the knob's name and the scale.
const FOOT: f64 = 80.0;
const USUAL_CELLS_HEIGHT: f64 = 208.0;
const MAX_CELLS_HEIGHT: f64 = 480.0;
const MAX_LETTERS: usize = 16;
/// Above this many cells, they get no tooltips.
const MAX_TOOLTIPS: usize = 2500;
/// The shades span at least this share of the highest figure, so that noise does not look like an effect.
const MIN_SPAN: f64 = 0.2;

/// From worst to best. They differ in lightness, so they survive colour blindness and a grey printer.
const SHADES: [&str; 9] = [
    "#eef5fc", "#d6e7f7", "#b7d5f0", "#92bde7", "#69a2dc", "#3f83cc", "#2867b2", "#1a4f92",
    "#123a70",
];
/// From this shade on, text is white.
const FIRST_DARK_SHADE: usize = 5;

pub struct HeatMap {
    across: Knob,
    down: Knob,
    /// By the level of `down`, and then of `across`.
    cells: BTreeMap<(usize, usize), Point>,
    unit: String,
    more_is_better: Option<bool>,
    /// The figures of the lightest and the darkest shade. The darkest is the best of all panels.
    lightest: f64,
    darkest: f64,
}

impl HeatMap {
    /// `scale` holds the points of all panels.
    pub fn new(
        across: &Knob,
        down: &Knob,
        cells: BTreeMap<(usize, usize), Point>,
        measure: Measure,
        scale: &[Point],
    ) -> Self {
        let least = scale.iter().map(|point| point.y).fold(f64::MAX, f64::min);
        let most = scale.iter().map(|point| point.y).fold(0.0, f64::max);
        let (lightest, darkest) = match measure.more_is_better {
            Some(false) => (most.max(least * (1.0 + MIN_SPAN)), least),
            _ => (least.min(most * (1.0 - MIN_SPAN)), most),
        };
        Self {
            across: across.clone(),
            down: down.clone(),
            cells,
            unit: measure.unit.into(),
            more_is_better: measure.more_is_better,
            lightest,
            darkest,
        }
    }

    pub fn unit(&self) -> &str {
        &self.unit
    }

    fn label(&self, (row, column): (usize, usize)) -> String {
        both(
            &self.across.levels[column].label,
            &self.down.levels[row].label,
        )
    }

    pub fn note(&self) -> String {
        let mut note = String::from(match self.more_is_better {
            Some(_) => "A deeper blue is better. ",
            None => "A deeper blue is more. ",
        });
        let best = self.cells.iter().find(|(_, point)| point.y == self.darkest);
        if let (Some((&place, point)), Some(_)) = (best, self.more_is_better) {
            note += &format!(
                "The best is {} {}, with {}. ",
                figure(point.y),
                self.unit,
                self.label(place)
            );
        }
        if self.cells.len() < self.across.levels.len() * self.down.levels.len() {
            note += "An empty cell has no result.";
        }
        note
    }

    pub fn table(&self) -> Table {
        let mut table =
            Table::default().words("", self.down.levels.iter().map(|level| &level.label));
        for (column, level) in self.across.levels.iter().enumerate() {
            let cell = |row| self.cells.get(&(row, column)).map(|point| figure(point.y));
            table = table.numbers(&level.label, (0..self.down.levels.len()).map(cell));
        }
        table
    }

    fn cells_height(&self) -> f64 {
        (24.0 * self.down.levels.len() as f64).clamp(USUAL_CELLS_HEIGHT, MAX_CELLS_HEIGHT)
    }

    pub fn height(&self) -> f64 {
        TOP + self.cells_height() + FOOT
    }

    fn shade(&self, value: f64) -> usize {
        let share = (value - self.lightest) / (self.darkest - self.lightest);
        ((share * SHADES.len() as f64) as usize).min(SHADES.len() - 1)
    }

    pub fn svg(&self) -> Markup {
        let names = |knob: &Knob| -> Vec<_> {
            knob.levels
                .iter()
                .map(|level| shortened(&level.value, MAX_LETTERS))
                .collect()
        };
        let room = |names: &[String]| {
            LETTER_WIDTH
                * names
                    .iter()
                    .map(|name| name.chars().count())
                    .max()
                    .unwrap_or(0) as f64
                + 8.0
        };
        let (columns, rows) = (names(&self.across), names(&self.down));
        let left = (room(&rows) + 4.0).max(52.0);
        let width = (RIGHT - left) / columns.len() as f64;
        let height = self.cells_height() / rows.len() as f64;
        let bottom = TOP + self.cells_height();
        html! {
            rect x=(left) y=(TOP) width=(RIGHT - left) height=(self.cells_height()) fill="#888" fill-opacity=".08" {}
            @for (&(row, column), point) in &self.cells {
                @let corner = (left + column as f64 * width, TOP + row as f64 * height);
                (self.cell((row, column), point, corner, (width, height)))
            }
            g class="muted" fill=(MUTED) font-size="12" text-anchor="middle" {
                text x="4" y="20" text-anchor="start" { (printable(&self.down.name)) }
                @for (row, name) in rows.iter().enumerate().step_by((16.0 / height).ceil() as usize) {
                    text x=(left - 8.0) y=(px(TOP + (row as f64 + 0.5) * height)) dy=".35em" text-anchor="end" { (name) }
                }
                @for (column, name) in columns.iter().enumerate().step_by((room(&columns) / width).ceil() as usize) {
                    text x=(px(left + (column as f64 + 0.5) * width)) y=(bottom + 18.0) { (name) }
                }
                text x=(px((left + RIGHT) / 2.0)) y=(bottom + 38.0) { (printable(&self.across.name)) }
                (self.key((left + RIGHT) / 2.0, bottom + 56.0))
            }
        }
    }

    fn cell(
        &self,
        place: (usize, usize),
        point: &Point,
        (x, y): (f64, f64),
        (width, height): (f64, f64),
    ) -> Markup {
        let shade = self.shade(point.y);
        let value = figure(point.y);
        let value_fits = width > LETTER_WIDTH * value.len() as f64 + 4.0 && height > 15.0;
        let gap = if width.min(height) > 12.0 { 2.0 } else { 0.0 };
        let is_best = point.y == self.darkest && self.more_is_better.is_some();
        let outline = point.alarm.map(|_| RED).or(is_best.then_some(COLOURS[1]));
        html! {
            rect x=(px(x + gap / 2.0)) y=(px(y + gap / 2.0)) width=(px(width - gap)) height=(px(height - gap))
                rx=(gap) shape-rendering=[(gap == 0.0).then_some("crispEdges")] fill=(SHADES[shade]) stroke=[outline] stroke-width=[outline.map(|_| 2)]
            {
                @if self.cells.len() <= MAX_TOOLTIPS {
                    title {
                        (printable(&self.label(place))) ": " (value) " " (self.unit)
                        @if let Some((least, most)) = point.range { ", repeats from " (figure(least)) " to " (figure(most)) }
                        @if let Some(reason) = point.alarm { " (" (reason) ")" }
                    }
                }
            }
            @if value_fits {
                text x=(px(x + width / 2.0)) y=(px(y + height / 2.0)) dy=".35em"
                    fill=(if shade >= FIRST_DARK_SHADE { "#fff" } else { INK }) font-size="12.5"
                    font-weight=[is_best.then_some("800")] text-anchor="middle" pointer-events="none" { (value) }
            }
        }
    }

    /// The shades, with the figure of each end.
    fn key(&self, centre: f64, top: f64) -> Markup {
        const STEP: f64 = 18.0;
        let half = STEP * SHADES.len() as f64 / 2.0;
        html! {
            @for (index, shade) in SHADES.iter().enumerate() {
                rect x=(px(centre - half + STEP * index as f64)) y=(top) width=(STEP) height="10" fill=(shade) {}
            }
            text x=(px(centre - half - 6.0)) y=(top + 9.0) text-anchor="end" { (figure(self.lightest)) }
            text x=(px(centre + half + 6.0)) y=(top + 9.0) text-anchor="start" { (figure(self.darkest)) " " (self.unit) }
        }
    }
}
