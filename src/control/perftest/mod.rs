//! The bytes of perftest's control messages. None carries a type or a length, so each parser checks every field.

pub mod key;
pub mod opening;
pub mod summary;
pub mod terms;
#[cfg(test)]
mod tests;

/// The release of perftest whose output and protocol are followed.
pub const VERSION: &str = "6.29";

/// The error says what is wrong with a message, in words that follow "sent".
pub type Parsed<Value> = Result<Value, String>;

/// The big-endian integer of `width` bytes at `offset`. The caller has checked the message's length.
fn integer_at(bytes: &[u8], offset: usize, width: usize) -> u64 {
    bytes[offset..offset + width]
        .iter()
        .fold(0, |value, &byte| value << 8 | u64::from(byte))
}

fn put_integer(bytes: &mut [u8], offset: usize, width: usize, value: u64) {
    bytes[offset..offset + width].copy_from_slice(&value.to_be_bytes()[8 - width..]);
}

/// Gives `bytes`, and their start at each message's length, to every parser. Panics if what one accepts is unsound.
#[cfg(any(test, feature = "fuzzing"))]
pub fn fuzz(bytes: &[u8]) {
    for length in [2, 4, 40, 56, 59, 64, 108, 312, 320, bytes.len()] {
        let Some(bytes) = bytes.get(..length) else {
            continue;
        };
        if let Ok(key) = key::Key::from_text(bytes) {
            assert_eq!(key::Key::from_text(&key.to_text()), Ok(key));
        }
        if let Ok(key) = key::Key::from_binary(bytes) {
            assert_eq!(key::Key::from_binary(&key.to_binary(length)), Ok(key));
        }
        if let Ok(terms) = terms::Terms::parse(bytes) {
            assert_eq!(
                terms::Terms::parse(&terms.encode(length)).as_ref(),
                Ok(&terms)
            );
            assert_eq!(terms.differences(&terms), [""; 0]);
            let _ = terms.differences(&terms::Terms::default());
            let _ = terms.stop();
        }
        if let Ok(summary::Summary {
            measurement: measured,
            ..
        }) = summary::Summary::parse(bytes)
        {
            let figures = [measured.seconds, measured.gbit_per_s, measured.mpps];
            assert!(
                figures
                    .into_iter()
                    .chain(measured.peak_gbit_per_s)
                    .all(|figure| figure.is_finite() && figure >= 0.0)
            );
        }
        if let Ok(page_bytes) = opening::page_bytes(bytes) {
            assert!(page_bytes.is_power_of_two());
        }
        if let Ok(line_bytes) = opening::cache_line_bytes(bytes) {
            assert!(line_bytes.is_power_of_two());
        }
        if let Ok(mtu_bytes) = opening::mtu_bytes(bytes) {
            assert_eq!(opening::mtu_message(mtu_bytes), bytes);
        }
    }
}
