//! The search: climb one axis at a time, then measure the best few again in turns.

use super::space::{Axis, Space};
use crate::model::error::{Error, Result, error};
use crate::model::report::{Candidate, Knobs};

/// Rates closer than this are a tie, which the cheaper settings win.
const TIE_RATIO: f64 = 1.02;
const FINALISTS: usize = 4;
const FINAL_ROUNDS: usize = 5;
/// The share of the time that the climb may take.
const CLIMB_SHARE: f64 = 0.72;

pub trait Tester {
    /// One window's rate in Mpps, or why these settings cannot run. The outer error ends the search.
    fn measure(&mut self, knobs: Knobs) -> Result<Result<f64>>;
    /// Since the search began.
    fn seconds(&self) -> f64;
}

#[derive(Clone, Copy)]
enum Phase {
    Climb,
    Finals,
}

pub struct Search {
    pub candidates: Vec<Candidate>,
    space: Space,
    window_seconds: f64,
    /// The settings that the climb has reached, by index.
    leader: Option<usize>,
    /// What the leader's last window took, with its set-up.
    trial_seconds: f64,
    first_refusal: Option<Error>,
}

impl Candidate {
    /// For a finalist, the median of its finals, or the worse of the middle two. For any other
    /// candidate, its best window, since noise can only slow a window down.
    pub fn rate(&self) -> Option<f64> {
        let mut finals = self.finals_mpps.clone();
        finals.sort_by(|one, other| other.total_cmp(one));
        finals
            .get(finals.len() / 2)
            .copied()
            .or(self.search_mpps.iter().copied().reduce(f64::max))
    }
}

impl Search {
    pub fn new(space: Space, window_seconds: f64) -> Self {
        Self {
            candidates: Vec::new(),
            space,
            window_seconds,
            leader: None,
            trial_seconds: 0.0,
            first_refusal: None,
        }
    }

    /// Starts from the best of `starts`, and ends within `seconds` or when nothing gains any more.
    pub fn run(
        &mut self,
        tester: &mut impl Tester,
        starts: [Knobs; 2],
        seconds: f64,
    ) -> Result<()> {
        for knobs in starts {
            self.start_from(tester, knobs)?;
        }
        if self.leader.is_none() {
            self.start_from(tester, self.space.smallest())?;
        }
        if self.leader.is_none() {
            let contradiction = || {
                error!(
                    Usage,
                    "the first values of the lists contradict each other; start -q at --threads or more, and -Q at -t or less"
                )
            };
            return Err(self.first_refusal.clone().unwrap_or_else(contradiction));
        }
        // Once a pass gains nothing, the near misses get a second window, in case noise hid one.
        for windows in [1, 2] {
            while self.pass(tester, windows, seconds * CLIMB_SHARE)? {}
        }
        self.finals(tester, seconds)
    }

    fn start_from(&mut self, tester: &mut impl Tester, knobs: Knobs) -> Result<()> {
        match self.space.lists.confine(knobs) {
            Some(knobs) => self.consider(tester, knobs, 1),
            None => Ok(()),
        }
    }

    /// Tries every axis once. Returns whether the leader changed.
    fn pass(&mut self, tester: &mut impl Tester, windows: usize, until: f64) -> Result<bool> {
        let before = self.leader;
        for axis in Axis::ALL {
            let Some(leader) = self.leader else { break };
            for knobs in self.space.moves(axis, self.candidates[leader].knobs) {
                if tester.seconds() + self.trial_seconds > until {
                    return Ok(false);
                }
                if self.drains_in_time(knobs, leader) {
                    self.consider(tester, knobs, windows)?;
                }
            }
        }
        Ok(self.leader != before)
    }

    fn rate(&self, index: usize) -> f64 {
        self.candidates[index].rate().unwrap_or(0.0)
    }

    /// Queues that hold more than a window's traffic cannot be what limits the rate, and would take long to empty.
    fn drains_in_time(&self, knobs: Knobs, leader: usize) -> bool {
        let per_window = (self.rate(leader) * 1e6 * self.window_seconds) as u64;
        knobs.in_flight() <= per_window.max(self.candidates[leader].knobs.in_flight())
    }

    /// Measures `knobs` unless they have had their `windows`, and lets them lead if they deserve to.
    fn consider(&mut self, tester: &mut impl Tester, knobs: Knobs, windows: usize) -> Result<()> {
        let known = self
            .candidates
            .iter()
            .position(|candidate| candidate.knobs == knobs);
        let to_beat = self.leader.map_or(0.0, |leader| self.rate(leader));
        // Settings that reached less than half the leader's rate are not worth another window.
        let due = known.is_none_or(|index| {
            self.candidates[index].search_mpps.len() < windows && self.rate(index) > to_beat / 2.0
        });
        let index = known.unwrap_or(self.candidates.len());
        let started = tester.seconds();
        if due {
            let measured = tester.measure(knobs)?;
            if known.is_none() {
                self.candidates.push(Candidate {
                    knobs,
                    ..Candidate::default()
                });
            }
            self.record(index, measured, Phase::Climb);
        }
        if self.candidates[index].refusal.is_some() {
            return Ok(());
        }
        let trial_seconds = tester.seconds() - started;
        if self.takes_lead(tester, index)? {
            self.leader = Some(index);
        }
        if due && self.leader == Some(index) {
            self.trial_seconds = trial_seconds;
        }
        Ok(())
    }

    /// A host's speed drifts, so a leader that is beaten gets a fresh window before it yields.
    fn takes_lead(&mut self, tester: &mut impl Tester, challenger: usize) -> Result<bool> {
        let Some(leader) = self.leader else {
            return Ok(true);
        };
        let beats = |search: &Self| search.rate(challenger) > search.rate(leader) * TIE_RATIO;
        if beats(self) {
            let measured = tester.measure(self.candidates[leader].knobs)?;
            self.record(leader, measured, Phase::Climb);
        }
        Ok(beats(self))
    }

    fn record(&mut self, index: usize, measured: Result<f64>, phase: Phase) {
        let candidate = &mut self.candidates[index];
        match measured {
            Ok(mpps) => match phase {
                Phase::Climb => candidate.search_mpps.push(mpps),
                Phase::Finals => candidate.finals_mpps.push(mpps),
            },
            Err(refusal) => {
                candidate.refusal = Some(refusal.message.clone());
                self.first_refusal.get_or_insert(refusal);
            }
        }
    }

    /// The candidates that can run, fastest first.
    fn ranking(&self) -> Vec<usize> {
        let mut ranking = Vec::from_iter(
            (0..self.candidates.len()).filter(|&at| self.candidates[at].refusal.is_none()),
        );
        ranking.sort_by(|&one, &other| self.rate(other).total_cmp(&self.rate(one)));
        ranking
    }

    /// Measures the best few again. Their earlier windows were partly luck, so those no longer count.
    /// The finalists take turns, so that a drift in the host's speed affects them all alike.
    fn finals(&mut self, tester: &mut impl Tester, until: f64) -> Result<()> {
        let trials_left = |search: &Self, now: f64| ((until - now) / search.trial_seconds) as usize;
        let places = (trials_left(self, tester.seconds()) / 3).clamp(2, FINALISTS);
        let mut finalists = Vec::from_iter(self.cheapest_of_the_best(self.ranking()));
        let others: Vec<usize> = self
            .ranking()
            .into_iter()
            .filter(|index| !finalists.contains(index))
            .collect();
        finalists.extend(others.into_iter().take(places - 1));
        for round in 0..FINAL_ROUNDS {
            if round > 0 && trials_left(self, tester.seconds()) < finalists.len() {
                break;
            }
            for &index in &finalists {
                let measured = tester.measure(self.candidates[index].knobs)?;
                self.record(index, measured, Phase::Finals);
            }
        }
        Ok(())
    }

    fn cheapest_of_the_best(&self, ranking: Vec<usize>) -> Option<usize> {
        let best = self.rate(*ranking.first()?);
        let tied = ranking
            .into_iter()
            .filter(|&index| self.rate(index) * TIE_RATIO >= best);
        tied.min_by_key(|&index| self.candidates[index].knobs.cost())
    }

    /// The best so far, at any point of the search.
    pub fn winner(&self) -> Option<Knobs> {
        let is_finalist = |index: &usize| !self.candidates[*index].finals_mpps.is_empty();
        let finalists = self.ranking().into_iter().filter(is_finalist).collect();
        let index = self
            .cheapest_of_the_best(finalists)
            .or_else(|| self.cheapest_of_the_best(self.ranking()))?;
        Some(self.candidates[index].knobs)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::spec::PostingMethod;

    const WINDOW: f64 = 0.2;
    const SLOW: Knobs = Knobs {
        threads: 1,
        qps: 1,
        tx_depth: 128,
        post_list: Some(1),
        cq_moderation: 1,
        inline_bytes: Some(0),
        posting: None,
    };

    /// Takes a window for each measurement, and then the time to empty the queues.
    struct Model<Rate>(Rate, f64);

    impl<Rate: FnMut(Knobs) -> Result<f64>> Tester for Model<Rate> {
        fn measure(&mut self, knobs: Knobs) -> Result<Result<f64>> {
            assert!(
                knobs.cq_moderation.max(knobs.post_list.unwrap_or(1)) <= knobs.tx_depth,
                "{knobs:?}"
            );
            assert!(
                knobs.cq_moderation >= 1 && knobs.qps >= knobs.threads,
                "{knobs:?}"
            );
            let rate = self.0(knobs);
            self.1 += rate
                .as_ref()
                .map_or(0.0, |mpps| WINDOW + knobs.in_flight() as f64 / mpps / 1e6);
            Ok(rate)
        }

        fn seconds(&self) -> f64 {
            self.1
        }
    }

    fn search(start: Knobs, rate: impl FnMut(Knobs) -> Result<f64>) -> Result<Knobs> {
        let mut search = Search::new(
            Space {
                rails: 1,
                cores: 24,
                inline_bytes: Some(8),
                methods: Vec::new(),
                lists: Default::default(),
            },
            WINDOW,
        );
        let mut model = Model(rate, 0.0);
        search.run(&mut model, [start; 2], 18.0)?;
        assert!(model.1 <= 18.0, "took {} s", model.1);
        Ok(search.winner().unwrap())
    }

    /// An adapter of 200 Mpps with 12 for each QP, a round trip of 8 µs, and costs for doorbells and completions.
    fn adapter(knobs: Knobs) -> f64 {
        let moderation = f64::from(knobs.cq_moderation);
        let qps = f64::from(knobs.qps);
        let fetch = if knobs.inline_bytes == Some(0) {
            10.0
        } else {
            0.0
        };
        let nanoseconds =
            15.0 + fetch + 90.0 / knobs.post_list.map_or(moderation, f64::from) + 40.0 / moderation;
        let in_flight = qps * (f64::from(knobs.tx_depth) - moderation / 2.0);
        (f64::from(knobs.threads) * 1e3 / nanoseconds)
            .min(qps * 12.0)
            .min(in_flight / 8.0)
            .min(200.0)
    }

    #[test]
    fn a_slow_start_reaches_the_adapters_limit_through_noise() {
        for seed in 0..50 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut noise = || {
                if random.u8(..10) == 0 {
                    0.6
                } else {
                    0.97 + 0.06 * random.f64()
                }
            };
            let winner = search(SLOW, |knobs| Ok(adapter(knobs) * noise())).unwrap();
            assert!(adapter(winner) >= 180.0, "seed {seed}: {winner:?}");
        }
    }

    #[test]
    fn the_fastest_posting_method_wins() {
        let space = Space {
            rails: 1,
            cores: 1,
            inline_bytes: None,
            methods: PostingMethod::ALL.into(),
            lists: Default::default(),
        };
        let rate = |knobs: Knobs| {
            Ok(if knobs.posting == Some(PostingMethod::Wr) {
                20.0
            } else {
                10.0
            })
        };
        let start = Knobs {
            posting: Some(PostingMethod::Direct),
            ..SLOW
        };
        let mut search = Search::new(space, WINDOW);
        search.run(&mut Model(rate, 0.0), [start; 2], 18.0).unwrap();
        assert_eq!(search.winner().unwrap().posting, Some(PostingMethod::Wr));
    }

    #[test]
    fn one_lucky_window_does_not_win() {
        let mut luck = Some(1000.0);
        let rate = |knobs: Knobs| {
            Ok(if knobs.tx_depth == 16 {
                luck.take().unwrap_or(1.0)
            } else {
                10.0
            })
        };
        let unlucky = |knobs: Knobs| if knobs.tx_depth == 16 { 1.0 } else { 10.0 };
        let mut search = Search::new(
            Space {
                rails: 1,
                cores: 1,
                inline_bytes: None,
                methods: Vec::new(),
                lists: Default::default(),
            },
            WINDOW,
        );
        search.run(&mut Model(rate, 0.0), [SLOW; 2], 18.0).unwrap();
        assert_eq!(unlucky(search.winner().unwrap()), 10.0);
    }

    #[test]
    fn a_host_that_speeds_up_does_not_lead_the_climb_astray() {
        let worth = |knobs: Knobs| if knobs.tx_depth == 128 { 10.0 } else { 8.0 };
        let mut speed = 1.0;
        let mut model = Model(
            |knobs: Knobs| {
                speed = if knobs.tx_depth == 128 { speed } else { 2.0 };
                Ok(worth(knobs) * speed)
            },
            0.0,
        );
        let mut search = Search::new(
            Space {
                rails: 1,
                cores: 1,
                inline_bytes: None,
                methods: Vec::new(),
                lists: Default::default(),
            },
            WINDOW,
        );
        search.run(&mut model, [SLOW; 2], 18.0).unwrap();
        let away = search
            .candidates
            .iter()
            .map(|each| each.knobs)
            .filter(|knobs| knobs.tx_depth != 128);
        assert!(
            away.clone().count() > 0 && away.clone().all(|knobs| knobs.with_depth(128) == SLOW)
        );
        assert_eq!(search.winner().unwrap().tx_depth, 128);
    }

    #[test]
    fn at_line_rate_the_cheapest_settings_win() {
        let winner = search(SLOW, |knobs| Ok(0.7 + f64::from(knobs.threads) * 1e-4)).unwrap();
        assert_eq!(winner.cost(), [1, 1, 16]);
    }

    #[test]
    fn a_slow_link_is_not_given_queues_that_would_outlast_the_budget() {
        assert!(search(SLOW, |_| Ok(0.0002)).unwrap().in_flight() <= 128);
    }

    #[test]
    fn refusals_narrow_the_search_and_end_it_only_if_nothing_runs() {
        let capped = |knobs: Knobs| {
            if knobs.qps > 4 {
                Err(error!(Refused, "-q {}", knobs.qps))
            } else {
                Ok(adapter(knobs))
            }
        };
        assert_eq!(search(Knobs { qps: 64, ..SLOW }, capped).unwrap().qps, 4);
        assert_eq!(
            search(SLOW, |knobs| Err(error!(Refused, "-t {}", knobs.tx_depth)))
                .unwrap_err()
                .message,
            "-t 128"
        );
    }
}
