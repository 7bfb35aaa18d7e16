//! Payloads that can be checked: the first byte is a tag, and every other byte follows from it.

use super::Fault;
use crate::memory::Buffer;
use crate::model::plan::Slots;

/// A prime, so that a slot's tag changes with every lap. No tag equals [`POISON`].
const TAGS: u64 = 251;
/// What a checked slot is overwritten with, so that a message that never arrived cannot pass.
const POISON: u8 = 0xff;

/// Where a payload's tag comes from.
#[derive(Clone, Copy, PartialEq)]
pub enum Tag {
    /// Its place in the stream.
    Sequence,
    /// Its slot, as with reads of memory that was filled once.
    Slot,
    /// Itself, where losses break the sequence.
    Own,
}

fn write_pattern(tag: u8, payload: &mut [u8]) {
    for (chunk, index) in payload.chunks_mut(8).zip(1u64..) {
        let word = (index << 8 | u64::from(tag)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        chunk.copy_from_slice(&(word ^ word >> 29).to_le_bytes()[..chunk.len()]);
    }
    payload.iter_mut().take(1).for_each(|first| *first = tag);
}

pub struct Verifier<'a> {
    buffer: &'a Buffer,
    /// Each queue's first payload in the buffer.
    starts: Vec<usize>,
    slots: Slots,
    tag: Tag,
    expected: Vec<u8>,
    found: Vec<u8>,
    pub checked: u64,
}

impl<'a> Verifier<'a> {
    pub fn new(buffer: &'a Buffer, starts: Vec<usize>, slots: Slots, bytes: u32, tag: Tag) -> Self {
        let scratch = vec![0; bytes as usize];
        Self {
            buffer,
            starts,
            slots,
            tag,
            expected: scratch.clone(),
            found: scratch,
            checked: 0,
        }
    }

    fn place_and_tag(&self, queue: u32, sequence: u64) -> (usize, u8) {
        let number = if self.tag == Tag::Slot {
            sequence % u64::from(self.slots.count)
        } else {
            sequence
        };
        (
            self.starts[queue as usize] + self.slots.offset(sequence),
            ((number + u64::from(queue)) % TAGS) as u8,
        )
    }

    pub fn fill(&mut self, queue: u32, sequence: u64) {
        let (place, tag) = self.place_and_tag(queue, sequence);
        write_pattern(tag, &mut self.expected);
        self.buffer.write(place, &self.expected);
    }

    pub fn check(&mut self, queue: u32, sequence: u64) -> Result<(), Fault> {
        let (place, tag) = self.place_and_tag(queue, sequence);
        self.buffer.read(place, &mut self.found);
        let own_tag = self
            .found
            .first()
            .filter(|_| self.tag == Tag::Own)
            .map(|&tag| tag % TAGS as u8);
        write_pattern(own_tag.unwrap_or(tag), &mut self.expected);
        if self.expected != self.found {
            let offset = self
                .expected
                .iter()
                .zip(&self.found)
                .take_while(|(expected, found)| expected == found)
                .count();
            return Err(Fault::Corrupt {
                queue,
                sequence,
                offset,
                expected: self.expected[offset],
                found: self.found[offset],
            });
        }
        self.found.fill(POISON);
        self.buffer.write(place, &self.found);
        self.checked += 1;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::spec::Memory;

    #[test]
    fn a_flipped_bit_a_stale_slot_and_a_missing_message_are_all_caught() {
        let buffer = Buffer::new(&Memory::Host, 4096, None, 0).unwrap();
        for tag in [Tag::Sequence, Tag::Slot, Tag::Own] {
            let mut verifier = Verifier::new(
                &buffer,
                vec![0],
                Slots {
                    count: 4,
                    step: 128,
                },
                77,
                tag,
            );
            for offset in 0..77 {
                verifier.fill(0, 5);
                let byte = buffer.byte(128 + offset);
                byte.set(byte.get() ^ 0x10);
                assert!(verifier.check(0, 5).is_err(), "byte {offset}");
            }
            verifier.fill(0, 5);
            assert_eq!(verifier.check(0, 9).is_err(), tag == Tag::Sequence);
            verifier.fill(0, 5);
            assert_eq!(verifier.check(0, 5), Ok(()));
            assert!(verifier.check(0, 5).is_err());
        }
    }
}
