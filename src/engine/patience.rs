//! How long a ping on a lossy transport waits for its answer. It follows the path's delay, since a
//! ping that is given up too soon counts as lost and takes the worst sample with it.

use super::measure::clock;

const SHORTEST_SECONDS: f64 = 0.1;
/// A ping waits this many times as long as the slowest answer so far.
const SLOWEST_ANSWERS: u64 = 10;

/// All in ticks.
#[derive(Clone, Copy)]
pub struct Patience {
    /// What the answers so far call for.
    usual: u64,
    longest: u64,
    next: u64,
}

impl Patience {
    /// Nothing is known of the path yet, so the first ping waits longest.
    pub fn new(longest_seconds: f64) -> Self {
        let longest = clock::ticks_in(longest_seconds);
        Self {
            usual: clock::ticks_in(SHORTEST_SECONDS),
            longest,
            next: longest,
        }
    }

    pub fn ticks(&self) -> u64 {
        self.next
    }

    pub fn answered(&mut self, round_trip: u64) {
        self.usual = self.usual.max(round_trip.saturating_mul(SLOWEST_ANSWERS));
        self.next = self.usual.min(self.longest);
    }

    /// The path may have become slower, so the next ping waits twice as long.
    pub fn unanswered(&mut self) {
        self.next = self.next.saturating_mul(2).min(self.longest);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patience_starts_long_follows_the_answers_and_backs_off() {
        let mut patience = Patience::new(2.0);
        let milliseconds = |patience: &Patience| (clock::seconds(patience.ticks()) * 1e3).round();
        assert_eq!(milliseconds(&patience), 2000.0);
        patience.answered(clock::ticks_in(1e-6));
        assert_eq!(milliseconds(&patience), 100.0);
        patience.answered(clock::ticks_in(0.06));
        assert_eq!(milliseconds(&patience), 600.0);
        for expected in [1200.0, 2000.0] {
            patience.unanswered();
            assert_eq!(milliseconds(&patience), expected);
        }
    }
}
