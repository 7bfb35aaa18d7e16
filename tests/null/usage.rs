//! The command line: its forms, and its refusals.

use crate::common::null::Null;

#[test]
fn flags_take_getopts_forms_in_any_order() {
    let null = Null::new();
    let server = null.start(&format!("write-bw -p{} -s 16 -n 7 -q2", null.port));
    let client = null.start(&format!(
        "write-bw -FNq2 --siz=4k 127.0.0.1 --report_gbit --it 0x10 --port {} --label a=b=c",
        null.port
    ));
    let client = client.wait().ok();
    let server = server.wait().ok();
    assert_eq!(
        (client.figure("size_bytes"), server.figure("messages")),
        (4096.0, 32.0)
    );
    assert_eq!(client.report["labels"]["a"], "b=c");
    server.says("the client's `-s 4k` wins over this server's `-s 16`");
    assert!(!server.stderr.contains("-q 2"));
}

#[test]
fn use_old_post_send_goes_with_no_other_method() {
    for method in ["direct", "wr"] {
        let line = format!("rdmabench write-bw --loopback --posting {method} --use_old_post_send");
        Null::new()
            .run(&line)
            .exits(2)
            .says("ask for different methods");
    }
    Null::new()
        .run("rdmabench write-bw --loopback --posting send --use_old_post_send")
        .ok();
    Null::new()
        .run("rdmabench write-bw --loopback --posting fast")
        .exits(2)
        .says("--posting");
}

#[test]
fn json_on_stdout_is_alone_there() {
    let run = Null::new()
        .run("rdmabench send-lat --loopback -H --json -")
        .ok();
    let report: serde_json::Value = serde_json::from_str(&run.stdout).unwrap();
    assert_eq!(
        (&report["schema"], &report["status"]),
        (&"rdmabench/1".into(), &"ok".into())
    );
    let one = Null::new()
        .run("rdmabench write-bw --loopback --output message_rate")
        .ok();
    assert!(one.stdout.trim().parse::<f64>().unwrap() > 0.0);
}

#[test]
fn bad_usage_exits_2_and_names_the_flag_or_the_limit() {
    for (arguments, words) in [
        ("send-bw -x 256", "0 to 255"),
        ("send-bw --tclass=300", "0 to 255"),
        ("send-bw -s 4x", "such as 4096"),
        ("send-bw -T 8 --dscp 1", "disagree"),
        ("send-bw -l 64 -t 8", "raise -t"),
        ("send-bw -D 2 -f 1", "lower -f"),
        ("send-bw -c XRC", "has no XRC"),
        ("send-bw -c DC", "has no DC"),
        ("send-bw -c RawEth", "RawEth is not supported"),
        ("send-bw --source_mac=1", "raw Ethernet"),
        ("send-bw -o 4", "-o has no meaning"),
        ("send-bw -e", "no completion events"),
        ("send-bw --pkey_index 1", "1 P_Keys"),
        ("send-lat -b", "-b has no meaning"),
        ("read-bw -c UC", "UC cannot carry read"),
        ("atomic-bw -s 16", "always 8 bytes"),
        ("write-bw -s 2G", "1073741824"),
        ("write-bw -t 40000", "32768"),
        ("write-bw -W counters/none", "no port has the counter"),
        ("write-bw --payload_file_path absent", "cannot read"),
    ] {
        Null::new()
            .run(&format!("rdmabench {arguments} --loopback"))
            .exits(2)
            .says(words);
    }
}

#[test]
fn an_unwritable_report_is_found_before_the_run_and_a_failure_is_written() {
    let null = Null::new();
    let early = null
        .run("rdmabench write-bw --loopback --json absent/run.json")
        .exits(2);
    assert!(early.says("absent/run.json").null_qps().is_empty());
    for (arguments, code, kind) in [
        ("-d mlx5_0", 3, "path"),
        ("-o 1", 2, "usage"),
        ("--timeout 0.3", 1, "peer"),
    ] {
        let report = null
            .start(&format!("write-bw {arguments} -p {} 127.0.0.1", null.port))
            .wait()
            .exits(code)
            .report;
        assert_eq!(
            (&report["status"], &report["error"]["kind"]),
            (&"failed".into(), &kind.into())
        );
    }
}

#[test]
fn without_rdma_the_binary_points_to_the_lab() {
    let run = Null::new()
        .run("LD_PRELOAD= SYSFS_PATH=$PWD rdmabench devices")
        .exits(3);
    run.says("no RDMA device").says("bench-scripts/quickstart");
}

/// The long flags that begin an entry of a command's help.
fn flags_in_help(command: &str) -> Vec<String> {
    let help = Null::new().run(&format!("rdmabench {command} --help")).ok();
    let mut flags = Vec::new();
    for line in help.stdout.lines() {
        let indent = line.len() - line.trim_start().len();
        if indent <= 6 && line.trim_start().starts_with('-') {
            let long = line.split_whitespace().find(|word| word.starts_with("--"));
            flags.extend(long.map(String::from));
        }
    }
    flags
}

#[test]
fn a_tests_help_shows_only_its_own_flags() {
    for (command, shown, hidden) in [
        (
            "write-bw",
            "--write_with_imm --rx-depth --qp --report-histogram --min-line-rate --burst_size",
            "--send_with_imm --outs --atomic_type --latency_gap --report-unsorted --noPeak",
        ),
        (
            "read-lat",
            "--outs --latency_gap --report-unsorted --output --qp-timeout --vector",
            "--inline_size --rx-depth --qp --bidirectional --burst_size --limit_bw --CPU-freq",
        ),
        (
            "tune atomic-bw",
            "--atomic_type --budget",
            "--payload_file_path",
        ),
    ] {
        let listed = flags_in_help(command);
        for flag in shown.split(' ') {
            assert!(listed.contains(&flag.into()), "{command} lacks {flag}");
        }
        for flag in hidden.split(' ') {
            assert!(!listed.contains(&flag.into()), "{command} shows {flag}");
        }
    }
}

#[test]
fn flags_that_the_manual_hides_are_still_accepted_or_explained() {
    let null = Null::new();
    null.run("rdmabench manuals share").ok();
    let page = std::fs::read_to_string(null.file("share/man/man1/rdmabench-read-lat.1")).unwrap();
    assert!(page.contains("latency_gap"));
    assert!(!page.contains("noPeak") && !page.contains("bidirectional"));
    null.run("rdmabench read-lat --loopback -N -F -q 1").ok();
    null.run("rdmabench read-lat --loopback -q 2")
        .exits(2)
        .says("-q has no meaning");
}
