//! What all HTML pages are made of. A page needs no script and makes no request.
//!
//! maud escapes markup. Text from a file also goes through `printable`, because XML forbids most
//! control characters even when they are escaped, and others can reorder what a reader sees.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::plot::COLOURS;
use crate::model::report::Finding;
use crate::text::output::printable;
use crate::text::table::Table;

/// How many items of a long list show before a click.
const MAX_UNFOLDED: usize = 5;

pub fn document(title: &str, body: Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy"
                    content="default-src 'none'; style-src 'unsafe-inline'";
                title { (printable(title)) }
                style { (PreEscaped(style_sheet())) }
            }
            body {
                main {
                    (body)
                    footer {
                        "Made by rdmabench " (env!("CARGO_PKG_VERSION")) ". "
                        "Gb/s is 10" sup { "9" } " bits of payload a second."
                    }
                }
            }
        }
    };
    page.into_string() + "\n"
}

/// Each series has a class that sets its colour, and that dims the others under the pointer.
fn style_sheet() -> String {
    let mut css = include_str!("page.css").to_owned();
    for (index, colour) in COLOURS.iter().enumerate() {
        css += &format!(".s{index} {{ --series: {colour} }}\n");
        css += &format!("figure:has(.s{index}:hover) .series:not(.s{index}) {{ opacity: .15 }}\n");
    }
    css
}

pub fn is_empty(markup: &Markup) -> bool {
    markup.0.is_empty()
}

pub fn header(title: &str, subtitle: &str) -> Markup {
    html! {
        header {
            h1 { (printable(title)) }
            p { (printable(subtitle)) }
        }
    }
}

/// A section without content is left out.
pub fn section(heading: &str, content: Markup) -> Markup {
    html! {
        @if !is_empty(&content) {
            section { h2 { (heading) } (content) }
        }
    }
}

/// A card whose table is empty is left out.
pub fn card(heading: &str, table: &Table) -> Markup {
    html! {
        @if !table.is_empty() {
            div class="card" { h3 { (heading) } (table.to_html()) }
        }
    }
}

/// The head of a finding's card.
pub fn finding_code(finding: &Finding) -> Markup {
    let code = printable(&finding.code);
    html! {
        @if finding.is_fault() {
            code { (code) }
        } @else {
            code class="calm" { "advice: " (code) }
        }
    }
}

pub fn finding_card(finding: &Finding) -> Markup {
    html! {
        div class="card finding" {
            (finding_code(finding))
            p { (printable(&finding.message)) }
            (note_list(&likely_causes(finding)))
            p class="advice" { "Try: " (printable(&finding.advice)) }
        }
    }
}

/// A finding that blames a host holds that host's own findings as evidence.
fn likely_causes(finding: &Finding) -> Vec<&str> {
    let Some(serde_json::Value::Array(causes)) = finding.evidence.get("findings") else {
        return Vec::new();
    };
    causes
        .iter()
        .filter_map(|cause| cause["message"].as_str())
        .collect()
}

/// One large figure, for the top of a page.
pub fn tile(name: &str, value: &str, unit: &str, caption: Option<&str>) -> Markup {
    html! {
        div class="card" {
            span { (name) }
            b { (value) " " small { (unit) } }
            @if let Some(caption) = caption { span { (caption) } }
        }
    }
}

/// A drawing of `width` by `height`, which scales with its card.
pub fn drawing(title: &str, width: f64, height: f64, svg: &Markup) -> Markup {
    html! {
        svg viewBox={ "0 0 " (width) " " (height) } role="img" aria-label=(printable(title)) { (svg) }
    }
}

pub fn figure_card(title: &str, subtitle: &str, drawing: Markup, caption: Markup) -> Markup {
    html! {
        figure class="card" {
            h3 {
                (printable(title))
                @if !subtitle.is_empty() { " " span { (printable(subtitle)) } }
            }
            (drawing)
            figcaption { (caption) }
        }
    }
}

/// A list without items is left out.
pub fn note_list(notes: &[impl AsRef<str>]) -> Markup {
    html! {
        @if !notes.is_empty() {
            ul class="notes" {
                @for note in notes { li { (printable(note.as_ref())) } }
            }
        }
    }
}

/// The first few items, and the rest behind a click. A single item is not worth the click.
pub fn folded(items: &[Markup]) -> Markup {
    if items.len() <= MAX_UNFOLDED + 1 {
        return html! { @for item in items { (item) } };
    }
    let (shown, hidden) = items.split_at(MAX_UNFOLDED);
    html! {
        @for item in shown { (item) }
        details class="more" {
            summary { (hidden.len()) " more" }
            @for item in hidden { (item) }
        }
    }
}
