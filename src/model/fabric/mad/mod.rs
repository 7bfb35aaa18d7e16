//! Management datagrams (MADs) as bytes. Nothing here sends or waits.

mod attributes;
mod packet;
mod route;

pub use attributes::*;
pub use packet::*;
pub use route::DirectedRoute;

/// A big-endian field of at most 64 bits, placed as the specification's tables place it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field {
    offset: usize,
    bits: usize,
}

impl Field {
    pub const fn at(offset: usize, bits: usize) -> Self {
        Self { offset, bits }
    }

    /// The value at which a counter of this width stops.
    pub const fn max(self) -> u64 {
        u64::MAX >> (64 - self.bits)
    }

    pub fn get(self, bytes: &[u8]) -> u64 {
        let (span, shift) = self.span();
        (number(&bytes[span]) >> shift) as u64 & self.max()
    }

    pub fn set(self, bytes: &mut [u8], value: u64) {
        let (span, shift) = self.span();
        let bytes = &mut bytes[span];
        let others = number(bytes) & !(u128::from(self.max()) << shift);
        let merged = others | u128::from(value & self.max()) << shift;
        bytes.copy_from_slice(&merged.to_be_bytes()[16 - bytes.len()..]);
    }

    /// The bytes that hold the field, and how many bits of the last one follow it.
    fn span(self) -> (std::ops::Range<usize>, usize) {
        let end = (self.offset + self.bits).div_ceil(8);
        (self.offset / 8..end, end * 8 - self.offset - self.bits)
    }
}

fn number(bytes: &[u8]) -> u128 {
    bytes
        .iter()
        .fold(0, |high, &byte| high << 8 | u128::from(byte))
}
