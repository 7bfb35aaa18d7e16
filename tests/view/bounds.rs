//! No file can make `report` print nonsense, take much memory, or wait.

use serde_json::json;

use crate::common::null::Null;
use crate::stream;

const HEAD: &str = r#"{"schema": "rdmabench/1", "status": "ok", "test": "write-bw","#;

#[test]
fn an_absurd_figure_is_refused_by_file_and_key() {
    let folder = Null::new();
    let mut cases = vec![
        (
            r#""results": [{"messages": 18446744073709551615}]"#.into(),
            "results[0].messages",
        ),
        (
            r#""results": [{"messages": 1e30}]"#.into(),
            "results[0].messages",
        ),
        (
            r#""results": [{"messages": -1}]"#.into(),
            "results[0].messages",
        ),
        (
            r#""results": [{}, {"size_bytes": 4294967296}]"#.into(),
            "results[1].size_bytes",
        ),
        (
            r#""results": [{"seconds": 1e-20}]"#.into(),
            "results[0].seconds",
        ),
        (
            r#""results": [{"latency_us": {"p99": -3}}]"#.into(),
            "results[0].latency_us.p99",
        ),
        (
            r#""runs": [{"status": "ok"}, {"results": [{"mpps": -1}]}]"#.into(),
            "runs[1].results[0].mpps",
        ),
        (
            r#""flows": [{"gbit_per_s": 1e308}]"#.into(),
            "flows[0].gbit_per_s",
        ),
    ];
    for figure in [
        "1e308", "1e999", "1e-320", "-1", "NaN", "Infinity", "\"9\"", "[9]",
    ] {
        let body = format!(r#""results": [{{"gbit_per_s": {figure}}}]"#);
        cases.push((body, "results[0].gbit_per_s"));
    }
    for (body, key) in cases {
        folder.put("a.json", format!("{HEAD}{body}}}"));
        let run = folder.run("rdmabench report a.json").exits(2);
        run.says("a.json is").says(&format!("in {key}, "));
    }
    let results = json!({"MsgSize": 2, "n_iterations": 9, "t_avg": 1, "t_max": 1e308});
    let perftest = json!({"test_info": {"test": "Send_Latency_Test"}, "results": results});
    folder.put("a.json", perftest.to_string());
    folder
        .run("rdmabench report a.json")
        .exits(2)
        .says("results.t_max");
}

#[test]
fn the_negative_interval_of_the_released_version_still_opens() {
    let mut report = stream(&[(64, 1.0)]);
    report["results"][0]["intervals"][0]["seconds"] = json!(-0.5);
    Null::holding(&[("a.json", &report)]).render_all("a.json");
}

#[test]
fn a_list_of_more_numbers_than_any_run_has_is_refused() {
    let mut report = stream(&[(64, 1.0)]);
    report["results"][0]["qp_messages"] = json!(vec![1_000_000; (1 << 20) + 1]);
    let folder = Null::holding(&[("a.json", &report)]);
    let run = folder.run("rdmabench report a.json").exits(2);
    run.says("qp_messages").says("more than 1048576 numbers");
}

/// bench-scripts/report-speed does the same at 100 MB.
#[test]
fn ten_megabytes_of_anything_are_read_or_refused_in_a_small_multiple_of_that() {
    const BYTES: usize = 10_000_000;
    let list = |item: &str| {
        format!(
            "[{}{item}]",
            format!("{item},").repeat(BYTES / (item.len() + 1))
        )
    };
    let zeros = list("0");
    let empty_objects = list("{}");
    let nested = "[".repeat(BYTES / 2) + &"]".repeat(BYTES / 2);
    let entries: Vec<_> = (0..BYTES / 12)
        .map(|key| format!(r#""{key}":"a""#))
        .collect();
    let many_keys = format!("{{{}}}", entries.join(","));
    let intervals = list(r#"{"start_seconds":1,"seconds":1,"messages":9}"#);
    let folder = Null::new();
    for (body, filling, code) in [
        (r#""results": [], "later": @"#, &zeros, 0),
        (r#""results": [{"later": @}]"#, &zeros, 0),
        (r#""results": [], "local": {"later": @}"#, &nested, 0),
        (r#""results": [], "settings": @"#, &many_keys, 0),
        (
            r#""results": [], "findings": [{"evidence": {"a": @}}]"#,
            &zeros,
            0,
        ),
        (r#""results": [{"intervals": @}]"#, &intervals, 0),
        (r#""results": [], "labels": @"#, &many_keys, 2),
        (r#""results": @"#, &empty_objects, 2),
        (r#""flows": @"#, &empty_objects, 2),
        (r#""runs": @"#, &empty_objects, 2),
        (r#""runs": [{"status": "ok", "later": @}]"#, &zeros, 0),
    ] {
        folder.put("a.json", format!("{HEAD}{}}}", body.replace('@', filling)));
        let run = folder.run("prlimit --data=100000000 rdmabench report a.json -o a.html");
        assert_eq!(run.code, code, "{body}: {}", run.stderr);
    }
}

#[test]
fn a_pipe_or_device_in_a_folder_is_left_out() {
    Null::holding(&[("d/a.json", &stream(&[(64, 1.0)]))])
        .run("mkfifo d/pipe.json; ln -s /dev/zero d/zero.json; rdmabench report d")
        .ok()
        .says("left out d/pipe.json")
        .says("left out d/zero.json");
}

#[test]
fn a_failed_write_is_exit_1() {
    let folder = Null::holding(&[("a.json", &stream(&[(64, 1.0)]))]);
    for command in ["report a.json --format csv", "compare a.json a.json"] {
        let run = folder.run(&format!("rdmabench {command} >/dev/full"));
        run.exits(1).says("No space left");
    }
}
