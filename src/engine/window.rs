//! The arithmetic of one queue: how many requests fit, and which are signalled.

use crate::verbs::post::Batch;

#[derive(Clone, Copy, Debug)]
pub struct Rules {
    /// The most WQEs that may be in flight.
    pub depth: u32,
    /// One WQE in this many is signalled.
    pub moderation: u32,
    /// Requests go in lists of exactly this many, the last one aside. A batch may hold several.
    pub list: u32,
}

/// The counts of one queue. It outlasts a round, since unused receives stay posted.
#[derive(Clone, Copy, Debug, Default)]
pub struct Window {
    pub posted: u64,
    /// Requests still to post in this round.
    pub remaining: u64,
    pub in_flight: u32,
    /// Requests since the last signalled one.
    pub unsignalled: u32,
    /// Whether the pump has it on its list to refill.
    pub listed: bool,
}

impl Window {
    pub fn completed(&self) -> u64 {
        self.posted - u64::from(self.in_flight)
    }

    /// Whether all that the round asks of the queue has completed.
    #[inline(always)]
    pub fn is_finished(&self) -> bool {
        self.in_flight == 0 && self.remaining == 0
    }

    /// How many requests to post next, of at most `allowed`: whole lists, or all that remain.
    #[inline(always)]
    pub fn next_count(&self, rules: Rules, allowed: u32) -> u32 {
        let room = (rules.depth - self.in_flight).min(allowed);
        if self.remaining <= room.into() {
            self.remaining as u32
        } else if rules.list == 1 {
            // This case only avoids the division below.
            room
        } else {
            room - room % rules.list
        }
    }

    /// Accounts for `count` requests. The last is signalled if `flush` is set, if it ends the round, or if
    /// the requests left unsignalled would keep the next list out for good.
    #[inline(always)]
    pub fn take(&mut self, count: u32, rules: Rules, flush: bool) -> Batch {
        let sequence = self.posted;
        let first_signal = rules.moderation - self.unsignalled;
        self.posted += u64::from(count);
        self.remaining -= u64::from(count);
        self.in_flight += count;
        // This is a remainder by the moderation, which divides only if one subtraction is not enough.
        let mut unsignalled = self.unsignalled + count;
        if unsignalled >= rules.moderation {
            unsignalled -= rules.moderation;
            if unsignalled >= rules.moderation {
                unsignalled %= rules.moderation;
            }
        }
        let signal_last = unsignalled != 0
            && (flush || self.remaining == 0 || unsignalled + rules.list > rules.depth);
        let tail = if signal_last { unsignalled } else { 0 };
        self.unsignalled = unsignalled - tail;
        Batch {
            sequence,
            count,
            first_signal,
            tail,
        }
    }

    /// Ends the round early. One more request goes out if that is needed to retire the unsignalled ones.
    pub fn wind_down(&mut self) {
        let still_needed = u64::from(self.unsignalled > 0);
        self.remaining = self.remaining.min(still_needed);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    /// Plays a queue against a device that completes at random, and returns how many requests it retired.
    fn play(
        rules: Rules,
        messages: u64,
        wind_down_at: u64,
        random: &mut fastrand::Rng,
    ) -> (u64, Window) {
        let mut window = Window {
            remaining: messages,
            ..Window::default()
        };
        let mut signalled = VecDeque::new();
        let mut retired = 0;
        while window.remaining > 0 || window.in_flight > 0 {
            if window.posted >= wind_down_at {
                window.wind_down();
            }
            let count = window.next_count(rules, u32::MAX);
            if count > 0 && (signalled.is_empty() || random.bool()) {
                assert!(count.is_multiple_of(rules.list) || u64::from(count) == window.remaining);
                let batch = window.take(count, rules, random.u8(..16) == 0);
                let regular = (batch.first_signal..=count).step_by(rules.moderation as usize);
                signalled.extend(
                    regular
                        .map(|position| (batch.sequence + u64::from(position), rules.moderation)),
                );
                signalled.extend((batch.tail > 0).then_some((window.posted, batch.tail)));
                assert!(window.in_flight <= rules.depth);
            } else if window.in_flight > 0 {
                let (through, retires) = signalled
                    .pop_front()
                    .expect("the queue is stuck with nothing signalled");
                window.in_flight -= retires;
                retired += u64::from(retires);
                assert_eq!(
                    retired, through,
                    "a completion retires exactly what came before it"
                );
            }
        }
        (retired, window)
    }

    #[test]
    fn no_mix_of_depth_list_and_moderation_sticks_or_miscounts() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let depth = random.u32(1..=40);
            let rules = Rules {
                depth,
                moderation: random.u32(1..=depth),
                list: random.u32(1..=depth),
            };
            let messages = random.u64(1..300);
            assert_eq!(
                play(rules, messages, u64::MAX, &mut random).0,
                messages,
                "{rules:?}"
            );
            let (retired, window) = play(rules, u64::MAX, messages, &mut random);
            assert_eq!(
                (retired, window.unsignalled),
                (window.posted, 0),
                "{rules:?}"
            );
        }
    }
}
