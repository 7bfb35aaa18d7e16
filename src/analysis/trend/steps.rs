//! Where a series of figures moved to another level and stayed there.

/// A smaller move is not worth a mark. It is also the default tolerance of `compare`.
const MIN_SHARE: f64 = 0.05;
/// One odd figure is an outlier. A level needs this many.
const MIN_RUNS: usize = 2;
/// The levels are the medians of up to this many figures on each side, so that a slow drift is no step.
const WINDOW: usize = 7;
/// How many standard errors the levels must lie apart. It is high because every place gets its chance.
const MIN_STANDARD_ERRORS: f64 = 4.5;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Step {
    /// The first figure at the new level.
    pub index: usize,
    pub before: f64,
    pub after: f64,
}

impl Step {
    /// None if the level was zero.
    pub fn percent(&self) -> Option<f64> {
        (self.before > 0.0).then(|| (self.after / self.before - 1.0) * 100.0)
    }
}

pub fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    (sorted[sorted.len() / 2] + sorted[(sorted.len() - 1) / 2]) / 2.0
}

/// Takes the clearest step first, and then looks on each side of it. The steps come back in order.
pub fn steps(values: &[f64]) -> Vec<Step> {
    if values.len() < 2 * MIN_RUNS {
        return Vec::new();
    }
    let scatter = scatter(values);
    let smooth = without_outliers(values);
    let mut steps = Vec::new();
    let mut stretches = Vec::from([(0, values.len())]);
    while let Some((start, end)) = stretches.pop() {
        let Some(split) = best_split(&smooth[start..end]) else {
            continue;
        };
        let index = start + split;
        let before = &values[index.saturating_sub(WINDOW).max(start)..index];
        let after = &values[index..end.min(index + WINDOW)];
        if is_step(before, after, scatter) {
            steps.push(Step {
                index,
                before: median(before),
                after: median(after),
            });
            stretches.extend([(start, index), (index, end)]);
        }
    }
    steps.sort_by_key(|step| step.index);
    steps
}

/// The standard deviation of one figure as a share of it, from the differences between neighbours. Their
/// median ignores the steps themselves, and for normal noise is 0.954 standard deviations.
fn scatter(values: &[f64]) -> f64 {
    let share =
        |pair: &[f64]| (pair[1] - pair[0]).abs() / pair[0].max(pair[1]).max(f64::MIN_POSITIVE);
    median(&values.windows(2).map(share).collect::<Vec<_>>()) / 0.954
}

/// The median of each figure and its neighbours. That removes a lone outlier and keeps a step sharp.
fn without_outliers(values: &[f64]) -> Vec<f64> {
    let mut smooth: Vec<_> = values.windows(3).map(median).collect();
    smooth.insert(0, smooth[0]);
    smooth.push(smooth[smooth.len() - 1]);
    smooth
}

/// The split into two levels that leaves the least squared error.
fn best_split(values: &[f64]) -> Option<usize> {
    let count = values.len();
    let total: f64 = values.iter().sum();
    let mut left_sum = 0.0;
    let mut best: Option<(usize, f64)> = None;
    for split in 1..=count.saturating_sub(MIN_RUNS) {
        left_sum += values[split - 1];
        let (left, right) = (split as f64, (count - split) as f64);
        let gain = (left_sum / left - (total - left_sum) / right).powi(2) * left * right;
        if split >= MIN_RUNS && best.is_none_or(|(_, most)| gain > most) {
            best = Some((split, gain));
        }
    }
    best.map(|(split, _)| split)
}

fn is_step(before: &[f64], after: &[f64], scatter: f64) -> bool {
    let (old, new) = (median(before), median(after));
    // A median scatters a quarter more than a mean.
    let standard_error =
        1.25 * scatter * (1.0 / before.len() as f64 + 1.0 / after.len() as f64).sqrt();
    let least = (MIN_SHARE * old).max(MIN_STANDARD_ERRORS * standard_error * old.max(new));
    // The median of two figures is their mean, so one outlier could pose as a level.
    let middle = (old + new) / 2.0;
    let is_new = |value: &f64| (*value > middle) == (new > old);
    let is_sharp = after[..MIN_RUNS].iter().all(is_new)
        && !before[before.len() - MIN_RUNS..].iter().any(is_new);
    (new - old).abs() > least && is_sharp
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Ninety nights with a standard deviation of `scatter`.
    fn nights(seed: u64, scatter: f64, level: impl Fn(usize) -> f64) -> Vec<f64> {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut noise = || (0..12).map(|_| random.f64()).sum::<f64>() - 6.0;
        (0..90)
            .map(|night| level(night) * (1.0 + scatter * noise()))
            .collect()
    }

    fn places(values: &[f64]) -> Vec<usize> {
        steps(values).iter().map(|step| step.index).collect()
    }

    #[test]
    fn a_step_is_found_on_its_night() {
        for seed in 0..100 {
            let at = 2 + seed as usize % 87;
            let values = nights(seed, 0.01, |night| if night < at { 92.0 } else { 81.0 });
            assert_eq!(places(&values), [at], "seed {seed}");
        }
    }

    #[test]
    fn a_fall_and_its_recovery_are_two_steps() {
        let values = nights(
            1,
            0.01,
            |night| if (40..44).contains(&night) { 0.0 } else { 92.0 },
        );
        assert_eq!(places(&values), [40, 44]);
    }

    #[test]
    fn noise_a_drift_and_a_lone_bad_night_are_none() {
        for seed in 0..100 {
            let bad = seed as usize % 90;
            let outlier = nights(seed, 0.01, |night| if night == bad { 9.0 } else { 92.0 });
            let drift = nights(seed, 0.005, |night| 92.0 - 0.2 * night as f64);
            for values in [nights(seed, 0.08, |_| 92.0), outlier, drift] {
                assert_eq!(places(&values), [0; 0], "seed {seed}: {values:?}");
            }
        }
    }
}
