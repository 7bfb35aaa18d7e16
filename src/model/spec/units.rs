//! Numbers, sizes and lists as people type them. Nothing wraps, and no trailing text is dropped.

use std::fmt;
use std::ops::RangeInclusive;

pub const MAX_SIZES: usize = 1024;
pub const LARGEST_MESSAGE_BYTES: u32 = 1 << 31;

/// A size that prints with the largest binary unit that suits it.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Bytes(pub u64);

impl fmt::Display for Bytes {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let power = (self.0.max(1).ilog2() / 10).min(4);
        let amount = self.0 as f64 / (1u64 << (10 * power)) as f64;
        let rounded = (amount * 10.0).round() / 10.0;
        let unit = ["B", "KiB", "MiB", "GiB", "TiB"][power as usize];
        write!(out, "{rounded} {unit}")
    }
}

/// A whole number: decimal, hexadecimal after `0x`, or octal after `0`, as in C.
pub fn integer(text: &str, range: RangeInclusive<u64>) -> Result<u64, String> {
    let text = text.trim().to_ascii_lowercase();
    let (digits, radix) = match (text.strip_prefix("0x"), text.strip_prefix('0')) {
        (Some(digits), _) => (digits, 16),
        (None, Some(digits)) if !digits.is_empty() => (digits, 8),
        _ => (text.as_str(), 10),
    };
    if let Ok(value) = u64::from_str_radix(digits, radix)
        && range.contains(&value)
    {
        return Ok(value);
    }
    let octal = if radix == 8 {
        " (a leading 0 means octal)"
    } else {
        ""
    };
    Err(format!(
        "expected a whole number from {} to {}{octal}",
        range.start(),
        range.end()
    ))
}

/// A size such as `4096`, `4k`, `1M` or `2GiB`. Every unit is a power of 1024.
pub fn bytes(text: &str, range: RangeInclusive<u64>) -> Result<u64, String> {
    match parse_bytes(text) {
        Some(value) if range.contains(&value) => Ok(value),
        _ => Err(format!(
            "expected a size from {} to {}, such as 4096, 4k or 1M",
            Bytes(*range.start()),
            Bytes(*range.end())
        )),
    }
}

fn parse_bytes(text: &str) -> Option<u64> {
    let text = text.trim().to_ascii_lowercase();
    if text.starts_with("0x") {
        // A hexadecimal size has no unit, since `b` is one of its digits.
        return integer(&text, 0..=u64::MAX).ok();
    }
    let digits_end = text.find(|character: char| !character.is_ascii_digit());
    let (digits, unit) = text.split_at(digits_end.unwrap_or(text.len()));
    let unit_bytes: u64 = match unit.trim().trim_end_matches('b') {
        "" => 1,
        "k" | "ki" => 1 << 10,
        "m" | "mi" => 1 << 20,
        "g" | "gi" => 1 << 30,
        "t" | "ti" => 1 << 40,
        _ => return None,
    };
    let count = integer(digits, 0..=u64::MAX).ok()?;
    count.checked_mul(unit_bytes)
}

/// Sizes and ranges, separated by commas. A range such as `64-1M` doubles, and includes its end.
pub fn sizes(text: &str) -> Result<Vec<u32>, String> {
    let size = |text| bytes(text, 1..=LARGEST_MESSAGE_BYTES.into()).map(|size| size as u32);
    let mut all = Vec::new();
    for part in text.split(',') {
        let (first, last) = ["..", "-", ":"]
            .iter()
            .find_map(|mark| part.split_once(mark))
            .unwrap_or((part, part));
        let first = size(first)?;
        let last = size(last)?;
        if first > last {
            return Err(format!("the range {part} runs backwards"));
        }
        let mut next = first;
        while next < last {
            all.push(next);
            next *= 2;
        }
        all.push(last);
        if all.len() > MAX_SIZES {
            return Err(format!("at most {MAX_SIZES} sizes fit in one run"));
        }
    }
    Ok(all)
}

/// A list of cores such as `0-3,8`, in the order given.
pub fn cores(text: &str) -> Result<Vec<u32>, String> {
    let core = |text: &str| {
        text.trim()
            .parse::<u16>()
            .map_err(|_| "expected cores such as 0-3,8".to_string())
    };
    let mut all = Vec::new();
    for part in text.split(',') {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        let range = core(first)?..=core(last)?;
        if range.is_empty() {
            return Err(format!("the range {part} runs backwards"));
        }
        all.extend(range.map(u32::from));
    }
    Ok(all)
}

/// The words of a payload file: 32-bit hexadecimal numbers, separated by commas or white space.
pub fn payload_words(text: &str) -> Result<Vec<u32>, String> {
    let mut words = Vec::new();
    for (line, number) in text.trim_start_matches('\u{feff}').split('\n').zip(1..) {
        let separates = |mark: char| mark.is_whitespace() || ",;\"".contains(mark);
        for word in line.split(separates).filter(|word| !word.is_empty()) {
            let digits = word
                .strip_prefix("0x")
                .or(word.strip_prefix("0X"))
                .unwrap_or(word);
            let Ok(value) = u32::from_str_radix(digits, 16) else {
                let shown: String = word.chars().take(20).collect();
                return Err(format!(
                    "line {number}: '{shown}' is not a word such as 0xaabbccdd"
                ));
            };
            words.push(value);
        }
    }
    if words.is_empty() {
        Err("it holds no words such as 0xaabbccdd".into())
    } else {
        Ok(words)
    }
}

/// The unit in which perftest prints a rate and sends it to its peer.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum PerftestUnit {
    #[default]
    Mebibytes,
    Gigabits,
}

impl PerftestUnit {
    /// One of this unit, in Gb/s.
    pub fn gbits(self) -> f64 {
        match self {
            Self::Gigabits => 1.0,
            Self::Mebibytes => f64::from(8 << 20) / 1e9,
        }
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::Gigabits => "Gb/sec",
            Self::Mebibytes => "MiB/sec",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_take_units_lists_and_ranges() {
        assert_eq!(
            sizes("4k,4K,4KiB,4kb,0x10,1G,7B").unwrap(),
            [4096, 4096, 4096, 4096, 16, 1 << 30, 7]
        );
        assert_eq!(sizes("64-300, 1M").unwrap(), [64, 128, 256, 300, 1 << 20]);
        assert_eq!(sizes("1G..2G").unwrap(), [1 << 30, 1 << 31]);
        for bad in [
            "",
            "0",
            "4x",
            "4i",
            "3G",
            "1.5k",
            "-4",
            "8-4",
            "4k,",
            "99999999999999999999k",
        ] {
            assert!(sizes(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn integers_are_read_as_in_c_and_never_wrap() {
        assert_eq!(
            ["0", "010", "0x60", "96"].map(|text| integer(text, 0..=255).unwrap()),
            [0, 8, 96, 96]
        );
        assert!(
            ["256", "08", "1x", "-1"]
                .iter()
                .all(|text| integer(text, 0..=255).is_err())
        );
    }

    #[test]
    fn a_payload_file_may_be_saved_in_any_common_way() {
        assert_eq!(
            payload_words("\u{feff}\"0xAABBCCDD\", 0X1\r\n\r\nff;\n").unwrap(),
            [0xaabb_ccdd, 1, 0xff]
        );
        assert!(
            payload_words("0x1\n0x123456789")
                .unwrap_err()
                .starts_with("line 2")
        );
    }
}
