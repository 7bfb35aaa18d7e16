//! CSV with one header, one row for each result, and an empty cell for what was not measured.

use super::columns::columns;
use crate::analysis::stored::Stored;
use crate::analysis::varied;
use crate::model::error::{Result, error};
use crate::text::output::printable;

pub fn rows(runs: &[Stored]) -> Result<Vec<u8>> {
    write(runs).map_err(|cause| error!(Other, "cannot encode CSV: {cause}"))
}

fn write(runs: &[Stored]) -> csv::Result<Vec<u8>> {
    let columns = columns(runs);
    let mut bytes = Vec::new();
    let mut writer = csv::Writer::from_writer(&mut bytes);
    writer.write_record(columns.iter().map(|column| inert(&column.name)))?;
    for row in varied::rows(runs) {
        writer.write_record(columns.iter().map(|column| inert(&column.cell(row))))?;
    }
    writer.flush()?;
    drop(writer);
    Ok(bytes)
}

/// One line that a spreadsheet will not run as a formula, nor gnuplot skip as a comment.
pub fn inert(text: &str) -> String {
    let is_number = text.parse::<f64>().is_ok_and(f64::is_finite);
    let mark = if text.trim_start().starts_with(['=', '+', '-', '@', '#']) && !is_number {
        "'"
    } else {
        ""
    };
    format!("{mark}{}", printable(text))
}
