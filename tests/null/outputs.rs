//! Outputs that are full, unread or unusual, and what the metrics say.

use crate::common::null::{Null, free_port};

const SHORT: &str = "rdmabench write-bw --loopback -n 100";
/// Descriptor 3 becomes a pipe that is full, and whose reader never reads.
const FULL_PIPE: &str =
    "mkfifo pipe; exec 3<>pipe; dd if=/dev/zero of=pipe bs=4096 oflag=nonblock 2>/dev/null;";

fn text(null: &Null, name: &str) -> String {
    std::fs::read_to_string(null.file(name)).unwrap()
}

#[test]
fn a_write_that_fails_is_exit_1_for_every_command() {
    let null = Null::new();
    null.run(&format!("{SHORT} --json run.json")).ok();
    for command in [
        &format!("{SHORT} --json -"),
        "rdmabench report run.json --format csv",
        "rdmabench compare run.json run.json",
        "rdmabench devices",
        "rdmabench schema",
        "rdmabench --help",
    ] {
        let run = null.run(&format!("{command} >/dev/full")).exits(1);
        let cause = "cannot write stdout: No space left on device";
        assert_eq!(run.stderr.matches(cause).count(), 1, "{run:?}");
    }
    let before = text(&null, "run.json");
    null.run(&format!("ulimit -f 1; {SHORT} --json run.json >/dev/null"))
        .exits(1)
        .says("File too large");
    assert_eq!(text(&null, "run.json"), before);
}

#[test]
fn descriptors_and_fifos_are_written_through() {
    let null = Null::new();
    for line in [
        format!("{SHORT} --json /dev/stdout >>log"),
        format!("{SHORT} --json /dev/fd/5 5>>log"),
        format!("mkfifo fifo; cat fifo >>log & {SHORT} --json fifo && wait"),
    ] {
        null.run(&format!("echo earlier >log; {line}")).ok();
        let log = text(&null, "log");
        let report = log.strip_prefix("earlier\n").expect(&line);
        let report: serde_json::Value = serde_json::from_str(report).expect(&line);
        assert_eq!(report["status"], "ok");
    }
    null.run(&format!("{SHORT} --json a --junit ./a"))
        .exits(2)
        .says("two outputs go to");
}

#[test]
fn an_output_that_nobody_reads_holds_up_neither_the_run_nor_its_end() {
    let jobs = [
        ">&3 2>&3",
        "--json-lines - >&3",
        "--json-lines unopened",
        "--junit unopened",
    ]
    .map(|output| {
        let null = Null::new();
        let job = null.spawn_reporting(&format!(
            "{FULL_PIPE} mkfifo unopened; \
             rdmabench write-bw --loopback -D 0.2 --interval 0.02 --timeout 2 {output}"
        ));
        (null, job)
    });
    for (_null, job) in jobs {
        let run = job.wait_within(60).exits(1);
        assert_eq!(run.report["status"], "ok", "{run:?}");
    }
}

#[test]
fn serve_takes_clients_and_a_signal_while_its_log_is_not_read() {
    let null = Null::new();
    let port = null.port;
    let serve = null.spawn(&format!(
        "{FULL_PIPE} exec rdmabench serve --bind 127.0.0.1 -p {port} --timeout 100 >&3 2>&3"
    ));
    for _ in 0..2 {
        null.run(&format!("rdmabench write-bw -n 10 -p {port} 127.0.0.1"))
            .ok();
    }
    serve.signal("TERM");
    serve.wait_within(30).exits(143);
}

#[test]
fn a_run_without_end_ends_with_its_reader() {
    let null = Null::new();
    for test in ["write-bw", "write-bw --json-lines -", "read-lat"] {
        let line = format!(
            "rdmabench {test} --loopback --run_infinitely --interval 0.05 > >(head -1 >/dev/null)"
        );
        let run = null.spawn_reporting(&line).wait_within(60).exits(143);
        run.says("the reader of stdout has gone");
        assert_eq!(run.report["status"], "interrupted");
    }
}

#[test]
fn a_run_that_never_connects_is_labelled_by_what_was_asked() {
    let null = Null::new();
    let asked = [r#"{device="null0","#, r#",peer="127.0.0.1","#];
    let flags = "write-bw -n 10 -d null0 --prometheus metrics";
    let success = || {
        let metrics = text(&null, "metrics");
        let mut lines = metrics.lines();
        let line = lines.find(|line| line.starts_with("rdmabench_success"));
        line.unwrap().to_owned()
    };
    null.pair("write-bw --bind 127.0.0.1", flags).ok();
    let passed = success();
    let port = free_port();
    null.run(&format!(
        "rdmabench {flags} --timeout 0.2 -p {port} 127.0.0.1"
    ))
    .exits(1);
    let failed = success();
    for label in asked {
        assert!(passed.contains(label) && failed.contains(label), "{failed}");
    }
    assert!(failed.contains(r#"local_device="null0""#), "{failed}");
    assert!(failed.contains(r#"remote_host="127.0.0.1""#), "{failed}");
    assert!(passed.ends_with(" 1") && failed.ends_with(" 0"));
}

#[test]
fn metrics_count_what_arrived_and_keep_advice_apart() {
    let null = Null::new();
    let mut report = null.spawn_reporting(SHORT).wait().ok().report;
    report["results"][0]["delivered_messages"] = 0.into();
    report["results"][0]["delivered_gbit_per_s"] = 0.into();
    report["findings"] = serde_json::json!([{"code": "governor", "level": "advice"}]);
    std::fs::write(null.file("run.json"), report.to_string()).unwrap();
    let metrics = null.run("rdmabench report run.json --format prom").stdout;
    let value = |name: &str| {
        let line = metrics.lines().find(|line| line.starts_with(name))?;
        line.rsplit(' ').next()
    };
    assert_eq!(value("rdmabench_bandwidth_bytes_per_second"), Some("0"));
    assert_eq!(value("rdmabench_messages_per_second"), Some("0"));
    assert_eq!(value("rdmabench_advice"), Some("1"));
    assert_eq!(value("rdmabench_findings"), None);
}

#[test]
fn cluster_metrics_have_labels_a_start_time_and_the_units_of_a_run() {
    let null = Null::new();
    let rank = |rank: u32| {
        null.spawn(&format!(
            "rdmabench cluster --ranks 2 --rank {rank} --coordinator 127.0.0.1:{} \
             write-bw -n 10 --label rack=r7 --prometheus metrics",
            null.port
        ))
    };
    for job in [rank(0), rank(1)] {
        job.wait().ok();
    }
    let metrics = text(&null, "metrics");
    let value = |name: &str| -> f64 {
        let name = format!("rdmabench_cluster_{name}");
        let line = metrics
            .lines()
            .find(|line| line.starts_with(&name))
            .unwrap();
        assert!(line.contains(r#"label_rack="r7""#), "{line}");
        line.rsplit(' ').next().unwrap().parse().unwrap()
    };
    assert!(value("start_time_seconds") > 1.7e9);
    for subject in ["median", "host"] {
        let bytes = value(&format!("{subject}_bytes_per_second"));
        assert_eq!(bytes * 8.0, value(&format!("{subject}_bits_per_second")));
    }
}
