//! A comparison as one HTML page.

use maud::{Markup, html};

use super::{
    Heading, changes_table, differences_table, other_faults, subject, summary, worst_first,
};
use crate::analysis::compare::Comparison;
use crate::analysis::compare::change::{Change, Judgement};
use crate::model::report::Document;
use crate::render::page_parts::{self, card, figure_card, folded, section, tile};
use crate::render::plot::svg::{GREEN, GREY, INK, LETTER_WIDTH, MUTED, RED, px, shortened};
use crate::text::number::size;
use crate::text::output::printable;

const MAX_BARS: usize = 40;
const WIDTH: f64 = 1160.0;
const TOP: f64 = 28.0;
const PITCH: f64 = 24.0;
const MAX_LETTERS: usize = 64;
/// Beyond the longest bar, for its figure.
const LABEL_ROOM: f64 = 64.0;
/// A greater change is cut off, so that it does not flatten the others.
const MAX_PERCENT: f64 = 100.0;
const PALE: &str = "#a9b1bf";

pub fn page(heading: &Heading, document: &Document<Comparison>) -> String {
    let comparison = &document.body;
    let faults: Vec<_> = other_faults(document)
        .map(page_parts::finding_card)
        .collect();
    let missing: Vec<_> = comparison
        .missing
        .iter()
        .map(|missing| html! { p { (printable(&missing.to_string())) } })
        .collect();
    let regressions = comparison
        .changes
        .iter()
        .filter(|change| change.verdict == Judgement::Regression);
    let body = html! {
        (page_parts::header(&heading.title, &heading.provenance))
        p class=(if comparison.passed { "notice good" } else { "notice bad" }) { b { (printable(&summary(document))) } }
        @if let Some(warning) = heading.software_warning { p class="notice" { (warning) } }
        (folded(&faults))
        @if !comparison.changes.is_empty() {
            div class="tiles" {
                (count_tile(comparison, "Regressions", Judgement::Regression))
                (count_tile(comparison, "Improvements", Judgement::Improvement))
                (count_tile(comparison, "Within the tolerance", Judgement::WithinTolerance))
                (count_tile(comparison, "Within the spread", Judgement::WithinSpread))
            }
        }
        div class="stack" {
            (card("Regressions", &changes_table(comparison, &worst_first(regressions))))
            (card("What differs between the set-ups", &differences_table(comparison)))
            @if comparison.changes.len() > 1 { (chart(comparison)) }
        }
        @if !missing.is_empty() { (section("Not compared", html! { div class="card" { (folded(&missing)) } })) }
        @if !comparison.changes.is_empty() {
            (section("All figures", html! {
                div class="card" { (changes_table(comparison, &Vec::from_iter(&comparison.changes)).to_html()) }
            }))
        }
    };
    page_parts::document(&heading.title, body)
}

fn count_tile(comparison: &Comparison, name: &str, verdict: Judgement) -> Markup {
    let count = comparison
        .changes
        .iter()
        .filter(|change| change.verdict == verdict)
        .count();
    tile(
        name,
        &count.to_string(),
        &format!("of {}", comparison.changes.len()),
        None,
    )
}

/// A bar for each figure, to the left where it got worse.
fn chart(comparison: &Comparison) -> Markup {
    let mut changes = worst_first(comparison.changes.iter());
    let mut note = format!(
        "The band is the tolerance of {}%. For a latency, a rise is worse.",
        comparison.tolerance_percent
    );
    if changes.iter().any(|change| change.noise_percent.is_some()) {
        note += " A whisker is the change that the spread of the repeats could explain.";
    }
    if changes.len() > MAX_BARS {
        note += &format!(
            " Of {} figures, the {MAX_BARS} that changed most are drawn.",
            changes.len()
        );
        changes.sort_by(|a, b| b.gain_percent().abs().total_cmp(&a.gain_percent().abs()));
        changes = worst_first(changes.into_iter().take(MAX_BARS));
    }
    let label = |change: &Change| {
        let text = format!(
            "{}, {}, {}",
            subject(change),
            size(change.size_bytes),
            change.shown().unit
        );
        shortened(&text, MAX_LETTERS)
    };
    let letters = changes
        .iter()
        .map(|change| label(change).chars().count())
        .max();
    let left = LETTER_WIDTH * letters.unwrap_or(0) as f64;
    let reach =
        |change: &&Change| change.gain_percent().abs() + change.noise_percent.unwrap_or(0.0);
    let full = changes
        .iter()
        .map(reach)
        .fold(2.0 * comparison.tolerance_percent, f64::max)
        .clamp(1.0, MAX_PERCENT);
    let centre = (left + WIDTH) / 2.0;
    let x =
        |percent: f64| centre + percent.clamp(-full, full) / full * (WIDTH - centre - LABEL_ROOM);
    let bottom = TOP + PITCH * changes.len() as f64;
    let band = x(comparison.tolerance_percent) - centre;
    let svg = html! {
        rect x=(px(centre - band)) y=(TOP) width=(px(2.0 * band)) height=(bottom - TOP) fill="#888" fill-opacity=".13" {}
        g class="muted" fill=(MUTED) font-size="12" {
            text x=(px(centre - 10.0)) y="18" text-anchor="end" { "← worse" }
            text x=(px(centre + 10.0)) y="18" { "better →" }
        }
        @for (index, change) in changes.iter().enumerate() {
            @let middle = TOP + PITCH * (index as f64 + 0.5);
            text class="muted" x="0" y=(middle) dy=".35em" fill=(MUTED) font-size="12" { (label(change)) }
            (bar(change, middle, &x))
        }
        path d=(format!("M{centre:.1} {TOP}V{bottom}")) stroke=(GREY) {}
    };
    let drawing = html! { div class="scroll wide" { (page_parts::drawing("Change of each figure", WIDTH, bottom + 6.0, &svg)) } };
    figure_card("Change of each figure", "", drawing, html! { p { (note) } })
}

fn bar(change: &Change, middle: f64, x: &impl Fn(f64) -> f64) -> Markup {
    let gain = change.gain_percent();
    let noise = change.noise_percent.unwrap_or(0.0);
    let colour = match change.verdict {
        Judgement::Regression => RED,
        Judgement::Improvement => GREEN,
        Judgement::WithinTolerance | Judgement::WithinSpread => PALE,
    };
    let (label_x, anchor) = if gain < 0.0 {
        (x(gain - noise) - 6.0, "end")
    } else {
        (x(gain + noise) + 6.0, "start")
    };
    html! {
        rect x=(px(x(gain.min(0.0)))) y=(middle - 8.0) width=(px((x(gain) - x(0.0)).abs())) height="16" rx="2" fill=(colour) {
            title { (printable(&change.to_string())) }
        }
        @if noise > 0.0 {
            @let whisker = format!("M{:.1} {middle}m0 -3v6m0 -3H{:.1}m0 -3v6", x(gain - noise), x(gain + noise));
            path class="ink" d=(whisker) stroke=(INK) fill="none" {}
        }
        text class="figure" x=(px(label_x)) y=(middle) dy=".35em" fill=(INK) font-size="12" text-anchor=(anchor) {
            (super::percent(change).unwrap_or("from 0".into()))
        }
    }
}
