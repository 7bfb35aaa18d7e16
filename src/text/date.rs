//! Times of day and dates, always in UTC.

use std::time::{Duration, UNIX_EPOCH};

/// The end of the year 9999, after which RFC 3339 has no form.
const LAST_SECOND: u64 = 253_402_300_799;

/// The seconds since 1970 of an RFC 3339 time. A script that rewrote a report may have given it an offset.
pub fn seconds(text: &str) -> Option<u64> {
    let sign_at = text.rfind(['+', '-']).filter(|&at| at > "2026-11-14".len());
    let (clock, offset) = text.split_at(sign_at.unwrap_or(text.len()));
    let time = humantime::parse_rfc3339_weak(clock).ok()?;
    let seconds = time.duration_since(UNIX_EPOCH).ok()?.as_secs();
    if offset.is_empty() {
        return Some(seconds);
    }
    // Such as 530 for +05:30.
    let digits: i16 = offset.replace(':', "").parse().ok()?;
    let minutes = i64::from(digits / 100 * 60 + digits % 100);
    seconds.checked_add_signed(-60 * minutes)
}

/// Such as `2026-11-14 02:00:09`.
pub fn second(seconds: u64) -> String {
    let time = UNIX_EPOCH + Duration::from_secs(seconds.min(LAST_SECOND));
    humantime::format_rfc3339_seconds(time).to_string()[..19].replace('T', " ")
}

/// Such as `2026-11-14 02:00`.
pub fn minute(seconds: u64) -> String {
    second(seconds)[..16].into()
}

/// Such as `2026-11-14`.
pub fn day(seconds: u64) -> String {
    second(seconds)[..10].into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_instant_is_the_same_at_any_offset() {
        for text in [
            "2026-11-14T02:00:00Z",
            "2026-11-14 02:00:00+00:00",
            "2026-11-14T07:30:00.5+05:30",
            "2026-11-13T21:00:00-0500",
        ] {
            assert_eq!(
                seconds(text).map(second).as_deref(),
                Some("2026-11-14 02:00:00"),
                "{text}"
            );
        }
        assert_eq!(
            ["", "last night", "2026-11-14T02:00:00+"].map(seconds),
            [None; 3]
        );
    }
}
