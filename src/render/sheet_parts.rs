//! What all SVG sheets are made of. SVG has no layout of its own, so a cursor runs down the sheet.

use maud::{Markup, html};

use super::plot::svg::INK;
use crate::text::output::printable;

pub const MARGIN: f64 = 24.0;
pub const LINE_HEIGHT: f64 = 18.0;
/// A generous mean for 12-pixel text, which cannot be measured without the viewer's font.
pub const LETTER_WIDTH: f64 = 6.8;
/// Where the content starts, below the title.
pub const CONTENT_TOP: f64 = 44.0;

/// Elements that are placed from the top down.
pub struct Layout {
    pub elements: Vec<Markup>,
    /// The lowest point that is taken so far.
    pub bottom: f64,
}

impl Layout {
    pub fn below(bottom: f64) -> Self {
        Self {
            elements: Vec::new(),
            bottom,
        }
    }

    /// Adds `text` on as many lines of `width` as it needs.
    pub fn paragraph(&mut self, text: &str, colour: &str, left: f64, width: f64) {
        for line in wrap(text, width) {
            self.bottom += LINE_HEIGHT;
            self.elements.push(html! {
                text x=(left) y=(self.bottom) fill=(colour) { (printable(&line)) }
            });
        }
    }

    pub fn to_markup(&self) -> Markup {
        html! { @for element in &self.elements { (element) } }
    }
}

fn wrap(text: &str, width: f64) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split(' ').filter(|word| !word.is_empty()) {
        match lines.last_mut() {
            Some(line) if (line.len() + word.len()) as f64 * LETTER_WIDTH < width => {
                line.push(' ');
                line.push_str(word);
            }
            _ => lines.push(word.into()),
        }
    }
    lines
}

/// Moves `content` right by `x` and down by `y`.
pub fn translated(x: f64, y: f64, content: Markup) -> Markup {
    html! { g transform={ "translate(" (x) " " (y) ")" } { (content) } }
}

pub fn document(title: &str, width: f64, content: &Layout) -> String {
    let title = printable(title);
    let height = content.bottom + MARGIN;
    let sheet = html! {
        svg xmlns="http://www.w3.org/2000/svg" width=(width) height=(height)
            viewBox={ "0 0 " (width) " " (height) }
            font-family="Inter, Helvetica, Arial, sans-serif" font-size="12" fill=(INK)
        {
            title { (title) }
            rect width="100%" height="100%" fill="#fff" {}
            text x=(MARGIN) y="38" font-size="20" font-weight="700" { (title) }
            (content.to_markup())
        }
    };
    sheet.into_string() + "\n"
}
