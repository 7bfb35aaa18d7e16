//! A frame is a big-endian 32-bit length and that many bytes of JSON.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::model::error::{Result, bail, error};
use crate::model::spec::Bytes;

pub const HEADER_BYTES: usize = 4;
/// Room for the keys of the most QPs that a plan may have.
pub const DEFAULT_CAP_BYTES: usize = 8 << 20;

pub fn encode(message: &impl Serialize) -> Vec<u8> {
    let mut frame = vec![0; HEADER_BYTES];
    serde_json::to_writer(&mut frame, message).expect("messages have only text keys");
    let length = (frame.len() - HEADER_BYTES) as u32;
    frame[..HEADER_BYTES].copy_from_slice(&length.to_be_bytes());
    frame
}

/// Parsed, a `{}` can take a hundred times its bytes. So the cap also bounds a frame's objects and values.
fn is_too_dense(body: &[u8], cap: usize) -> bool {
    let (room, count) = (cap.max(64 << 10), |marks: &[u8]| {
        body.iter().filter(|byte| marks.contains(byte)).count()
    });
    count(b"{") > room / 64 || count(b"{[,") > room / 16
}

/// The first frame's message and its length with the header, or None if it has not all arrived.
/// A length past `cap` is refused from the header alone.
pub fn decode<Message: DeserializeOwned>(
    bytes: &[u8],
    cap: usize,
) -> Result<Option<(Message, usize)>> {
    let Some((header, rest)) = bytes.split_first_chunk() else {
        return Ok(None);
    };
    let length = u32::from_be_bytes(*header) as usize;
    if length > cap {
        bail!(
            Protocol,
            "a control frame of {} is past the cap of {} (--max-frame)",
            Bytes(length as u64),
            Bytes(cap as u64)
        );
    }
    let Some(body) = rest.get(..length) else {
        return Ok(None);
    };
    if is_too_dense(body, cap) {
        bail!(
            Protocol,
            "a control frame holds more values than a cap of {} allows (--max-frame)",
            Bytes(cap as u64)
        );
    }
    let message = serde_json::from_slice(body).map_err(|cause| {
        error!(
            Protocol,
            "a control frame makes no sense ({:.200}); check that both ends run rdmabench",
            cause.to_string()
        )
    })?;
    Ok(Some((message, HEADER_BYTES + length)))
}
