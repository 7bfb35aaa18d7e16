//! Stepping through a buffer.

/// The places that messages take in turn, since an adapter serialises accesses to one cache line.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Slots {
    /// A power of two.
    pub count: u32,
    pub step: u32,
}

impl Slots {
    pub const ONE: Self = Self { count: 1, step: 0 };

    /// The offset of the message with this sequence number.
    #[inline(always)]
    pub fn offset(self, sequence: u64) -> usize {
        (sequence as usize & (self.count as usize - 1)) * self.step as usize
    }

    pub fn extent(self, message_bytes: u32) -> usize {
        self.offset(u64::MAX) + message_bytes as usize
    }
}
