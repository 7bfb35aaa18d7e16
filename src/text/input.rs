//! Reading what a user names, up to a limit.

use std::io::{self, Read};

/// All the bytes of `source`, or None if it has more than `max_bytes`. It reads at most one byte more.
pub fn read_capped(source: impl Read, max_bytes: u64) -> io::Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    source.take(max_bytes + 1).read_to_end(&mut bytes)?;
    Ok((bytes.len() as u64 <= max_bytes).then_some(bytes))
}
