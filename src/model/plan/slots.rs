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

    /// The slot of the message with this sequence number.
    #[inline(always)]
    pub fn index(self, sequence: u64) -> usize {
        sequence as usize & (self.count as usize - 1)
    }

    /// The offset of the message with this sequence number.
    #[inline(always)]
    pub fn offset(self, sequence: u64) -> usize {
        self.index(sequence) * self.step as usize
    }

    /// The next sequence number after this one that takes the first slot.
    #[inline(always)]
    pub fn next_lap(self, sequence: u64) -> u64 {
        (sequence | u64::from(self.count - 1)) + 1
    }

    /// The bytes from the first slot's start to the last message's end.
    ///
    /// # Panics
    /// If the count is not a power of two.
    pub fn extent(self, message_bytes: u32) -> usize {
        assert!(self.count.is_power_of_two());
        self.offset(u64::MAX) + message_bytes as usize
    }
}
