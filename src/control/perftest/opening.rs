//! The three small messages that follow the version: page size, cache line and MTU.

use std::ops::RangeInclusive;

use super::Parsed;

fn power_of_two(bytes: &[u8], what: &str, range: RangeInclusive<u32>) -> Parsed<u32> {
    match bytes.try_into().map(u32::from_be_bytes) {
        Ok(value) if value.is_power_of_two() && range.contains(&value) => Ok(value),
        Ok(value) => Err(format!("a {what} of {value} bytes, which no host has")),
        Err(_) => Err(format!("{} bytes in place of its {what}", bytes.len())),
    }
}

/// The peer steps small messages through this much of the memory that it is offered.
pub fn page_bytes(bytes: &[u8]) -> Parsed<u32> {
    power_of_two(bytes, "page size", 1024..=2 << 20)
}

pub fn cache_line_bytes(bytes: &[u8]) -> Parsed<u32> {
    power_of_two(bytes, "cache line", 8..=1024)
}

pub fn mtu_bytes(bytes: &[u8]) -> Parsed<u32> {
    match bytes {
        [digit @ b'1'..=b'5', 0] => Ok(128 << (digit - b'0')),
        _ => Err(format!("the bytes {bytes:02x?} in place of its MTU")),
    }
}

pub fn mtu_message(mtu_bytes: u32) -> Vec<u8> {
    vec![b'0' + (mtu_bytes / 128).ilog2() as u8, 0]
}
