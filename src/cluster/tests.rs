//! The schedule, the parsers and the verdict, without a device.

use std::collections::HashMap;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::launcher::{Overrides, rank_info};
use super::message::{Account, Up};
use super::schedule::{Schedule, pack};
use super::{fuzz, names, window};
use crate::analysis::blame;
use crate::control::frame;
use crate::model::error::error;
use crate::model::report::cluster::{
    Cluster, ClusterReport, Flow, Link, Pattern, Purpose, Rank, Retest,
};

fn schedule(pattern: Pattern, count: u32, rails: u8) -> Schedule {
    Schedule {
        pattern,
        ranks: (0..count).collect(),
        rails,
        ..Schedule::default()
    }
}

fn assert_all_pairs(count: u32) {
    let size = count as usize;
    let mut met = vec![false; size * size];
    let mut last_round = vec![0; size];
    let mut sent = vec![0; size];
    let mut rounds = 0;
    for links in schedule(Pattern::AllPairs, count, 1).rounds() {
        rounds += 1;
        for Link {
            from: (from, _),
            to: (to, _),
        } in links
        {
            let from = from as usize;
            let to = to as usize;
            assert!(from != to && last_round[from] < rounds && last_round[to] < rounds);
            assert!(!std::mem::replace(
                &mut met[from.min(to) * size + from.max(to)],
                true
            ));
            last_round[from] = rounds;
            last_round[to] = rounds;
            sent[from] += 1;
        }
    }
    assert_eq!(
        (sent.iter().sum::<usize>(), rounds),
        (size * (size - 1) / 2, size - 1 + size % 2)
    );
    assert!(sent.iter().all(|&sent| (2 * sent).abs_diff(size - 1) <= 1));
}

#[test]
fn all_pairs_is_right_at_the_small_counts_and_the_largest() {
    (2..=65).chain([4095, 4096]).for_each(assert_all_pairs);
}

fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(10),
        failure_persistence: None,
        ..Config::default()
    }
}

proptest! {
    #![proptest_config(seeded(8))]

    #[test]
    fn every_pair_meets_once_and_no_host_twice_in_a_round(count in 2..=4096u32) {
        assert_all_pairs(count);
    }
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn listed_pairs_all_run_and_none_shares_a_host_in_a_round(pairs in prop::collection::vec((0..6u32, 6..12u32), 0..40)) {
        let rounds = pack(&pairs);
        prop_assert_eq!(rounds.concat().len(), pairs.len());
        for round in rounds {
            let hosts: std::collections::HashSet<u32> = round.iter().flat_map(|&(from, to)| [from, to]).collect();
            prop_assert_eq!(hosts.len(), 2 * round.len());
        }
    }

    #[test]
    fn no_text_gives_a_host_that_a_shell_or_ssh_would_act_on(text in r#"([-a1@\[\],;$ \r\n#"é]|\[1-3\]|n){0,12}"#) {
        let pairs = names::pairs(&text).unwrap_or_default().into_iter().flat_map(|pair| pair.ends);
        for host in names::hosts(&text).unwrap_or_default().into_iter().chain(pairs) {
            prop_assert!(!host.starts_with('-') && !host.contains("@-"));
            prop_assert!(host.chars().all(|letter| letter.is_ascii_alphanumeric() || "-@".contains(letter)));
        }
    }

    #[test]
    fn separators_and_comments_change_no_host(gaps in prop::collection::vec("( |,|, |\t|;|\r\n|\r|\n\n| # x y\n)", 3)) {
        let text = format!("\u{feff}a{}n[08-10,3]{}r[1-2]n[1-2]{}", gaps[0], gaps[1], gaps[2]);
        prop_assert_eq!(names::hosts(&text).unwrap().join(" "), "a n08 n09 n10 n3 r1n1 r1n2 r2n1 r2n2");
    }

    #[test]
    fn a_frame_comes_back_whole_and_a_damaged_one_breaks_nothing(
        timeline in prop::collection::vec((-1e300..1e300, -1e300..1e300), 0..5),
        rank in 0..20_000u32,
        damage in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 0..3),
    ) {
        let flow = Flow { from_rank: rank, gbit_per_s: timeline.first().map(|point| point.0), ..Flow::default() };
        let sent = Up::Done(rank, Box::new(Account { flow, timeline, ..Account::default() }));
        let mut bytes = frame::encode(&sent);
        prop_assert_eq!(frame::decode(&bytes, 1 << 20).unwrap(), Some((sent, bytes.len())));
        damage.iter().for_each(|(place, byte)| *place.get_mut(&mut bytes) = *byte);
        fuzz(&bytes);
    }
}

#[test]
fn flows_are_summed_only_where_they_overlap() {
    // The first has the link to itself for a second, and the second has it afterwards.
    let early = vec![(0.0, 0.0), (1.0, 100.0), (3.0, 200.0)];
    let late = vec![(1.0, 0.0), (3.0, 100.0), (4.0, 200.0)];
    assert_eq!(
        window::common(&[&early, &late]),
        Some((2.0, vec![50.0, 50.0]))
    );
    assert_eq!(
        window::common(&[&early, &vec![(5.0, 0.0), (6.0, 1.0)]]),
        None
    );
}

#[test]
fn each_launcher_gives_the_rank_and_the_coordinator() {
    let slurm = "SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2 SLURM_STEP_NODELIST=n[07-08] SLURM_JOB_NODELIST=n[01-08]";
    let cases = [
        (slurm.to_owned(), ("slurm", 1, "n07")),
        (
            format!("{slurm} PMI_RANK=1 PMI_SIZE=2"),
            ("slurm", 1, "n07"),
        ),
        (
            format!("{slurm} PMI_RANK=5 PMI_SIZE=8 MPI_LOCALNRANKS=1"),
            ("mpich", 5, "n01"),
        ),
        (
            "OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=4 OMPI_MCA_orte_hnp_uri=1.0;tcp://a,b:9"
                .into(),
            ("open_mpi", 2, "a"),
        ),
    ];
    let place = |overrides: &Overrides, variables: &str| {
        let variables: HashMap<_, _> = variables
            .split(' ')
            .filter_map(|pair| pair.split_once('='))
            .collect();
        rank_info(overrides, |name| {
            variables.get(name).map(|value| value.to_string())
        })
    };
    for (variables, expected) in cases {
        let info = place(&Overrides::default(), &variables).unwrap();
        assert_eq!(
            (info.launcher, info.rank, &info.coordinator[0][..]),
            expected
        );
    }
    let overrides = Overrides {
        size: Some(4),
        coordinator: Some("job-0.job".into()),
        ..Overrides::default()
    };
    assert_eq!(place(&overrides, "JOB_COMPLETION_INDEX=3").unwrap().rank, 3);
    assert!(
        place(&Overrides::default(), "JOB_COMPLETION_INDEX=3")
            .unwrap_err()
            .message
            .contains("--ranks")
    );
}

fn flow(Link { from, to }: Link, gbit_per_s: Option<f64>) -> Flow {
    let error = gbit_per_s
        .is_none()
        .then(|| error!(Transfer, "retries exceeded"));
    Flow {
        from_rank: from.0,
        from_rail: from.1,
        to_rank: to.0,
        to_rail: to.1,
        gbit_per_s,
        error,
        ..Flow::default()
    }
}

fn all_pairs(count: u32, rails: u8, rate: impl Fn(Link) -> Option<f64>) -> ClusterReport {
    let flows = schedule(Pattern::AllPairs, count, rails)
        .rounds()
        .flatten()
        .map(|link| flow(link, rate(link)))
        .collect();
    let ranks = vec![Rank::default(); count as usize];
    ClusterReport::new(Cluster {
        test: "write-bw".into(),
        ranks,
        flows,
        ..Cluster::default()
    })
}

/// Such as `bad_host 3`.
fn culprits(mut report: ClusterReport) -> Vec<String> {
    blame::stored(&mut report).unwrap();
    let named = |finding: &crate::model::report::Finding| {
        finding
            .evidence
            .get("rank")
            .map_or(finding.code.clone(), |rank| {
                format!("{} {rank}", finding.code)
            })
    };
    report.findings.iter().map(named).collect()
}

fn slow_if(is_slow: bool) -> Option<f64> {
    Some(if is_slow { 10.0 } else { 100.0 })
}

fn touches(link: Link, rank: u32) -> bool {
    link.from.0 == rank || link.to.0 == rank
}

#[test]
fn a_bad_host_is_named_alone_at_any_size_and_place() {
    for (count, bad) in (3..10).flat_map(|count| (0..count).map(move |bad| (count, bad))) {
        assert_eq!(
            culprits(all_pairs(count, 1, |link| slow_if(touches(link, bad)))),
            [format!("bad_host {bad}")]
        );
        assert_eq!(
            culprits(all_pairs(count, 1, |link| (!touches(link, bad)).then_some(1.0))),
            [format!("bad_host {bad}")]
        );
    }
}

#[test]
fn a_direction_a_rail_a_network_and_a_path_are_told_apart() {
    assert_eq!(
        culprits(all_pairs(16, 1, |link| slow_if(
            link.from.0 == 3 || link.to.0 == 9
        ))),
        ["bad_host 3", "bad_host 9"]
    );
    assert_eq!(
        culprits(all_pairs(8, 2, |link| slow_if(
            touches(link, 5) && link.to.1 == 1
        ))),
        ["bad_rail 5"]
    );
    assert_eq!(
        culprits(all_pairs(8, 2, |link| slow_if(link.to.1 == 1))),
        ["bad_network"]
    );
    assert_eq!(
        culprits(all_pairs(8, 1, |link| slow_if(
            touches(link, 2) && touches(link, 6)
        ))),
        ["bad_path"]
    );
    assert_eq!(
        culprits(all_pairs(8, 1, |link| Some(100.0 - f64::from(link.to.0)))),
        [""; 0]
    );
}

#[test]
fn retests_clear_a_flow_or_pin_it_on_one_end() {
    let link = |from, to| Link {
        from: (from, 0),
        to: (to, 0),
    };
    let with = |retests: &[(Purpose, Link, bool)]| {
        let mut report = all_pairs(4, 1, |each| slow_if(each == link(0, 3)));
        let retest = |&(purpose, link, is_slow)| Retest {
            purpose,
            flow: flow(link, slow_if(is_slow)),
            findings: Vec::new(),
        };
        report.body.retests = retests.iter().map(retest).collect();
        report
            .body
            .flows
            .retain(|flow| flow.from_rank != 0 || flow.to_rank == 3);
        culprits(report)
    };
    assert_eq!(with(&[(Purpose::Repeat, link(0, 3), false)]), [""; 0]);
    assert_eq!(
        with(&[
            (Purpose::Repeat, link(0, 3), true),
            (Purpose::CrossCheck, link(0, 1), true)
        ]),
        ["bad_host 0"]
    );
    assert_eq!(
        with(&[
            (Purpose::Repeat, link(0, 3), true),
            (Purpose::CrossCheck, link(0, 1), false)
        ]),
        ["bad_path"]
    );
}

#[test]
fn a_threshold_blames_a_host_only_if_the_others_meet_it() {
    let against = |limit| {
        let mut report = all_pairs(6, 1, |link| {
            Some(if touches(link, 1) { 90.0 } else { 100.0 })
        });
        report.body.criteria.min_gbit_per_s = Some(limit);
        culprits(report)
    };
    assert_eq!(
        [against(90.0), against(95.0), against(101.0)].concat(),
        ["bad_host 1", "cluster_misses_threshold"]
    );
}
