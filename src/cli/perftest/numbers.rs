//! Values that our own names refuse, read as perftest reads them.

use super::line::Line;
use crate::model::spec;

/// The bits that perftest, or the verbs field that it fills, keeps of each whole number.
const FIELD_BITS: [(u32, &str); 4] = [
    (8, "ib-port gid-index sl tclass qp-timeout"),
    (16, "port dlid cqe_poll"),
    (20, "flow_label"),
    (
        32,
        "mtu tx-depth rx-depth qp cq-mod inline_size outs post_list recv_post_list tos duration margin \
         retry_count burst_size latency_gap pkey_index vector wait_destroy",
    ),
];

/// To perftest, zero or less in these flags means that they were not given.
const ZERO_IS_UNSET: [&str; 6] = [
    "outs",
    "dlid",
    "burst_size",
    "post_list",
    "recv_post_list",
    "pkey_index",
];

/// The highest values of the flags on which perftest puts no limit.
const CEILINGS: [(&str, f64); 7] = [
    ("outs", 255.0),
    ("qp-timeout", 31.0),
    ("retry_count", 7.0),
    ("burst_size", 1_048_576.0),
    ("limit_bw", 1e12),
    ("limit_msgrate", 1e12),
    ("rate_limit", 1e12),
];

pub fn read_as_perftest(line: &mut Line) {
    for (bits, flags) in FIELD_BITS {
        for long in flags.split(' ') {
            wrap(line, long, bits);
        }
    }
    for long in ["limit_bw", "limit_msgrate", "rate_limit"] {
        if let Some(text) = line.refused_value(long)
            && text.trim().parse::<f64>().is_err()
        {
            reread(line, long, leading_decimal(&text));
        }
    }
    if let Some(text) = line.refused_value("size")
        && let Some(bytes) = size_bytes(&text)
    {
        reread(line, "size", bytes);
    }
    for long in ZERO_IS_UNSET {
        if refused_number(line, long).is_some_and(|number| number <= 0.0) {
            line.ignore(long, "and leaves the default");
        }
    }
    for (long, most) in CEILINGS {
        if refused_number(line, long).is_some_and(|number| number > most) {
            line.replace(long, most, &format!("was lowered to {most}"));
        }
    }
    if refused_number(line, "mtu").is_some() {
        line.ignore("mtu", "since an MTU is 256, 512, 1024, 2048 or 4096");
    }
}

fn reread(line: &mut Line, long: &str, value: impl std::fmt::Display) {
    line.replace(long, &value, &format!("is read as {value}, as in perftest"));
}

fn refused_number(line: &Line, long: &str) -> Option<f64> {
    let text = line.refused_value(long)?;
    match whole_number(&text) {
        Some(number) => Some(number as f64),
        None => text.trim().parse().ok(),
    }
}

/// C drops the bits that do not fit. Only its 32-bit fields have a sign.
fn wrap(line: &mut Line, long: &str, bits: u32) {
    let Some(text) = line.refused_value(long) else {
        return;
    };
    let Some(number) = whole_number(&text) else {
        return;
    };
    let kept = match bits {
        32 => i64::from(number as i32),
        _ => number.rem_euclid(1 << bits),
    };
    if kept.to_string() != text {
        reread(line, long, kept);
    }
}

/// What `strtol` makes of `text`, if it takes all of it. An unset shell variable reads as zero.
fn whole_number(text: &str) -> Option<i64> {
    if text.is_empty() {
        return Some(0);
    }
    let digits = text.strip_prefix('-').unwrap_or(text);
    let magnitude = spec::integer(digits, 0..=i64::MAX as u64).ok()? as i64;
    Some(if digits == text {
        magnitude
    } else {
        -magnitude
    })
}

/// The value of the longest start of `text` that `parse` takes.
fn leading<Number>(text: &str, parse: impl Fn(&str) -> Option<Number>) -> Option<Number> {
    // No number is longer than this, and a bound keeps a huge argument cheap.
    let longest = text.len().min(64);
    (1..=longest).rev().find_map(|end| parse(text.get(..end)?))
}

/// What `atof` makes of `text`.
fn leading_decimal(text: &str) -> f64 {
    leading(text.trim(), |start| start.parse().ok()).unwrap_or(0.0)
}

/// perftest knows a final K or M, and passes over anything else after the digits.
pub fn size_bytes(text: &str) -> Option<i64> {
    let unit_bytes = match text.chars().last()? {
        'K' => 1 << 10,
        'M' => 1 << 20,
        _ => 1,
    };
    let bytes = leading(text, whole_number)?.checked_mul(unit_bytes)?;
    (1..=i32::MAX.into()).contains(&bytes).then_some(bytes)
}
