//! One clock for all threads: the invariant cycle counter where there is one, so CPU frequency does not matter.

use std::sync::LazyLock;
use std::time::Instant;

static CLOCK: LazyLock<quanta::Clock> = LazyLock::new(quanta::Clock::new);

/// A copy that a worker reads without touching shared memory.
pub fn clock() -> quanta::Clock {
    CLOCK.clone()
}

pub fn ticks() -> u64 {
    CLOCK.raw()
}

fn seconds_per_tick() -> f64 {
    const SPAN: u64 = 1 << 40;
    static SCALE: LazyLock<f64> = LazyLock::new(|| {
        let now = ticks();
        CLOCK.delta_as_nanos(now, now + SPAN) as f64 / 1e9 / SPAN as f64
    });
    *SCALE
}

pub fn seconds(ticks: u64) -> f64 {
    ticks as f64 * seconds_per_tick()
}

/// Saturates, so that an endless span is the largest number of ticks.
pub fn ticks_in(seconds: f64) -> u64 {
    (seconds / seconds_per_tick()) as u64
}

/// What one reading costs, in seconds: the best of a few short trials.
pub fn cost() -> f64 {
    const READINGS: u32 = 200;
    let clock = clock();
    let trial = |_| {
        let start = Instant::now();
        (0..READINGS).for_each(|_| _ = std::hint::black_box(clock.raw()));
        start.elapsed().as_secs_f64() / f64::from(READINGS)
    };
    (0..5).map(trial).fold(f64::INFINITY, f64::min)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_agree_with_the_system_clock() {
        ticks();
        let (outer, first, inner) = (Instant::now(), ticks(), Instant::now());
        std::thread::sleep(std::time::Duration::from_millis(50));
        let (least, measured, most) = (inner.elapsed(), seconds(ticks() - first), outer.elapsed());
        assert!((least.as_secs_f64() * 0.99..most.as_secs_f64() * 1.01).contains(&measured), "{measured}");
    }
}
