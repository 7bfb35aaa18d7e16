//! One table, for a terminal, Markdown or a page. Cells hold raw text, and each form escapes it.

mod terminal;

use maud::{Markup, html};

use super::output::printable;

/// Built column by column. A column with nothing in it is left out, and an empty cell shows as `-`.
#[derive(Default)]
pub struct Table {
    columns: Vec<Column>,
}

struct Column {
    heading: String,
    align: Align,
    cells: Vec<String>,
}

#[derive(Clone, Copy)]
enum Align {
    Left,
    Right,
}

/// Escapes text for Markdown, in a line or a cell.
pub fn markdown(text: &str) -> String {
    let text = printable(text);
    let mut safe = String::new();
    for (at, letter) in text.char_indices() {
        match letter {
            '<' => safe.push_str("&lt;"),
            '&' => safe.push_str("&amp;"),
            // An underscore inside a word starts no emphasis, and counters' names are full of them.
            '_' if is_inside_word(text.as_bytes(), at) => safe.push(letter),
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '$' | '#' => {
                safe.push('\\');
                safe.push(letter);
            }
            _ => safe.push(letter),
        }
    }
    safe
}

fn is_inside_word(text: &[u8], at: usize) -> bool {
    let is_alphanumeric = |at: usize| text.get(at).is_some_and(u8::is_ascii_alphanumeric);
    at > 0 && is_alphanumeric(at - 1) && is_alphanumeric(at + 1)
}

impl Table {
    /// Adds a column that is aligned to the left.
    pub fn words(self, heading: &str, cells: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let cells = cells.into_iter().map(Into::into).collect();
        self.column(heading, Align::Left, cells)
    }

    /// Adds a column that is aligned to the right.
    pub fn numbers(self, heading: &str, cells: impl IntoIterator<Item = Option<String>>) -> Self {
        let cells = cells.into_iter().map(Option::unwrap_or_default).collect();
        self.column(heading, Align::Right, cells)
    }

    fn column(mut self, heading: &str, align: Align, cells: Vec<String>) -> Self {
        if cells.iter().any(|cell| !cell.is_empty()) {
            self.columns.push(Column {
                heading: heading.into(),
                align,
                cells,
            });
        }
        self
    }

    pub fn is_empty(&self) -> bool {
        self.columns.is_empty()
    }

    fn row_count(&self) -> usize {
        self.columns.first().map_or(0, |column| column.cells.len())
    }

    pub fn to_markdown(&self) -> String {
        if self.is_empty() {
            return String::new();
        }
        let mut text = self.markdown_line(|column| markdown(&column.heading));
        text += &self.markdown_line(|column| column.align.markdown_rule().into());
        for row in 0..self.row_count() {
            text += &self.markdown_line(|column| markdown(column.cell(row)));
        }
        text
    }

    fn markdown_line(&self, text_of: impl Fn(&Column) -> String) -> String {
        let cells: Vec<_> = self.columns.iter().map(text_of).collect();
        format!("| {} |\n", cells.join(" | "))
    }

    pub fn to_html(&self) -> Markup {
        if self.is_empty() {
            return html! {};
        }
        html! {
            div class="scroll" {
                table {
                    tr {
                        @for column in &self.columns {
                            th class=[column.align.css_class()] { (printable(&column.heading)) }
                        }
                    }
                    @for row in 0..self.row_count() {
                        tr {
                            @for column in &self.columns {
                                td class=[column.align.css_class()] { (printable(column.cell(row))) }
                            }
                        }
                    }
                }
            }
        }
    }
}

impl Column {
    fn cell(&self, row: usize) -> &str {
        match self.cells.get(row) {
            Some(cell) if !cell.is_empty() => cell,
            _ => "-",
        }
    }
}

impl Align {
    fn markdown_rule(self) -> &'static str {
        match self {
            Self::Left => "---",
            Self::Right => "--:",
        }
    }

    /// The style sheet aligns cells to the right unless they have this class.
    fn css_class(self) -> Option<&'static str> {
        match self {
            Self::Left => Some("w"),
            Self::Right => None,
        }
    }
}
