//! Scales: where a value falls, and which values get a tick.

use crate::text::number::{brief, figure, size};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scale {
    /// From zero, so that a difference is never exaggerated.
    Linear,
    Log,
    /// Bytes, in powers of two.
    Size,
    /// The count of nines in a percentile: 2 is p99.
    Nines,
    /// Whole numbers, each with a slot of its own.
    Index,
}

#[derive(Clone)]
pub struct Axis {
    pub scale: Scale,
    pub title: String,
}

/// An axis stretched over its data. The ends are in the scale's own space, such as exponents.
pub struct Fitted {
    scale: Scale,
    low: f64,
    high: f64,
    pub ticks: Vec<(f64, String)>,
}

impl Axis {
    pub fn new(scale: Scale, title: &str) -> Self {
        Self {
            scale,
            title: title.into(),
        }
    }

    pub fn fit(&self, values: impl Iterator<Item = f64>) -> Fitted {
        let spaced = values
            .map(|value| self.scale.space(value))
            .filter(|value| value.is_finite());
        let (least, most) = spaced
            .fold(None, |ends, value| {
                ends.map_or(Some((value, value)), |(least, most): (f64, f64)| {
                    Some((least.min(value), most.max(value)))
                })
            })
            .unwrap_or((0.0, 0.0));
        let (low, high, ticks) = match self.scale {
            Scale::Linear => linear(most),
            Scale::Log => logarithmic(least, most),
            Scale::Size => sizes(least, most),
            Scale::Nines => nines(most),
            Scale::Index => indices(least, most),
        };
        Fitted {
            scale: self.scale,
            low,
            high,
            ticks,
        }
    }

    /// One value, for a tooltip.
    pub fn describe(&self, value: f64) -> String {
        match self.scale {
            Scale::Linear | Scale::Log => format!("{} {}", figure(value), self.title),
            Scale::Size => size(value as u32),
            Scale::Nines => percentile(value),
            Scale::Index => format!("{} {value}", self.title),
        }
    }
}

impl Scale {
    fn space(self, value: f64) -> f64 {
        match self {
            Self::Log => value.log10(),
            Self::Size => value.max(0.5).log2(),
            Self::Linear | Self::Nines | Self::Index => value,
        }
    }
}

impl Fitted {
    /// 0 at the low end and 1 at the high end.
    pub fn place(&self, value: f64) -> f64 {
        let place = (self.scale.space(value) - self.low) / (self.high - self.low);
        if place.is_nan() {
            0.0
        } else {
            place.clamp(0.0, 1e3)
        }
    }

    /// The share of the axis that one step of the scale's space takes.
    pub fn slot(&self) -> f64 {
        1.0 / (self.high - self.low)
    }
}

type Span = (f64, f64, Vec<(f64, String)>);

/// The smallest of 1, 2 or 5 times a power of ten that is at least `rough`.
fn round_step(rough: f64) -> f64 {
    let power = 10f64.powf(rough.log10().floor());
    [1.0, 2.0, 5.0]
        .into_iter()
        .map(|digit| digit * power)
        .find(|step| *step >= rough)
        .unwrap_or(10.0 * power)
}

fn label(value: f64) -> String {
    match value {
        1e6.. => format!("{}M", brief(value / 1e6)),
        1e4.. => format!("{}k", brief(value / 1e3)),
        _ if value > 0.0 && value < 1e-4 => format!("{value:.1e}"),
        _ => brief(value),
    }
}

fn linear(most: f64) -> Span {
    let most = if most > 0.0 {
        most.clamp(1e-300, 1e300)
    } else {
        1.0
    };
    let step = round_step(most / 6.0);
    let steps = (most / step - 0.02).ceil();
    let ticks = (0..=steps as u32)
        .map(|index| f64::from(index) * step)
        .map(|value| (value, label(value)));
    (0.0, most.max(steps * step), ticks.collect())
}

fn logarithmic(least: f64, most: f64) -> Span {
    let digits: &[f64] = match most - least {
        ..0.6 => &[1.0, 1.2, 1.5, 2.0, 2.5, 3.0, 4.0, 5.0, 6.0, 8.0],
        ..2.5 => &[1.0, 2.0, 5.0],
        _ => &[1.0],
    };
    let powers = least.floor() as i32 - 1..=most.ceil() as i32 + 1;
    let marks: Vec<_> = powers
        .flat_map(|power| digits.iter().map(move |digit| digit * 10f64.powi(power)))
        .collect();
    let first = marks
        .iter()
        .rposition(|mark| mark.log10() < least)
        .unwrap_or(0);
    let last = marks
        .iter()
        .position(|mark| mark.log10() > most)
        .unwrap_or(marks.len() - 1);
    let ticks = marks[first..=last]
        .iter()
        .step_by((last - first) / 9 + 1)
        .map(|&mark| (mark, label(mark)));
    (marks[first].log10(), marks[last].log10(), ticks.collect())
}

fn sizes(least: f64, most: f64) -> Span {
    let tick = |power: f64| {
        (
            power.exp2(),
            size(if power < 0.0 {
                0
            } else {
                power.exp2().round() as u32
            }),
        )
    };
    if most - least < 1.0 {
        let ticks = if least == most {
            vec![tick(least)]
        } else {
            vec![tick(least), tick(most)]
        };
        let margin = if least == most {
            0.5
        } else {
            (most - least) / 4.0
        };
        return (least - margin, most + margin, ticks);
    }
    let step = ((most - least) / 6.0).ceil();
    let powers = ((least / step).ceil() as i32..=(most / step).floor() as i32)
        .map(|index| f64::from(index) * step);
    let margin = (most - least) * 0.03;
    (least - margin, most + margin, powers.map(tick).collect())
}

fn percentile(nines: f64) -> String {
    let percent = format!(
        "{:.*}",
        (nines.ceil() as usize).max(1),
        100.0 - 100.0 * 10f64.powf(-nines)
    );
    format!("p{}", percent.trim_end_matches('0').trim_end_matches('.'))
}

fn nines(most: f64) -> Span {
    let most = most.max(1.0);
    let ticks = (0..=most as u32)
        .step_by((most as usize) / 6 + 1)
        .map(f64::from)
        .map(|nines| (nines, percentile(nines)));
    let mut ticks: Vec<_> = ticks.collect();
    if most < 4.5 {
        ticks[0] = (2f64.log10(), "p50".into());
    }
    (0.0, most * 1.02, ticks)
}

fn indices(least: f64, most: f64) -> Span {
    let step = round_step(((most - least) / 8.0).max(1.0));
    let ticks =
        ((least / step).ceil() as u64..=(most / step) as u64).map(|index| index as f64 * step);
    (
        least - 0.5,
        most + 0.5,
        ticks.map(|value| (value, label(value))).collect(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(scale: Scale, values: [f64; 2]) -> String {
        let fitted = Axis::new(scale, "").fit(values.into_iter());
        assert!(
            values
                .iter()
                .all(|value| (0.0..=1.0).contains(&fitted.place(*value)))
        );
        fitted
            .ticks
            .into_iter()
            .map(|(_, label)| label)
            .collect::<Vec<_>>()
            .join(", ")
    }

    #[test]
    fn ticks_are_round_and_hold_the_data() {
        assert_eq!(
            labels(Scale::Linear, [88.0, 97.0]),
            "0, 20, 40, 60, 80, 100"
        );
        assert_eq!(labels(Scale::Log, [1.2, 14.0]), "1, 2, 5, 10, 20");
        assert_eq!(
            labels(Scale::Size, [2.0, 8_388_608.0]),
            "16 B, 256 B, 4 KiB, 64 KiB, 1 MiB"
        );
        assert_eq!(labels(Scale::Size, [1000.0, 1000.0]), "1000 B");
        assert_eq!(labels(Scale::Size, [0.0, 0.0]), "0 B");
        assert_eq!(
            labels(Scale::Nines, [0.0, 4.0]),
            "p50, p90, p99, p99.9, p99.99"
        );
    }
}
