//! What stock perftest runs, its names run here: each of its flags, on each program, with plain,
//! zero, suffixed and oversized values. It runs on the mlx5 model, which has UD, SRQs and events.

use std::sync::Mutex;

use crate::common::job::{Finished, poll};
use crate::common::model::Model;
use crate::common::null::{Null, wait_for_listener};
use crate::common::perftest::stock;

const PROGRAMS: &str = "send_bw send_lat write_bw write_lat read_bw read_lat atomic_bw atomic_lat";
const SAMPLED_LINES: usize = 40;

/// Each flag, with a plain and an oversized value. `-p` is absent, since the test needs its own port.
const NUMBERS: &str = "-s:64:3000000000 -n:6:99999999999999999999 -t:4:99999 -r:8:99999 -q:2:99999 -l:2:4294967298 \
    -Q:2:1024 -I:32:1024 -o:2:300 -m:1024:8192 -i:1:257 -x:0:256 -S:1:256 -T:32:256 -u:18:99 -f:1:99999 \
    -D:1:4294967297 -w:0.000001:1e-50 -y:0.00000001:1e-50 -X:1:9999 --recv_post_list:2:4294967298 \
    --retry_count:3:99 --tclass:32:288 --dlid:1:65537 --pkey_index:1:999 --latency_gap:5:4294967301 \
    --burst_size:2:99999999 --rate_limit:10:1e13 --mmap-offset:4096:99999999999 --wait_destroy:1:4294967296 \
    --cqe_poll:8:65544 --flow_label:7:9999999 --numa_node:0:99";

/// Switches, words, and flags that depend on each other.
const OTHERS: &str = "-a,-b,-e,-F,-N,-C,-H,-U,-O,-c RC,-c UC,-c UD,-A CMP_AND_SWAP,--cpu_util,--ipv6,--mr_per_qp,--odp,\
    --out_json,--out_json_file=o.json,--output=bandwidth,--output=latency,--perform_warm_up,--report-both,\
    --report_gbits,--report-per-port,--reversed,--use-srq,--use_old_post_send,--use_hugepages,--no_lock,\
    --disable_pcie_relaxed,--write_with_imm,--send_with_imm,--force-link=IB,--force-link=Ethernet,\
    --rate_units=M,--rate_limit_type=SW,--rate_limit_type=HW,--source_ip 127.0.0.1,--dest_ip 127.0.0.1,\
    --dont_xchg_versions,--tcp,-M 255:1:0:0:0:2:201:133:0:0:0:0:0:0:0:0,-W counters/port_xmit_data,\
    -s 1.5K,-s 8x,-b --reversed,-c UC -u 18,-c UD --retry_count 3,-c UD -s 8192,-c UD -m 512 -s 1024,\
    -c UD -I 1024,-e -X 0,-t 2 -Q 4,--rate_limit_type=SW --rate_limit=10G --burst_size=0,\
    --rate_limit_type=SW --rate_limit=1000 --rate_units=p";

fn all_lines() -> Vec<String> {
    let mut flags: Vec<String> = OTHERS.split(',').map(String::from).collect();
    for entry in NUMBERS.split(' ') {
        let [flag, plain, oversized] = entry.split(':').collect::<Vec<_>>()[..] else {
            panic!("{entry}")
        };
        for value in [plain, "0", &format!("{plain}K"), oversized] {
            flags.push(format!("{flag} {value}"));
        }
    }
    let mut lines = Vec::new();
    for program in PROGRAMS.split(' ') {
        for flag in &flags {
            // perftest takes a repeated flag badly.
            let count = if flag.starts_with("-n ") { "" } else { "-n 6" };
            lines.push(format!("ib_{program} {count} {flag}"));
        }
    }
    lines
}

fn stock_runs(model: &Model, line: &str) -> bool {
    let line = format!(
        "exec timeout 20 stdbuf -oL {} -p {}",
        stock(line),
        model.port
    );
    let mut server = model.spawn(&line);
    // Most refusals come before the server listens, and cost nothing.
    let is_waiting = poll(60, || {
        match server.stdout().contains("Waiting for client") {
            true => Some(true),
            false => (!server.is_running()).then_some(false),
        }
    });
    if is_waiting != Some(true) {
        return false;
    }
    wait_for_listener(model.port);
    let client = model.spawn(&format!("{line} 127.0.0.1")).wait();
    // Dropping the job ends a server whose client has gone.
    client.code == 0 && server.wait().code == 0
}

/// Stock perftest is slow to start, so it is asked only about the lines that we do not run.
fn difference(line: &str) -> Option<String> {
    let model = Model::new();
    let (program, flags) = line.split_once(' ').unwrap();
    let ours = format!("exec -a {program} rdmabench {flags} --loopback --timeout 60");
    let ours = model.spawn(&ours).wait();
    (ours.code != 0 && stock_runs(&model, line)).then(|| format!("{line}: {}", ours.stderr.trim()))
}

fn assert_no_difference(lines: Vec<String>) {
    let count = lines.len();
    let waiting = Mutex::new(lines);
    let next_line = || waiting.lock().unwrap().pop();
    let differences = Mutex::new(Vec::new());
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                while let Some(line) = next_line() {
                    let found = difference(&line);
                    differences.lock().unwrap().extend(found);
                }
            });
        }
    });
    let differences = differences.into_inner().unwrap();
    println!("{count} lines, {} run by stock alone", differences.len());
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[test]
fn a_sample_of_the_lines_that_stock_perftest_runs_run_here() {
    assert!(stock_runs(&Model::new(), "ib_write_bw -n 6"));
    assert!(!stock_runs(&Model::new(), "ib_write_bw -n 0"));
    let mut lines = all_lines();
    fastrand::Rng::with_seed(1).shuffle(&mut lines);
    lines.truncate(SAMPLED_LINES);
    assert_no_difference(lines);
}

#[test]
#[ignore = "it takes minutes; bench-scripts/perftest-differential runs it"]
fn every_line_that_stock_perftest_runs_runs_here() {
    let wanted = std::env::var("DIFFERENTIAL_ONLY").unwrap_or_default();
    let mut lines = all_lines();
    lines.retain(|line| line.contains(&wanted));
    assert_no_difference(lines);
}

fn run_as(program: &str, flags: &str) -> Finished {
    let line = format!("exec -a {program} rdmabench {flags} -n 10 --loopback");
    Null::new().spawn_reporting(&line).wait()
}

#[test]
fn each_change_to_a_line_is_a_warning_and_our_own_names_refuse_it() {
    for (test, flags, warning) in [
        ("write_bw", "-w 100M", "-w 100M is read as 100"),
        ("write_bw", "-f 2", "-f 2 has no effect without --duration"),
        (
            "write_bw",
            "--rate_limit_type=SW",
            "no effect without --rate_limit",
        ),
        ("write_bw", "--source_ip 192.0.2.1", "use --bind_source_ip"),
        ("write_bw", "-r 512", "no effect in a test without receives"),
        ("write_bw", "-m 1500", "-m 1500 has no effect"),
        ("write_bw", "-u 99", "-u 99 was lowered to 31"),
        ("write_bw", "--tclass 288", "--tclass 288 is read as 32"),
        ("read_bw", "-o 0", "leaves the default"),
        ("read_bw", "-o 64", "-o 64 was lowered to 16"),
        ("read_lat", "-y 5", "-y 5 has no effect in a latency test"),
    ] {
        // The verdict of -w is not what is tested, and ten messages may be slow on a busy machine.
        let run = run_as(&format!("ib_{test}"), flags);
        assert_eq!(run.report["status"], "ok", "{run:?}");
        assert!(run.stderr.contains(warning), "{run:?}");
        assert!(run.report["notes"].to_string().contains(warning));
        let native = format!("rdmabench {} {flags} --loopback", test.replace('_', "-"));
        Null::new().run(&native).exits(2);
    }
}

#[test]
fn more_inline_data_than_the_device_grants_is_lowered() {
    let line = "NULL_VERBS_EXTENDED=1 exec -a ib_write_bw rdmabench -I 1024 -s 8 -n 10 --loopback";
    Null::new().run(line).ok().says("-I 1024 was lowered to");
}

#[test]
fn a_feature_that_we_lack_and_a_flag_of_our_own_are_still_refused() {
    for (flags, cause) in [
        ("--rate_limit 10 --rate_limit_type HW", "HW pacing"),
        ("-f 2 --max-p99-us 5", "--max-p99-us has no meaning"),
    ] {
        let line = format!("exec -a ib_write_bw rdmabench {flags} --loopback");
        Null::new().run(&line).exits(1).says(cause);
    }
}

#[test]
fn a_name_that_starts_with_one_of_the_eight_is_that_program() {
    let run = run_as("/opt/bin/ib_write_bw_nongdr", "").ok();
    assert_eq!(run.perftest_counts(), [[65536, 10]]);
}
