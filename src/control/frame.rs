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

/// The length of the first frame's body, once its header has arrived.
pub(super) fn announced_length(bytes: &[u8]) -> Option<usize> {
    let header = bytes.first_chunk()?;
    Some(u32::from_be_bytes(*header) as usize)
}

/// Once parsed, a `{}` can take a hundred times its bytes. The cap therefore also bounds the number
/// of a frame's objects and values, which are estimated from its punctuation.
fn is_too_dense(body: &[u8], cap: usize) -> bool {
    let count = |marks: &[u8]| body.iter().filter(|byte| marks.contains(byte)).count();
    let objects = count(b"{");
    let values = count(b"{[,");
    let budget_bytes = cap.max(64 << 10);
    objects > budget_bytes / 64 || values > budget_bytes / 16
}

/// The first frame's message and its length with the header, or None if it has not all arrived.
/// A length past `cap` is refused from the header alone.
pub fn decode<Message: DeserializeOwned>(
    bytes: &[u8],
    cap: usize,
) -> Result<Option<(Message, usize)>> {
    let Some(length) = announced_length(bytes) else {
        return Ok(None);
    };
    if length > cap {
        bail!(
            Protocol,
            "a control frame of {} is past the cap of {} (--max-frame)",
            Bytes(length as u64),
            Bytes(cap as u64)
        );
    }
    let Some(body) = bytes[HEADER_BYTES..].get(..length) else {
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
