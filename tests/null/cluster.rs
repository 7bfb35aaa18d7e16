//! Cluster runs on the null device, with every rank on this machine's loopback.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;

use serde_json::Value;

use crate::common::job::{Finished, Job, poll};
use crate::common::null::{LIBRARY, Null, free_port};
use crate::common::quoted;

/// Ranks share this machine's cores, so their rates say nothing.
const CLUSTER: &str = "rdmabench cluster --tolerance 100";

fn rank(null: &Null, rank: u32, size: u32, rest: &str) -> Job {
    let line = format!(
        "exec {CLUSTER} --rank {rank} --ranks {size} --coordinator 127.0.0.1:{} {rest}",
        null.port
    );
    null.spawn(&line).with_report(null.file("run.json"))
}

fn ranks(null: &Null, size: u32, rest: &str) -> Vec<Job> {
    (0..size)
        .map(|number| rank(null, number, size, &format!("--json run.json {rest}")))
        .collect()
}

/// Rank 0's outcome. The others must succeed, whatever it found.
fn finish(mut ranks: Vec<Job>) -> Finished {
    let first = ranks.remove(0).wait();
    ranks.into_iter().for_each(|rank| drop(rank.wait().ok()));
    first
}

/// The flows that gave a result.
fn pairs(report: &Value) -> Vec<(u64, u64)> {
    let whole = report["flows"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|flow| flow["error"].is_null());
    whole
        .map(|flow| {
            (
                flow["from_rank"].as_u64().unwrap(),
                flow["to_rank"].as_u64().unwrap(),
            )
        })
        .collect()
}

fn culprits(run: &Finished) -> Vec<(&str, Option<u64>)> {
    let findings = run.report["findings"].as_array().unwrap().iter();
    findings
        .map(|finding| {
            (
                finding["code"].as_str().unwrap(),
                finding["evidence"]["rank"].as_u64(),
            )
        })
        .collect()
}

fn script(null: &Null, name: &str, text: &str) {
    std::fs::write(null.file(name), text).unwrap();
    std::fs::set_permissions(null.file(name), PermissionsExt::from_mode(0o755)).unwrap();
}

#[test]
fn mpirun_takes_64_ranks_through_every_pair() {
    let null = Null::new();
    let mpirun = "env -u LD_PRELOAD mpirun --allow-run-as-root --oversubscribe --bind-to none --mca oob_tcp_if_include lo";
    let test = format!("write-bw -s 64 -n 10 --timeout 60 -p {}", null.port);
    let line = format!(
        "{mpirun} -n 64 -x LD_PRELOAD={} {CLUSTER} {test}",
        quoted(&*LIBRARY)
    );
    let run = null.spawn_reporting(&line).wait_within(300).ok();
    let distinct: BTreeSet<_> = pairs(&run.report)
        .iter()
        .map(|&(from, to)| (from.min(to), from.max(to)))
        .collect();
    assert_eq!((pairs(&run.report).len(), distinct.len()), (2016, 2016));
    assert_eq!(
        (
            run.report["rounds"].as_array().unwrap().len(),
            run.null_total("sends")
        ),
        (63, 20160)
    );
}

#[test]
fn a_private_slurm_runs_the_sbatch_example() {
    let null = Null::new();
    let folder = null.file("").display().to_string();
    let (controller, node) = (free_port(), free_port());
    let settings = format!(
        "ClusterName=test\nSlurmctldHost=localhost(127.0.0.1)\nSlurmctldPort={controller}\nSlurmdPort={node}\n\
         CommunicationParameters=NoInAddrAny,NoCtldInAddrAny\nAuthInfo=socket={folder}munge\nSlurmUser=$USER\n\
         SlurmdUser=$USER\nStateSaveLocation={folder}\nSlurmdSpoolDir={folder}\nSlurmctldPidFile={folder}ctld.pid\n\
         SlurmdPidFile={folder}d.pid\nProctrackType=proctrack/pgid\nTaskPlugin=task/none\nMpiDefault=none\n\
         MailProg=/bin/true\nReturnToService=2\nSlurmdParameters=config_overrides\n\
         NodeName=localhost NodeAddr=127.0.0.1 CPUs=4\nPartitionName=all Nodes=ALL Default=YES State=UP\n"
    );
    let user = null.run("id -un").ok().stdout;
    std::fs::write(
        null.file("slurm.conf"),
        settings.replace("$USER", user.trim()),
    )
    .unwrap();
    let with = |line: &str| {
        format!("export SLURM_CONF=$PWD/slurm.conf PATH=$PATH:/usr/sbin; unset LD_PRELOAD; {line}")
    };
    null.run(&with("mungekey -c -k key")).ok();
    let _munge = null.spawn(&with(
        "exec munged -Ff -S $PWD/munge --key-file key --pid-file m.pid --seed-file m.seed",
    ));
    poll(30, || null.file("munge").exists().then_some(())).expect("munged did not start");
    let _daemons =
        ["exec slurmctld -Dci", "exec slurmd -DN localhost"].map(|line| null.spawn(&with(line)));
    null.spawn(&with(
        "until [[ $(sinfo -ho %t) == idle ]]; do sleep 0.2; done",
    ))
    .wait_within(60)
    .ok();

    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/examples/cluster.sbatch");
    let flags = format!("--tolerance 100 write-bw -n 10 -p {}", null.port);
    let batch = format!(
        "sbatch -N 1 --ntasks-per-node 4 -o log --export ALL,LD_PRELOAD={} {example} {flags}",
        quoted(&*LIBRARY)
    );
    null.run(&with(&format!(
        "{batch} && while [[ $(squeue -h) ]]; do sleep 0.2; done; cat log"
    )))
    .ok()
    .says("PASS: 6 flows");
    let report: Value =
        serde_json::from_slice(&std::fs::read(null.file("cluster-1.json")).unwrap()).unwrap();
    assert_eq!(
        (report["launcher"].as_str(), pairs(&report).len()),
        (Some("slurm"), 6)
    );
    assert!(null.file("cluster-1.html").exists());
}

#[test]
fn each_pattern_runs_its_flows() {
    let cases: [(&str, &[(u64, u64)]); 6] = [
        ("--pattern ring send-bw -n 10", &[(0, 1), (1, 2), (2, 0)]),
        (
            "--pattern bisection --both-ways atomic-bw -n 10 --repeat 2",
            &[(0, 1), (1, 0)],
        ),
        (
            "--pattern outcast --root 1 read-lat -n 10",
            &[(1, 0), (1, 2)],
        ),
        (
            "--pattern all-to-all write-bw -b -n 10",
            &[(0, 1), (0, 2), (1, 0), (1, 2), (2, 0), (2, 1)],
        ),
        ("--pairs pairs.csv send-lat -n 10", &[(2, 0), (2, 1)]),
        (
            "--pattern bisection --rails across write-bw -n 10 -d null0,null0",
            &[(0, 1); 4],
        ),
    ];
    for (rest, expected) in cases {
        let null = Null::new();
        std::fs::write(
            null.file("pairs.csv"),
            "\u{feff}# from, to\r\n\r\n2, [0-1]\r\n",
        )
        .unwrap();
        let run = finish(ranks(&null, 3, rest)).ok();
        assert_eq!(pairs(&run.report), expected, "{run:?}");
    }
}

#[test]
fn an_incast_is_summed_over_the_time_that_its_flows_share_and_a_reader_is_the_receiver() {
    let null = Null::new();
    let run = finish(ranks(
        &null,
        4,
        "--pattern incast read-bw -D 1 --rate_limit 1",
    ))
    .ok();
    assert_eq!(
        (
            pairs(&run.report),
            run.null_qps().iter().filter(|qp| qp["sends"] > 0).count()
        ),
        (vec![(1, 0), (2, 0), (3, 0)], 3)
    );
    let (round, flows) = (
        &run.report["rounds"][0],
        run.report["flows"].as_array().unwrap(),
    );
    let sum: f64 = flows
        .iter()
        .map(|flow| flow["common_gbit_per_s"].as_f64().unwrap())
        .sum();
    assert!(
        (round["total_gbit_per_s"].as_f64().unwrap() - sum).abs() < 1e-9 && sum < 4.5,
        "{run:?}"
    );
    assert!(
        round["fairness"].as_f64().unwrap() <= 1.0 + 1e-9
            && round["common_seconds"].as_f64().unwrap() > 0.0
    );
}

#[test]
fn a_missed_threshold_exits_4_in_every_output() {
    let null = Null::new();
    let run = finish(ranks(
        &null,
        2,
        "write-bw -n 10 --min-gbits 1e11 --junit run.xml --prometheus run.prom",
    ))
    .exits(4);
    assert_eq!(culprits(&run), [("cluster_misses_threshold", None)]);
    null.run("cat run.xml").says("<failure");
    null.run("grep ^rdmabench_cluster_passed run.prom")
        .says("} 0");
}

#[test]
fn ranks_that_never_join_or_cannot_run_are_named_and_the_rest_finish() {
    let null = Null::new();
    std::fs::write(null.file("secret"), "right").unwrap();
    std::fs::write(null.file("other"), "wrong").unwrap();
    let start = |number, rest| {
        rank(
            &null,
            number,
            6,
            &format!("--join-timeout 4 --json run.json write-bw -n 10 --secret-file {rest}"),
        )
    };
    let stranger = start(1, "other");
    let run = finish(
        [
            (0, "secret"),
            (2, "secret"),
            (3, "secret -d gone"),
            (4, "secret -s 8"),
        ]
        .map(|(n, rest)| start(n, rest))
        .into(),
    );
    let named = [
        ("rank_absent", Some(1)),
        ("rank_unfit", Some(3)),
        ("rank_unfit", Some(4)),
        ("rank_absent", Some(5)),
    ];
    assert_eq!(
        (run.code, culprits(&run), pairs(&run.report)),
        (1, named.into(), vec![(0, 2)]),
        "{run:?}"
    );
    stranger.wait().exits(1).says("the shared secret is wrong");
}

#[test]
fn ranks_that_die_or_stall_are_named_and_the_rest_finish() {
    let null = Null::new();
    let mut all = ranks(&null, 5, "write-bw -D 0.5 --rate_limit 1 --timeout 4");
    all[0].wait_for("round 1/5");
    let (stalled, killed) = (all.remove(4), all.remove(3));
    stalled.signal("STOP");
    killed.signal("KILL");
    let run = finish(all).exits(1);
    assert_eq!(
        culprits(&run),
        [("rank_lost", Some(3)), ("rank_lost", Some(4))],
        "{run:?}"
    );
    assert_eq!(
        pairs(&run.report)
            .iter()
            .filter(|(from, to)| *from.max(to) < 3)
            .count(),
        3
    );
    stalled.signal("CONT");
    stalled.wait_within(20).exits(1);
}

#[test]
fn when_rank_0_ends_early_all_exit_and_the_finished_rounds_are_on_disk() {
    for (signal, status) in [
        ("KILL", "failed"),
        ("STOP", "failed"),
        ("INT", "interrupted"),
    ] {
        let null = Null::new();
        let mut all = ranks(
            &null,
            4,
            "--both-ways write-bw -D 0.5 --rate_limit 1 --timeout 3",
        );
        let mut first = all.remove(0);
        first.wait_for("round 1/6");
        first.signal(signal);
        all.into_iter()
            .for_each(|rank| _ = rank.wait_within(20).exits(1).says("coordinator"));
        if signal == "STOP" {
            first.signal("KILL");
        }
        let run = first.wait();
        assert!(
            run.report["status"] == status && (2..12).contains(&pairs(&run.report).len()),
            "{run:?}"
        );
        null.run("rdmabench report run.json")
            .ok()
            .says("INCOMPLETE");
    }
}

#[test]
fn ssh_gets_each_host_as_one_word_and_the_test_through_stdin() {
    let null = Null::new();
    let ssh = "#!/bin/bash\nshift 5; [[ $1 == -- && $# == 3 ]] || exit 9\n\
        [[ $2 == n3 ]] && { echo 'no route to n3' >&2; exit 255; }\n\
        echo $$ >>pids; SSH_CONNECTION='127.0.0.1 1 127.0.0.1 22' exec sh -c \"$3\"\n";
    script(&null, "ssh", ssh);
    std::fs::write(
        null.file("hosts"),
        "# rack 1\r\nme@n[1-2] slots=4\r\n\r\nn3, n4\r\n",
    )
    .unwrap();
    let line = format!(
        "PATH=$PWD:$PATH {CLUSTER} --hosts hosts write-bw -n 10 -p 0 --label 'x=$(touch bad)'"
    );
    let run = null.spawn_reporting(&line).wait().exits(1);
    run.says("n3 (rank 2) never joined").says("no route to n3");
    assert_eq!(
        (pairs(&run.report).len(), null.file("bad").exists()),
        (3, false)
    );
    null.run("for pid in $(<pids); do [[ ! -e /proc/$pid ]] || exit 1; done")
        .ok();
}

#[test]
fn bad_usage_is_refused_by_name_before_anything_starts() {
    let null = Null::new();
    script(&null, "ssh", "#!/bin/sh\ntouch started\n");
    std::fs::write(null.file("twice"), "me@n1\nn2\n\nN1\n").unwrap();
    std::fs::write(null.file("pairs"), "n1 n2\nn2 n9\n").unwrap();
    let cases = [
        ("write-bw", "no launcher gave this process a rank"),
        ("--hosts twice write-bw", "line 4: N1 is already on line 1"),
        (
            "--hosts n1,n2 --pairs pairs write-bw",
            "line 2: n9 is neither a host",
        ),
        ("--hosts n1,-oProxyCommand=x write-bw", "is not a host"),
        ("--hosts 'n1,$(x)' write-bw", "is not a host"),
        ("--hosts 'n[1-99999999]' write-bw", "limit of 16384"),
        ("--hosts n1,n2 write-bw -a", "--all is refused"),
        ("--hosts n1,n2 write-bw n2", "a HOST is refused"),
        (
            "--hosts n1,n2 write-bw --pattern ring",
            "put it before write-bw",
        ),
        ("--hosts n1,n2 --root n1 write-bw", "--root is for"),
        (
            "--hosts 'n[1-200]' --pattern all-to-all write-bw",
            "at most 128 ranks",
        ),
        (
            "--hosts n1,n2 --json no/such.json write-bw",
            "cannot write --json",
        ),
    ];
    for (rest, words) in cases {
        null.run(&format!("PATH=$PWD:$PATH rdmabench cluster {rest}"))
            .exits(2)
            .says(words);
    }
    assert!(!null.file("started").exists());
}

#[test]
fn the_ranks_go_through_a_suite_together_past_a_refused_case_and_a_failed_one() {
    let null = Null::new();
    let suite = r#"args = "-n 10 --timeout 30"
        [[case]]
        name = "sweep"
        args = "write-bw -s 64,128 -t 16,65536 --min-gbits 1e9@128"
        [[case]]
        name = "short"
        args = "read-bw --fail-on too_short"
        [[case]]
        name = "pings"
        args = "read-lat --max-p50-us 1e9"
    "#;
    std::fs::write(null.file("suite.toml"), suite).unwrap();
    let rest = "--pattern ring --retests 0 run suite.toml --junit j.xml";
    let run = finish(ranks(&null, 3, rest)).exits(1);
    let runs = run.report["runs"].as_array().unwrap();
    let flows: Vec<usize> = runs.iter().map(|run| pairs(run).len()).collect();
    assert_eq!(flows, [3, 3, 0, 0, 3, 3], "{run:?}");
    assert_eq!(
        [&runs[1]["case"], &runs[1]["varied"]["-s"]],
        ["sweep", "128"]
    );
    for row in [
        "PASS     sweep -s 64 -t 16",
        "FAIL     sweep -s 128 -t 16",
        "ERROR    sweep -s 64 -t 65536",
        "FAIL     short",
        "PASS     pings",
    ] {
        run.says(row);
    }
    let junit = std::fs::read_to_string(null.file("j.xml")).unwrap();
    assert_eq!(junit.matches("<testsuite ").count(), 6);
    null.run("rdmabench report run.json --gate")
        .exits(4)
        .says("pings");
}
