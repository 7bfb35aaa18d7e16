//! Times of day and dates, always in UTC.

use std::time::{Duration, UNIX_EPOCH};

/// The end of the year 9999, after which RFC 3339 has no form.
const LAST_SECOND: u64 = 253_402_300_799;

/// The seconds since 1970 of an RFC 3339 time.
pub fn seconds(text: &str) -> Option<u64> {
    let time = humantime::parse_rfc3339_weak(text).ok()?;
    Some(time.duration_since(UNIX_EPOCH).ok()?.as_secs())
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
