//! What a log has before each line: a time, and the name of the host, rank or file that the line came from.

use std::time::Duration;

const CALENDAR_WORDS: &str =
    "jan feb mar apr may jun jul aug sep oct nov dec mon tue wed thu fri sat sun";
/// A longer number is a time since 1970.
const MAX_NAME_DIGITS: usize = 8;

/// Whether the word is a date, a time of day or a count of seconds.
fn is_time(word: &str) -> bool {
    let word = word.trim_end_matches([':', ',', 's']);
    let is_numeric = |mark: char| mark.is_ascii_digit() || "-+/:.,TZtz_".contains(mark);
    let count = |mark: char| word.matches(mark).count();
    let is_ipv4_address = count('.') == 3;
    let has_parts = count(':') + count('.') > 0 || count('-') + count('/') > 1;
    word.chars().all(is_numeric) && !is_ipv4_address && (has_parts || word.len() > MAX_NAME_DIGITS)
}

/// The prefix without its time. It is the same for all lines of one process.
pub fn source(prefix: &str) -> String {
    let mut kept = Vec::new();
    let mut follows_calendar_word = false;
    for word in prefix.split([' ', '[', ']', '|', '"', '<', '>']) {
        let is_calendar_word = CALENDAR_WORDS
            .split(' ')
            .any(|name| name.eq_ignore_ascii_case(word));
        let is_day = follows_calendar_word && word.parse::<u8>().is_ok();
        follows_calendar_word = is_calendar_word;
        if word.contains(char::is_alphanumeric) && !(is_calendar_word || is_day || is_time(word)) {
            kept.push(word.trim_matches(':'));
        }
    }
    kept.join(" ")
}

/// The source without its plain numbers, for a log in which they count lines.
pub fn without_numbers(source: &str) -> String {
    let words = source.split(|mark: char| !mark.is_alphanumeric());
    let is_name = |word: &&str| {
        !word
            .trim_end_matches('s')
            .chars()
            .all(|mark| mark.is_ascii_digit())
    };
    words.filter(is_name).collect::<Vec<_>>().join(" ")
}

/// The prefix's time in RFC 3339, if it has one such as `2024-03-01 10:00:00`. Without a zone it is taken as UTC.
pub fn time(prefix: &str) -> Option<String> {
    prefix.match_indices("20").find_map(|(start, _)| {
        let (stamp, rest) = prefix[start..].split_at_checked("2024-03-01 10:00:00".len())?;
        let local = humantime::parse_rfc3339_weak(stamp).ok()?;
        let zone =
            rest.trim_start_matches(|mark: char| mark.is_ascii_digit() || ".,".contains(mark));
        let utc = match offset(zone) {
            Some(offset) if zone.starts_with('+') => local - offset,
            Some(offset) => local + offset,
            None => local,
        };
        Some(humantime::format_rfc3339_seconds(utc).to_string())
    })
}

/// The size of a zone such as `+02:00` or `-0530`.
fn offset(zone: &str) -> Option<Duration> {
    let digits = zone.strip_prefix(['+', '-'])?.replace(':', "");
    let hours: u64 = digits.get(..2)?.parse().ok()?;
    let minutes: u64 = digits.get(2..4)?.parse().ok()?;
    Some(Duration::from_secs(hours * 3600 + minutes * 60))
}
