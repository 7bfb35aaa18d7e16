//! The values that the user has listed for some knobs, to which the search then keeps.

use super::space::Axis;
use crate::model::report::Knobs;
use crate::model::spec::PostingMethod;

/// An empty list leaves that knob to the search.
#[derive(Clone, Debug, Default)]
pub struct Lists {
    pub threads: Vec<u32>,
    pub qps: Vec<u32>,
    pub tx_depth: Vec<u32>,
    pub post_list: Vec<Option<u32>>,
    pub cq_moderation: Vec<u32>,
    pub inline_bytes: Vec<Option<u32>>,
    pub posting: Vec<Option<PostingMethod>>,
}

/// `from` with each of `values` in the knob that `knob` picks.
fn varying<Value: Copy>(
    from: Knobs,
    values: &[Value],
    knob: fn(&mut Knobs) -> &mut Value,
) -> Vec<Knobs> {
    let with = |&value: &Value| {
        let mut knobs = from;
        *knob(&mut knobs) = value;
        knobs
    };
    values.iter().map(with).collect()
}

/// `value` if the list allows it, and otherwise the first of the list.
fn listed<Value: Copy + PartialEq>(list: &[Value], value: Value) -> Value {
    match list.first() {
        Some(&first) if !list.contains(&value) => first,
        _ => value,
    }
}

impl Lists {
    /// The listed settings along one axis. There are none if it has no list.
    pub fn moves(&self, axis: Axis, from: Knobs) -> Vec<Knobs> {
        match axis {
            Axis::Moderation => {
                varying(from, &self.cq_moderation, |knobs| &mut knobs.cq_moderation)
            }
            Axis::List => varying(from, &self.post_list, |knobs| &mut knobs.post_list),
            Axis::Posting => varying(from, &self.posting, |knobs| &mut knobs.posting),
            Axis::Qps => varying(from, &self.qps, |knobs| &mut knobs.qps),
            Axis::Inline => varying(from, &self.inline_bytes, |knobs| &mut knobs.inline_bytes),
            Axis::Threads => self
                .threads
                .iter()
                .map(|&count| from.with_threads(count))
                .collect(),
            Axis::Depth => self
                .tx_depth
                .iter()
                .map(|&depth| from.with_depth(depth))
                .collect(),
        }
    }

    /// Brings each listed knob back to its list, since a move along one axis may drag another along.
    /// None if the settings then contradict each other, and so would not run as they are named.
    pub fn confine(&self, knobs: Knobs) -> Option<Knobs> {
        let threads = listed(&self.threads, knobs.threads);
        let tx_depth = listed(&self.tx_depth, knobs.tx_depth);
        let enough_qps = self.qps.iter().copied().filter(|&qps| qps >= threads);
        let qps = match enough_qps.min() {
            Some(fewest) if !self.qps.contains(&knobs.qps) => fewest,
            _ => listed(&self.qps, knobs.qps.max(threads)),
        };
        let confined = Knobs {
            threads,
            qps,
            tx_depth,
            post_list: listed(&self.post_list, knobs.post_list),
            cq_moderation: listed(&self.cq_moderation, knobs.cq_moderation.min(tx_depth)),
            inline_bytes: listed(&self.inline_bytes, knobs.inline_bytes),
            posting: listed(&self.posting, knobs.posting),
        };
        (confined.qps >= threads && confined.cq_moderation <= tx_depth).then_some(confined)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_move_that_drags_a_listed_knob_along_puts_it_back() {
        let lists = Lists {
            threads: vec![1, 2, 8],
            qps: vec![1, 4],
            ..Lists::default()
        };
        let from = Knobs {
            threads: 1,
            qps: 1,
            tx_depth: 16,
            cq_moderation: 4,
            ..Knobs::default()
        };
        let moves = lists.moves(Axis::Threads, from).into_iter();
        let confined = moves.filter_map(|knobs| lists.confine(knobs));
        let tried: Vec<_> = confined.map(|knobs| (knobs.threads, knobs.qps)).collect();
        assert_eq!(tried, [(1, 1), (2, 4)]);
    }
}
