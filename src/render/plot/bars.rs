//! Bars that lie on their sides, so that each has room for its name.

use maud::{Markup, html};

use super::svg::{GREY, INK, LETTER_WIDTH, MUTED, RED, WIDTH, px, shortened};
use super::{COLOURS, Point};
use crate::text::number::figure;
use crate::text::output::printable;
use crate::text::table::Table;

const TOP: f64 = 14.0;
const PITCH: f64 = 28.0;
const THICKNESS: f64 = 18.0;
const MAX_LETTERS: usize = 36;
/// The figures stand in a column of their own, clear of whiskers and marks.
const RIGHT: f64 = WIDTH - 92.0;

#[derive(Clone)]
pub struct Bar {
    pub label: String,
    /// An index into [`COLOURS`].
    pub colour: usize,
    pub point: Point,
    pub line_rate: Option<f64>,
}

pub struct Bars {
    bars: Vec<Bar>,
    unit: String,
    /// The figure at which a bar is full.
    full: f64,
}

impl Bars {
    /// `scale` holds the points of all panels.
    pub fn new(bars: Vec<Bar>, unit: &str, scale: &[Point]) -> Self {
        let line_rates = bars.iter().filter_map(|bar| bar.line_rate);
        let lengths = scale.iter().flat_map(Point::heights).chain(line_rates);
        let full = lengths.fold(f64::MIN_POSITIVE, f64::max);
        Self {
            bars,
            unit: unit.into(),
            full,
        }
    }

    pub fn height(&self) -> f64 {
        TOP + PITCH * self.bars.len() as f64 + 4.0
    }

    pub fn table(&self) -> Table {
        Table::default()
            .words("", self.bars.iter().map(|bar| &bar.label))
            .numbers(
                &self.unit,
                self.bars.iter().map(|bar| Some(figure(bar.point.y))),
            )
    }

    pub fn svg(&self) -> Markup {
        let letters = self
            .bars
            .iter()
            .map(|bar| shortened(&bar.label, MAX_LETTERS).chars().count());
        let left = 12.0 + LETTER_WIDTH * letters.max().unwrap_or(0) as f64;
        html! {
            @for (index, bar) in self.bars.iter().enumerate() {
                (self.bar(bar, left, TOP + PITCH * (index as f64 + 0.5)))
            }
            path d=(format!("M{left:.1} {TOP}V{}", self.height() - 4.0)) stroke=(GREY) {}
        }
    }

    fn bar(&self, bar: &Bar, left: f64, middle: f64) -> Markup {
        let x = |value: f64| left + value / self.full * (RIGHT - left);
        let value = format!("{} {}", figure(bar.point.y), self.unit);
        let is_sound = bar.point.alarm.is_none();
        let fill = if is_sound { COLOURS[bar.colour] } else { RED };
        html! {
            text class="muted" x=(px(left - 8.0)) y=(middle) dy=".35em" fill=(MUTED) font-size="12" text-anchor="end" {
                (shortened(&bar.label, MAX_LETTERS))
            }
            rect x=(px(left)) y=(middle - THICKNESS / 2.0) width=(px(x(bar.point.y) - left)) height=(THICKNESS)
                rx="2" fill=(fill)
            {
                title {
                    (printable(&bar.label)) ": " (value)
                    @if let Some(reason) = bar.point.alarm { " (" (reason) ")" }
                }
            }
            @if let Some((least, most)) = bar.point.range {
                @let whisker = format!("M{:.1} {middle}m0 -4v8m0 -4H{:.1}m0 -4v8", x(least), x(most));
                path class="ink" d=(whisker) stroke=(INK) fill="none" {}
            }
            @if let Some(line_rate) = bar.line_rate {
                @let mark = format!("M{:.1} {}v{PITCH}", x(line_rate), middle - PITCH / 2.0);
                path d=(mark) stroke=(GREY) stroke-width="1.5" stroke-dasharray="4 3" { title { "line rate" } }
            }
            text class=[is_sound.then_some("figure")] x=(WIDTH - 4.0) y=(middle) dy=".35em" fill=(if is_sound { INK } else { RED }) font-size="12" font-weight="600"
                text-anchor="end" { (value) }
        }
    }
}
