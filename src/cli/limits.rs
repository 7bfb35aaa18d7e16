//! The values of the threshold flags: a number, or numbers for ranges of sizes.

use std::ops::RangeInclusive;

use super::values::{List, Parsed, decimal, list};
use crate::analysis::findings;
use crate::analysis::gate::{ANY_FAULT, Limit};
use crate::analysis::thresholds::{Check, Threshold};
use crate::model::spec;

/// Reads `90`, or `10@4k,90@64k-`.
pub fn limits(check: Check, max: f64) -> impl Fn(&str) -> Parsed<List<Limit>> + Clone {
    let one = list(move |text: &str| {
        let (number, sizes_bytes) = match text.split_once('@') {
            Some((number, sizes)) => (number, Some(size_range(sizes)?)),
            None => (text, None),
        };
        let limit = decimal(0.0..=max)(number)?;
        Ok(Limit {
            threshold: Threshold { check, limit },
            sizes_bytes,
        })
    });
    move |text| {
        let limits = one(text)?;
        // Otherwise a decimal comma, as in 92,5, would pass for two limits.
        if limits.0.len() > 1 && limits.0.iter().any(|limit| limit.sizes_bytes.is_none()) {
            return Err(
                "expected a number such as 92.5, or limits with sizes, such as 10@4k,90@64k-"
                    .into(),
            );
        }
        Ok(limits)
    }
}

/// One size, or a range in which either end may be left out.
fn size_range(text: &str) -> Parsed<RangeInclusive<u32>> {
    if text.is_empty() {
        return Err("expected sizes after @, such as 64k, 8-4k or 64k-".into());
    }
    let size = |text: &str, if_absent: u32| match text {
        "" => Ok(if_absent),
        _ => spec::bytes(text, 0..=u32::MAX.into()).map(|bytes| bytes as u32),
    };
    let (least, most) = text.split_once('-').unwrap_or((text, text));
    let range = size(least, 0)?..=size(most, u32::MAX)?;
    if range.is_empty() {
        return Err(format!("the sizes {text} run backwards"));
    }
    Ok(range)
}

pub fn finding_code(text: &str) -> Parsed<String> {
    let code = text.to_ascii_lowercase();
    if code == ANY_FAULT || findings::codes().contains(&code.as_str()) {
        return Ok(code);
    }
    Err(format!(
        "expected {ANY_FAULT}, or codes among {}",
        findings::codes().join(", ")
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_may_be_one_or_a_range_and_a_decimal_comma_is_refused() {
        let read = limits(Check::Bandwidth, 100.0);
        let sizes = read("1@4k, 2@-64,3@1M-,4@8-1k").unwrap().0;
        let sizes: Vec<_> = sizes
            .into_iter()
            .flat_map(|limit| limit.sizes_bytes)
            .collect();
        assert_eq!(sizes, [4096..=4096, 0..=64, 1 << 20..=u32::MAX, 8..=1024]);
        for bad in ["92,5", "1@", "1@2k-1k", "101", "@8"] {
            assert!(read(bad).is_err(), "{bad}");
        }
    }
}
