//! Keeping track of numbered things that come in any order, each of them once.

use std::collections::VecDeque;

pub struct Reorder {
    /// The first number that has not been taken.
    oldest: u64,
    /// Whether each number from there on has come. Its length never changes.
    has_come: VecDeque<bool>,
}

impl Reorder {
    /// No number may come while one that is `span` or more below it is still missing.
    pub fn new(oldest: u64, span: u32) -> Self {
        Self {
            oldest,
            has_come: vec![false; span as usize].into(),
        }
    }

    /// Marks the first missing number whose lowest `bits` are these, and returns it. None if there is no such number,
    /// as with one that has come before.
    pub fn mark(&mut self, low_bits: u32, bits: u32) -> Option<u64> {
        let period = 1u64 << bits;
        let nearest = u64::from(low_bits).wrapping_sub(self.oldest) % period;
        let mut candidates = (nearest..self.has_come.len() as u64).step_by(period as usize);
        let distance = candidates.find(|&distance| !self.has_come[distance as usize])?;
        self.has_come[distance as usize] = true;
        Some(self.oldest + distance)
    }

    /// Takes the numbers before the first missing one, and returns how many they are.
    pub fn take_ready(&mut self) -> u32 {
        let mut ready = 0;
        while self.has_come[0] {
            self.has_come[0] = false;
            self.has_come.rotate_left(1);
            ready += 1;
        }
        self.oldest += u64::from(ready);
        ready
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_order_within_the_span_is_put_right_however_few_bits_are_told() {
        let mut random = fastrand::Rng::with_seed(1);
        for bits in [8, 16, 32] {
            let first = (1 << 32) - 700;
            let span = 300;
            let mut reorder = Reorder::new(first, span);
            let mut missing: Vec<u64> = Vec::new();
            let mut unsent = first..first + 2000;
            let mut taken = 0;
            while taken < 2000 {
                let oldest = missing.first().copied().unwrap_or(unsent.start);
                let room = oldest + u64::from(span) - unsent.start;
                missing.extend(unsent.by_ref().take(room as usize));
                let number = missing.remove(random.usize(..missing.len()));
                let marked = reorder.mark((number % (1 << bits)) as u32, bits).unwrap();
                taken += u64::from(reorder.take_ready());
                if bits > 8 {
                    assert_eq!(marked, number);
                    assert_eq!(&(first + taken), missing.first().unwrap_or(&unsent.start));
                }
            }
            assert!(missing.is_empty() && unsent.is_empty());
        }
    }

    #[test]
    fn a_number_that_has_come_or_is_too_far_ahead_is_refused() {
        let mut reorder = Reorder::new(10, 4);
        assert_eq!(reorder.mark(11, 32), Some(11));
        assert_eq!(reorder.take_ready(), 0);
        for number in [9, 11, 14] {
            assert_eq!(reorder.mark(number, 32), None);
        }
        assert_eq!(reorder.mark(10, 32), Some(10));
        assert_eq!(reorder.take_ready(), 2);
        assert_eq!(reorder.mark(10, 32), None);
    }
}
