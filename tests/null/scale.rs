//! Threads, placement, many QPs, and what neither Soft-RoCE nor the mlx5 model offers.

use serde_json::{Value, json};

use crate::common::job::{Finished, Pair};
use crate::common::null::Null;

const EXTENDED: &str = "NULL_VERBS_EXTENDED=1";

/// Both ends in one process, after some settings of the environment.
fn alone(environment: &str, arguments: &str) -> Finished {
    let null = Null::new();
    null.spawn_reporting(&format!("{environment} rdmabench {arguments} --loopback"))
        .wait()
}

fn column(list: &Value, key: &str) -> Vec<u64> {
    list.as_array()
        .unwrap()
        .iter()
        .map(|item| item[key].as_u64().unwrap())
        .collect()
}

fn own_cores() -> Vec<u64> {
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    (0..1024)
        .filter(|&core| allowed.is_set(core as usize))
        .collect()
}

#[test]
fn qps_are_spread_over_the_threads_and_the_total_is_their_sum() {
    let client = Null::new()
        .pair("write-bw", "write-bw -s 8 --threads 3 -q 7 -n 1000")
        .ok()
        .client;
    let result = client.first_result();
    assert_eq!(column(&client.report["local"]["workers"], "qps"), [3, 2, 2]);
    assert_eq!(column(&result["threads"], "messages"), [3000, 2000, 2000]);
    assert_eq!(
        [client.figure("messages") as u64, client.null_total("sends")],
        [7000; 2]
    );
    assert_eq!(result["qp_messages"], json!([1000; 7].to_vec()));
    // A counted run compares times, which are the scheduler's here.
    assert_eq!(result["qp_seconds"].as_array().unwrap().len(), 7);
    for fairness in ["thread_fairness", "qp_fairness"] {
        assert!((0.14..=1.000_001).contains(&client.figure(fairness)));
    }
}

#[test]
fn qps_are_raised_to_the_threads_which_share_one_window() {
    let client = alone("", "write-bw -s 8 --threads 2 -q 1 -D 0.3").ok();
    assert_eq!(client.report["settings"]["qps"], 2);
    let shares = client.first_result()["threads"].as_array().unwrap();
    let sum: f64 = shares
        .iter()
        .map(|share| share["gbit_per_s"].as_f64().unwrap())
        .sum();
    assert!(
        shares.len() == 2 && (sum / client.figure("gbit_per_s") - 1.0).abs() < 1e-9,
        "{client:?}"
    );
}

#[test]
fn a_passive_server_spins_no_core() {
    let null = Null::new();
    let server = null.spawn(&format!(
        "TIMEFORMAT='cpu %U %S'; time rdmabench write-bw -p {}",
        null.port
    ));
    let client = null.start(&format!(
        "write-bw --threads 2 -D 3 --rate_limit 1 -p {} 127.0.0.1",
        null.port
    ));
    let Pair { server, client } = Pair { server, client }.wait().ok();
    let seconds: f64 = server
        .stderr
        .rsplit("cpu")
        .next()
        .unwrap()
        .split_whitespace()
        .flat_map(str::parse::<f64>)
        .sum();
    assert!(0.0 < seconds && seconds < 0.3, "{server:?}");
    assert!(client.report["remote"]["workers"][1]["cpu"].is_null());
}

#[test]
fn workers_run_on_the_cores_that_were_named() {
    let (null, cores) = (Null::new(), own_cores());
    let named = [cores[cores.len() - 1], cores[0]];
    let flags = format!(
        "--threads 2 --pin_cores {},{} --rate_limit 1 --run_infinitely -D 0.1",
        named[0], named[1]
    );
    let mut job = null.spawn_reporting(&format!("exec rdmabench write-bw --loopback {flags}"));
    job.wait_for("65536");
    let tasks = std::fs::read_dir(format!("/proc/{}/task", job.pid())).unwrap();
    let statuses: Vec<_> = tasks
        .flat_map(|task| std::fs::read_to_string(task.unwrap().path().join("status")))
        .collect();
    for (worker, core) in named.iter().enumerate() {
        let (name, mask) = (
            format!("Name:\tworker {worker}\n"),
            format!("Cpus_allowed_list:\t{core}\n"),
        );
        assert!(
            statuses
                .iter()
                .any(|status| status.contains(&name) && status.contains(&mask)),
            "{statuses:?}"
        );
    }
    job.signal("INT");
    assert_eq!(column(&job.wait().report["local"]["workers"], "cpu"), named);
}

#[test]
fn the_cpuset_and_a_named_node_bound_the_workers() {
    let (null, cores) = (Null::new(), own_cores());
    let (first, last) = (cores[0], cores[cores.len() - 1]);
    let confined = format!("taskset -c {first}");
    let crowded = alone(&confined, "write-bw --threads 2").ok();
    crowded.says("warning: 2 threads are more than the 1 cores");
    assert_eq!(
        column(&crowded.report["local"]["workers"], "cpu"),
        [first; 2]
    );
    alone(&confined, &format!("write-bw --pin_cores {}", first + 1))
        .exits(2)
        .says("outside this process's cpuset");
    alone("", "write-bw --pin_cores 5000").exits(2).says("5000");
    null.run("rdmabench write-bw --numa_node 4000 -p 0")
        .exits(2)
        .says("NUMA node");

    let nodes = "devices/system/node";
    null.run(&format!(
        "mkdir -p {nodes}/node0 && echo 0-1 >{nodes}/online && echo {last} >{nodes}/node0/cpulist"
    ))
    .ok();
    let two_nodes = format!("SYSFS_PATH={}", null.file("").display());
    let local = &alone(&two_nodes, "write-bw --numa_node 0 --threads 2")
        .ok()
        .report["local"];
    assert_eq!(column(&local["workers"], "cpu"), [last; 2]);
    assert_eq!(local["features"]["memory_numa_node"], 0);
    alone(&two_nodes, "write-bw --numa_node 1")
        .exits(2)
        .says("has no core in this process's cpuset");
}

#[test]
fn sixteen_thousand_qps_connect_and_cqs_split_at_the_devices_limit() {
    let run = Null::new()
        .pair("write-bw", "write-bw -s 8 -q 16384 -t 256 -n 3")
        .ok();
    assert_eq!(
        [
            run.client.null_qps().len() as u64,
            run.client.null_total("sends")
        ],
        [16384, 3 * 16384]
    );
    assert_eq!(
        run.client.report["local"]["features"]["completion_queues"],
        2
    );
}

#[test]
fn what_the_device_lacks_is_reported_or_refused() {
    let features = &alone("", "write-bw").ok().report["local"]["features"];
    assert_eq!(
        ["thread_domain", "extended_posting", "extended_polling"].map(|key| &features[key]),
        [false; 3]
    );
    assert_eq!(features["posting"], "send");
    assert!(features["not_direct_because"].is_null());
    alone("", "write-bw --posting direct")
        .exits(2)
        .says("--posting direct cannot");
    alone("", "write-bw --posting wr")
        .exits(2)
        .says("--posting wr cannot");
    alone("", "write-bw --no_lock")
        .exits(2)
        .says("needs thread domains");
    alone("", "write-bw --odp")
        .exits(2)
        .says("no on-demand paging");
    alone(EXTENDED, "atomic-bw --odp")
        .exits(2)
        .says("no on-demand paging for RC atomic");
    alone(EXTENDED, "write-bw -I 1000")
        .exits(2)
        .says("at most 476 bytes");
    for flag in ["use_neuron", "use_hl", "use_mlu", "use_opencl"] {
        alone("", &format!("write-bw --{flag}=0"))
            .exits(2)
            .says(&format!("--{flag} is refused"));
    }
}

#[test]
fn every_verb_keeps_the_rules_of_thread_domains() {
    let tests = [
        "send-bw -s 8",
        "send-bw --send_with_imm -b -s 300",
        "write-bw -s 8 -c UC",
        "write-bw --write_with_imm",
    ];
    for test in tests.into_iter().chain([
        "read-bw -s 8 --mr_per_qp",
        "atomic-bw",
        "atomic-bw -A CMP_AND_SWAP",
    ]) {
        for posting in ["", "-l 1 -Q 1", "-l 5 -Q 3 -t 17 --cqe_poll 2"] {
            let run = alone(
                EXTENDED,
                &format!("{test} {posting} --threads 2 -q 3 -n 1001 --no_lock"),
            )
            .ok();
            assert_eq!(
                run.null_total("sends"),
                if test.contains(" -b") { 6006 } else { 3003 },
                "{run:?}"
            );
            assert_eq!(run.report["local"]["features"]["thread_domain"], true);
            run.says("lock_free=1");
        }
    }
}

#[test]
fn regions_get_relaxed_ordering_unless_memory_is_polled() {
    let regions = |arguments: &str| alone(EXTENDED, arguments).stderr;
    assert!(
        !regions("write-bw --odp").contains("relaxed=0")
            && regions("write-bw --odp").contains("on_demand=1")
    );
    for strict in ["write-bw --disable_pcie_relaxed", "write-lat --timeout 0.2"] {
        let seen = regions(strict);
        assert!(
            seen.contains("relaxed=0") && !seen.contains("relaxed=1"),
            "{strict}: {seen}"
        );
    }
}

#[test]
fn two_ports_are_two_rails_and_one_port_is_refused() {
    let null = Null::new();
    let start = |lid, rest| {
        null.spawn_reporting(&format!(
            "{EXTENDED} NULL_VERBS_LID={lid} rdmabench write-bw -p {} {rest}",
            null.port
        ))
    };
    let client = Pair {
        server: start(2, ""),
        client: start(1, "-O -q 2 -n 100 127.0.0.1"),
    }
    .wait()
    .ok()
    .client;
    assert_eq!(column(&client.report["remote"]["rails"], "port"), [1, 2]);
    assert_eq!(
        column(&client.first_result()["rails"], "messages"),
        [200, 200]
    );
    assert_eq!(
        Vec::from_iter(client.null_qps().iter().map(|qp| qp["dlid"])),
        [2, 2, 102, 102]
    );
    alone("", "write-bw -O").exits(3).says("port 2");
}
