//! The counter thresholds that a site has set for this host, in a TOML file.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use serde_json::Value;
use toml::Spanned;

use crate::model::error::{Result, bail, error};
use crate::model::report::CounterThresholds;
use crate::text::input::read_capped;

const VARIABLE: &str = "RDMABENCH_COUNTER_THRESHOLDS";
const MAX_FILE_BYTES: u64 = 64 << 10;
const MAX_THRESHOLD: f64 = 1e18;

static IN_FORCE: OnceLock<CounterThresholds> = OnceLock::new();

/// The defaults, unless [`adopt`] has read a file. Whoever judges by them must record them.
pub fn counter_thresholds() -> &'static CounterThresholds {
    IN_FORCE.get_or_init(CounterThresholds::default)
}

/// Reads the file that the flag names, or else the environment. Call it before any work.
pub fn adopt(flag: Option<&Path>) -> Result<()> {
    let variable = std::env::var_os(VARIABLE).filter(|path| !path.is_empty());
    let (named_by, path) = match (flag, variable) {
        (Some(path), _) => ("--counter-thresholds", path.to_owned()),
        (None, Some(path)) => (VARIABLE, PathBuf::from(path)),
        (None, None) => return Ok(()),
    };
    let file = path.display().to_string();
    let thresholds = read(&path).map_err(|cause| error!(Usage, "{named_by} {file}: {cause}"))?;
    put_in_force(CounterThresholds {
        file: Some(file),
        ..thresholds
    });
    Ok(())
}

/// The first thresholds that are put in force stay so.
pub fn put_in_force(thresholds: CounterThresholds) {
    IN_FORCE.get_or_init(|| thresholds);
}

fn read(path: &Path) -> Result<CounterThresholds> {
    let unreadable = |cause| error!(Usage, "cannot read it: {cause}");
    // Opening a FIFO would wait for a writer without end.
    if !path.metadata().map_err(unreadable)?.is_file() {
        bail!(Usage, "it is not a regular file");
    }
    let file = File::open(path).map_err(unreadable)?;
    let Some(bytes) = read_capped(file, MAX_FILE_BYTES).map_err(unreadable)? else {
        bail!(Usage, "it is over the limit of {MAX_FILE_BYTES} bytes");
    };
    let Ok(text) = String::from_utf8(bytes) else {
        bail!(Usage, "it is not UTF-8; save it in that encoding");
    };
    parse(&text)
}

/// A key that the text leaves out keeps its default.
fn parse(text: &str) -> Result<CounterThresholds> {
    let line_at = |offset: usize| {
        text.bytes()
            .take(offset)
            .filter(|&byte| byte == b'\n')
            .count()
            + 1
    };
    let given: BTreeMap<Spanned<String>, f64> = toml::from_str(text).map_err(|cause| {
        let line = line_at(cause.span().map_or(0, |span| span.start));
        let cause = cause.message();
        error!(
            Usage,
            "line {line}: {cause}; write each threshold as `name = number`, in no table"
        )
    })?;

    // The keys are those of the recorded form, so that a report's table can be pasted into a file.
    let mut table = serde_json::json!(CounterThresholds::default());
    let keys = table.as_object().into_iter().flatten();
    let known: Vec<String> = keys
        .filter(|(_, value)| value.is_number())
        .map(|(key, _)| key.clone())
        .collect();
    for (key, value) in given {
        let line = line_at(key.span().start);
        let key = key.into_inner();
        if !known.contains(&key) {
            bail!(
                Usage,
                "line {line}: {key:?} is no threshold; they are {}",
                known.join(", ")
            );
        }
        if !(0.0..=MAX_THRESHOLD).contains(&value) {
            bail!(
                Usage,
                "line {line}: {key} is {value}; give a number from 0 to {MAX_THRESHOLD:e}"
            );
        }
        table[key] = Value::from(value);
    }
    serde_json::from_value(table).map_err(|cause| error!(Usage, "{cause}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_saved_on_windows_sets_only_what_it_names() {
        let text =
            "\u{feff}# Ours\r\n\r\nlink_flaps = 3\r\ndiscards_per_million_packets = 2.5e1\r\n";
        let expected = CounterThresholds {
            link_flaps: 3.0,
            discards_per_million_packets: 25.0,
            ..CounterThresholds::default()
        };
        assert_eq!(parse(text).unwrap(), expected);
    }

    #[test]
    fn a_bad_key_or_value_is_refused_with_its_line() {
        for bad in [
            "link_flap = 1",
            "file = 1",
            "link_flaps = -1",
            "link_flaps = nan",
            "link_flaps = inf",
            "link_flaps = \"3\"",
            "link_flaps = 1,5",
            "stray_events = 2",
            "[thresholds]",
        ] {
            let refusal = parse(&format!("stray_events = 1\r\n\r\n{bad}\r\n")).unwrap_err();
            assert!(refusal.message.starts_with("line 3: "), "{bad}: {refusal}");
        }
    }
}
