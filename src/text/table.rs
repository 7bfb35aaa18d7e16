//! One table, for a terminal, Markdown or a page. Cells hold raw text, and each form escapes it.

use std::fmt::Write;

use super::output::printable;

#[derive(Default)]
pub struct Table {
    columns: Vec<Column>,
}

struct Column {
    heading: String,
    numeric: bool,
    cells: Vec<String>,
}

/// Text for HTML or SVG, inside an element or a quoted attribute.
pub fn markup(text: &str) -> String {
    html_escape::encode_double_quoted_attribute(&printable(text)).into_owned()
}

/// Text for Markdown, in a line or a cell.
pub fn markdown(text: &str) -> String {
    let text = printable(text);
    let in_word = |at: usize| {
        at > 0
            && [at - 1, at + 1].iter().all(|at| {
                text.as_bytes()
                    .get(*at)
                    .is_some_and(u8::is_ascii_alphanumeric)
            })
    };
    let mut safe = String::new();
    for (at, letter) in text.char_indices() {
        match letter {
            '<' => safe.push_str("&lt;"),
            '&' => safe.push_str("&amp;"),
            '_' if in_word(at) => safe.push(letter),
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '$' | '#' => {
                safe.extend(['\\', letter])
            }
            _ => safe.push(letter),
        }
    }
    safe
}

impl Table {
    /// A column with nothing in it is left out.
    pub fn words(self, heading: &str, cells: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.column(heading, false, cells.into_iter().map(Into::into).collect())
    }

    pub fn numbers(self, heading: &str, cells: impl IntoIterator<Item = Option<String>>) -> Self {
        self.column(
            heading,
            true,
            cells.into_iter().map(Option::unwrap_or_default).collect(),
        )
    }

    fn column(mut self, heading: &str, numeric: bool, cells: Vec<String>) -> Self {
        if cells.iter().any(|cell| !cell.is_empty()) {
            self.columns.push(Column {
                heading: heading.into(),
                numeric,
                cells,
            });
        }
        self
    }

    pub fn is_empty(&self) -> bool {
        self.columns.is_empty()
    }

    /// Row 0 is the headings.
    fn rows(&self) -> impl Iterator<Item = impl Iterator<Item = (&Column, &str)>> {
        let count = self
            .columns
            .first()
            .map_or(0, |column| column.cells.len() + 1);
        (0..count).map(|row| {
            self.columns
                .iter()
                .map(move |column| (column, column.at(row)))
        })
    }

    pub fn to_text(&self) -> String {
        let width = |text: &String| printable(text).chars().count().min(60);
        let widths: Vec<_> = self
            .columns
            .iter()
            .map(|column| {
                column
                    .cells
                    .iter()
                    .map(width)
                    .fold(width(&column.heading), usize::max)
            })
            .collect();
        let mut text = String::new();
        for row in self.rows() {
            let cells = row
                .zip(&widths)
                .map(|((column, cell), &width)| match printable(cell) {
                    cell if column.numeric => format!("{cell:>width$}"),
                    cell => format!("{cell:width$}"),
                });
            let _ = writeln!(text, "{}", cells.collect::<Vec<_>>().join("  ").trim_end());
        }
        text
    }

    pub fn to_markdown(&self) -> String {
        let line = |cells: Vec<String>| format!("| {} |\n", cells.join(" | "));
        let mut rows = self
            .rows()
            .map(|row| line(row.map(|(_, cell)| markdown(cell)).collect()));
        let Some(headings) = rows.next() else {
            return String::new();
        };
        let rule = line(
            self.columns
                .iter()
                .map(|column| if column.numeric { "--:" } else { "---" }.into())
                .collect(),
        );
        [headings, rule].into_iter().chain(rows).collect()
    }

    pub fn to_html(&self) -> String {
        if self.is_empty() {
            return String::new();
        }
        let mut html = String::from("<div class=\"scroll\"><table>");
        for (index, row) in self.rows().enumerate() {
            let tag = if index == 0 { "th" } else { "td" };
            html.push_str("<tr>");
            for (column, cell) in row {
                let class = if column.numeric { "" } else { " class=\"w\"" };
                let _ = write!(html, "<{tag}{class}>{}</{tag}>", markup(cell));
            }
            html.push_str("</tr>\n");
        }
        html + "</table></div>\n"
    }
}

impl Column {
    fn at(&self, row: usize) -> &str {
        match row.checked_sub(1) {
            None => &self.heading,
            Some(index) => self
                .cells
                .get(index)
                .filter(|cell| !cell.is_empty())
                .map_or("-", String::as_str),
        }
    }
}
