//! Pacing by deadline: what is due follows from the time since the start, so errors never add up.

/// The default burst, as time on the wire.
const BURST_SECONDS: f64 = 100e-6;

#[derive(Clone, Copy, Debug)]
pub struct Pacer {
    pub started_at: u64,
    pub sent: u64,
    messages_per_tick: f64,
    burst: u64,
    /// The round's total, whose last burst may be short.
    total: u64,
}

impl Pacer {
    pub fn new(
        messages_per_second: f64,
        ticks_per_second: f64,
        burst: Option<u32>,
        depth: u32,
        total: u64,
    ) -> Self {
        let burst = burst
            .unwrap_or(((messages_per_second * BURST_SECONDS) as u32).clamp(1, depth))
            .into();
        Self {
            started_at: 0,
            sent: 0,
            messages_per_tick: messages_per_second / ticks_per_second,
            burst,
            total,
        }
    }

    /// A burst falls due at the end of its share of time, so that even a short run has the asked rate.
    pub fn due(&self, now: u64) -> u32 {
        let earned = (now.saturating_sub(self.started_at) as f64 * self.messages_per_tick) as u64;
        let released = if earned >= self.total {
            self.total
        } else {
            earned - earned % self.burst
        };
        released.saturating_sub(self.sent).min(u32::MAX.into()) as u32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bursts_fall_due_on_schedule_and_a_late_sender_catches_up() {
        let mut pacer = Pacer::new(1.0, 1024.0, Some(4), 128, 10);
        assert_eq!([4095, 4096, 8191].map(|now| pacer.due(now)), [0, 4, 4]);
        pacer.sent = 4;
        assert_eq!(
            [8191, 8192, 10239, 10240, 99999].map(|now| pacer.due(now)),
            [0, 4, 4, 6, 6]
        );
    }
}
