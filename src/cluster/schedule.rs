//! Which flows run in which round. Rounds are made one at a time, so nothing here grows with the number of pairs.

use std::collections::HashMap;

use crate::model::error::{Result, bail};
use crate::model::report::cluster::{Link, Pattern};

/// Each flow of a rank has its own threads, queues and buffers.
pub const MAX_FLOWS_OF_A_RANK: usize = 2048;
const MAX_ALL_TO_ALL_RANKS: usize = 128;

pub type Pair = (u32, u32);

/// How the rails of `-d DEV,DEV` take part.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Rails {
    /// Each with the same rail of the peer, one after another.
    #[default]
    Each,
    /// The same, all at once.
    Together,
    /// Each with every rail of the peer, one after another.
    Across,
}

#[derive(Clone, Debug, Default)]
pub struct Schedule {
    pub pattern: Pattern,
    /// The ranks that take part, in order.
    pub ranks: Vec<u32>,
    /// The receiver of an incast, or the sender of an outcast.
    pub root: u32,
    /// The rounds of a pair file.
    pub listed: Vec<Vec<Pair>>,
    pub rails: u8,
    pub rail_order: Rails,
    /// Whether each round is followed by its mirror image.
    pub both_ways: bool,
}

/// Refuses a pattern that would give one rank more flows at once than a host can drive.
pub fn check_size(pattern: Pattern, ranks: usize, rails_at_once: usize) -> Result<()> {
    let most = match pattern {
        Pattern::AllToAll => MAX_ALL_TO_ALL_RANKS.min(MAX_FLOWS_OF_A_RANK / rails_at_once / 2),
        Pattern::Incast | Pattern::Outcast => MAX_FLOWS_OF_A_RANK / rails_at_once,
        _ => return Ok(()),
    };
    if ranks > most {
        bail!(
            Usage,
            "{pattern} runs all its flows at once and takes at most {most} ranks, not {ranks}; use all-pairs"
        );
    }
    Ok(())
}

/// Puts each pair in the first round after those that its hosts are already in.
pub fn pack(pairs: &[Pair]) -> Vec<Vec<Pair>> {
    let mut rounds = Vec::<Vec<Pair>>::new();
    let mut free_from = HashMap::new();
    for &(from, to) in pairs {
        let round = [from, to]
            .iter()
            .filter_map(|rank| free_from.get(rank))
            .copied()
            .max()
            .unwrap_or(0);
        free_from.extend([(from, round + 1), (to, round + 1)]);
        rounds.resize_with(rounds.len().max(round + 1), Vec::new);
        rounds[round].push((from, to));
    }
    rounds
}

/// One round of a round-robin tournament: the last place stays fixed while the others rotate.
/// With an odd count that place is empty, and the rank that faces it sits out.
/// Each place sends in half of its pairs, so that a fault in either direction of a host shows.
fn tournament(count: usize, round: usize) -> impl Iterator<Item = (usize, usize)> {
    let rotating = count.next_multiple_of(2) - 1;
    let fixed = if round.is_multiple_of(2) {
        (round, rotating)
    } else {
        (rotating, round)
    };
    let facing = (1..=rotating / 2).map(move |step| {
        (
            (round + step) % rotating,
            (round + rotating - step) % rotating,
        )
    });
    (rotating < count)
        .then_some(fixed)
        .into_iter()
        .chain(facing)
}

impl Schedule {
    pub fn rails_at_once(&self) -> usize {
        match self.rail_order {
            Rails::Together => self.rails.into(),
            Rails::Each | Rails::Across => 1,
        }
    }

    fn pairings(&self) -> usize {
        match self.pattern {
            Pattern::AllPairs => self.ranks.len().next_multiple_of(2) - 1,
            Pattern::Pairs => self.listed.len(),
            _ => 1,
        }
    }

    fn pairing(&self, index: usize) -> Vec<Pair> {
        let ranks = &self.ranks;
        let count = ranks.len();
        let others = |one: u32| ranks.iter().copied().filter(move |&rank| rank != one);
        match self.pattern {
            Pattern::AllPairs => tournament(count, index)
                .map(|(from, to)| (ranks[from], ranks[to]))
                .collect(),
            Pattern::Ring => (0..count)
                .map(|place| (ranks[place], ranks[(place + 1) % count]))
                .collect(),
            Pattern::Bisection => (0..count / 2)
                .map(|place| (ranks[place], ranks[place + count / 2]))
                .collect(),
            Pattern::Incast => others(self.root).map(|rank| (rank, self.root)).collect(),
            Pattern::Outcast => others(self.root).map(|rank| (self.root, rank)).collect(),
            Pattern::AllToAll => ranks
                .iter()
                .flat_map(|&from| others(from).map(move |to| (from, to)))
                .collect(),
            Pattern::Pairs => self.listed[index].clone(),
        }
    }

    /// For each turn, the pairs of rails that run in it.
    fn turns(&self) -> Vec<Vec<(u8, u8)>> {
        let rails = || 0..self.rails;
        match self.rail_order {
            Rails::Each => rails().map(|rail| vec![(rail, rail)]).collect(),
            Rails::Together => vec![rails().map(|rail| (rail, rail)).collect()],
            Rails::Across => rails()
                .flat_map(|from| rails().map(move |to| vec![(from, to)]))
                .collect(),
        }
    }

    pub fn round_count(&self) -> usize {
        let directions = if self.both_ways { 2 } else { 1 };
        self.turns().len() * self.pairings() * directions
    }

    pub fn rounds(&self) -> impl Iterator<Item = Vec<Link>> {
        self.turns().into_iter().flat_map(move |turn| {
            (0..self.pairings()).flat_map(move |index| {
                let on_rails = |(from, to): Pair| {
                    turn.iter().map(move |&(from_rail, to_rail)| Link {
                        from: (from, from_rail),
                        to: (to, to_rail),
                    })
                };
                let links: Vec<Link> = self.pairing(index).into_iter().flat_map(on_rails).collect();
                let mirror = |link: &Link| Link {
                    from: link.to,
                    to: link.from,
                };
                let mirrored = self.both_ways.then(|| links.iter().map(mirror).collect());
                [links].into_iter().chain(mirrored)
            })
        })
    }
}
