//! Which numbers a measurement can have given.

/// No rate, time or share comes near this, even on a device that moves no data.
const MAX_FIGURE: f64 = 1e12;
/// Dividing by a smaller figure could overflow.
const MIN_FIGURE: f64 = 1e-30;
/// No clock is finer.
const MIN_WINDOW_SECONDS: f64 = 1e-12;
/// A higher count is a negative number that has wrapped.
pub const MAX_COUNT: u64 = i64::MAX as u64;

/// Whether the figure under this key can have been measured.
pub fn is_plausible(key: &str, figure: f64) -> bool {
    let min = if key == "seconds" {
        MIN_WINDOW_SECONDS
    } else {
        MIN_FIGURE
    };
    figure == 0.0 || (min..=MAX_FIGURE).contains(&figure)
}

/// Version 0.1.0 could end a run with an interval of negative length. Such an interval is not drawn.
pub fn is_plausible_in_interval(figure: f64) -> bool {
    is_plausible("", figure.abs())
}
