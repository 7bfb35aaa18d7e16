//! A table as plain text that fits a terminal.

use std::collections::HashSet;

use console::{Alignment, measure_text_width, pad_str};

use super::{Align, Column, Table};
use crate::text::output::printable;
use crate::text::wrap::{self, Width};

/// A longer cell overflows its column, so that it does not push every other row to the right.
const MAX_COLUMN_WIDTH: usize = 60;
/// A column of words is not squeezed below this.
const MIN_COLUMN_WIDTH: usize = 14;
const GAP: &str = "  ";
/// The further lines of a cell are indented, so that they are not taken for rows.
const HANG: usize = 1;

/// A column, and the width that it gets.
#[derive(Clone, Copy)]
struct Slot<'a> {
    column: &'a Column,
    width: usize,
}

impl Table {
    /// For stdout.
    pub fn to_text(&self) -> String {
        self.to_text_in(Width::of_stdout())
    }

    /// In a table that is too wide, cells of words are wrapped. If that is not enough, the columns
    /// that are left over follow as another table with the first column again, or under each row.
    pub fn to_text_in(&self, width: Width) -> String {
        let slots = self.columns.iter().map(|column| Slot {
            column,
            width: column.longest(|text| text).min(MAX_COLUMN_WIDTH),
        });
        let natural: Vec<_> = slots.collect();
        let wraps = width.columns() < usize::MAX;
        let parts = match squeezed(&natural, width.columns()) {
            _ if natural.is_empty() => Vec::new(),
            Some(slots) => vec![slots],
            None => split(&natural, width.columns()),
        };
        // Where the first column does not tell the rows apart, a row's parts must stay together.
        let keys: HashSet<_> = self
            .columns
            .iter()
            .take(1)
            .flat_map(|column| &column.cells)
            .collect();
        let together = if keys.len() == self.row_count() {
            1
        } else {
            parts.len().max(1)
        };
        let mut tables = Vec::new();
        for parts in parts.chunks(together) {
            let mut text = folded_row(parts, wraps, |column| &column.heading);
            for row in 0..self.row_count() {
                text += &folded_row(parts, wraps, |column| column.cell(row));
            }
            tables.push(text);
        }
        tables.join("\n")
    }
}

/// A line for each part. Only the first shows the first column.
fn folded_row(parts: &[Vec<Slot>], wraps: bool, text_of: impl Fn(&Column) -> &str) -> String {
    let mut text = String::new();
    for (index, slots) in parts.iter().enumerate() {
        let is_repeated = |column: &Column| index > 0 && std::ptr::eq(column, slots[0].column);
        text += &row_text(slots, wraps, |column| {
            if is_repeated(column) {
                ""
            } else {
                text_of(column)
            }
        });
    }
    text
}

impl Column {
    /// The width of the longest of what `part_of` picks from the heading and each cell.
    fn longest(&self, part_of: fn(&str) -> &str) -> usize {
        let texts = self.cells.iter().chain([&self.heading]);
        let widths = texts.map(|text| measure_text_width(part_of(&printable(text))));
        widths.max().unwrap_or(0)
    }

    fn narrowest(&self) -> usize {
        let word = self.longest(|text| text.split(' ').max_by_key(|word| word.len()).unwrap_or(""));
        match self.align {
            Align::Left => (word + HANG).max(MIN_COLUMN_WIDTH),
            Align::Right => usize::MAX,
        }
    }
}

fn total_width(slots: &[Slot]) -> usize {
    let with_gaps: usize = slots.iter().map(|slot| slot.width + GAP.len()).sum();
    with_gaps.saturating_sub(GAP.len())
}

/// Takes from the widest column of words until all fit. None if they cannot.
fn squeezed<'a>(natural: &[Slot<'a>], columns: usize) -> Option<Vec<Slot<'a>>> {
    let mut slots = natural.to_vec();
    let narrowest: Vec<_> = slots.iter().map(|slot| slot.column.narrowest()).collect();
    while total_width(&slots) > columns {
        let yielding = slots
            .iter_mut()
            .zip(&narrowest)
            .filter(|(slot, least)| slot.width > **least);
        let (widest, _) = yielding.max_by_key(|(slot, _)| slot.width)?;
        widest.width -= 1;
    }
    Some(slots)
}

fn split<'a>(natural: &[Slot<'a>], columns: usize) -> Vec<Vec<Slot<'a>>> {
    let mut parts = Vec::new();
    let mut part = vec![natural[0]];
    for &slot in &natural[1..] {
        part.push(slot);
        if part.len() > 2 && total_width(&part) > columns {
            part.pop();
            parts.push(std::mem::replace(&mut part, vec![natural[0], slot]));
        }
    }
    parts.push(part);
    parts
        .into_iter()
        .map(|part| squeezed(&part, columns).unwrap_or(part))
        .collect()
}

fn row_text(slots: &[Slot], wraps: bool, text_of: impl Fn(&Column) -> &str) -> String {
    let cell_lines = |slot: &Slot| match printable(text_of(slot.column)) {
        text if wraps && slot.width > HANG => wrap::lines(&text, slot.width, HANG),
        text => vec![text],
    };
    let cells: Vec<_> = slots.iter().map(cell_lines).collect();
    let mut text = String::new();
    for index in 0..cells.iter().map(Vec::len).max().unwrap_or(0) {
        let mut padded = Vec::new();
        for (slot, lines) in slots.iter().zip(&cells) {
            let alignment = match slot.column.align {
                Align::Left => Alignment::Left,
                Align::Right => Alignment::Right,
            };
            let line = lines.get(index).map_or("", String::as_str);
            padded.push(pad_str(line, slot.width, alignment, None));
        }
        text += padded.join(GAP).trim_end();
        text.push('\n');
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ports(names: [&str; 2]) -> Table {
        Table::default()
            .words("device", names)
            .words("state", ["active", "down for repair since May"])
            .words("GID", ["fe80::1c34:da03:71:b2c4", "::ffff:192.0.2.1"])
    }

    fn lines(table: &Table, columns: usize) -> Vec<String> {
        table
            .to_text_in(Width(columns))
            .lines()
            .map(Into::into)
            .collect()
    }

    #[test]
    fn words_wrap_in_their_cell_before_the_table_is_split() {
        let expected = [
            "device  state            GID",
            "rxe0    active           fe80::1c34:da03:71:b2c4",
            "rxe1    down for repair  ::ffff:192.0.2.1",
            "         since May",
        ];
        assert_eq!(lines(&ports(["rxe0", "rxe1"]), 48), expected);
    }

    #[test]
    fn a_split_row_can_be_put_together_again() {
        let apart = lines(&ports(["rxe0", "rxe1"]), 40);
        assert_eq!(
            apart[3..],
            [
                "",
                "device  GID",
                "rxe0    fe80::1c34:da03:71:b2c4",
                "rxe1    ::ffff:192.0.2.1"
            ]
        );
        let folded = lines(&ports(["rxe0", "rxe0"]), 40);
        assert_eq!(
            folded[2..4],
            ["rxe0    active", "        fe80::1c34:da03:71:b2c4"]
        );
    }
}
