//! Fewer points for a plot, with the extremes kept. Averaging would hide a stall.

/// At most `most` items, in order: the first, the last, and the lowest and highest of each stretch between.
pub fn thinned<T: Copy>(items: &[T], most: usize, height: impl Fn(&T) -> f64) -> Vec<T> {
    let [first, between @ .., last] = items else {
        return items.to_vec();
    };
    if items.len() <= most {
        return items.to_vec();
    }
    let mut kept = vec![*first];
    for stretch in between.chunks(between.len().div_ceil(most / 2 - 1)) {
        let by_height =
            |a: &usize, b: &usize| height(&stretch[*a]).total_cmp(&height(&stretch[*b]));
        let lowest = (0..stretch.len()).min_by(by_height).unwrap_or(0);
        let highest = (0..stretch.len()).max_by(by_height).unwrap_or(0);
        kept.push(stretch[lowest.min(highest)]);
        if lowest != highest {
            kept.push(stretch[lowest.max(highest)]);
        }
    }
    kept.push(*last);
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_stalled_second_of_a_day_survives_wherever_it_falls() {
        for stall in [0, 1, 289, 43_200, 86_398, 86_399] {
            let day: Vec<_> = (0..86_400)
                .map(|second| (second, if second == stall { 0.0 } else { 90.0 }))
                .collect();
            let kept = thinned(&day, 600, |point| point.1);
            assert!(kept.len() <= 600 && kept.contains(&(stall, 0.0)));
            assert!(kept.is_sorted_by(|a, b| a.0 < b.0));
        }
    }
}
