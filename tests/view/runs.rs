//! Real runs on the null device: their verdicts, and their reports read back.

use crate::common::null::Null;
use crate::sample;

#[test]
fn a_met_threshold_exits_0_and_every_output_agrees() {
    let null = Null::new();
    let flags = "-s 4096 -n 20000 --min-gbits 0.001 --min-mpps 0.0001 --label rack=r7 --junit j.xml --prometheus m.prom";
    let report = null
        .pair("write-bw", &format!("write-bw {flags}"))
        .ok()
        .client
        .report;
    assert_eq!(
        [
            &report["verdicts"][0]["passed"],
            &report["verdicts"][1]["passed"]
        ],
        [true, true]
    );
    assert!(
        null.text("j.xml")
            .contains(r#"tests="2" failures="0" errors="0""#)
    );
    let gbit_per_s = report["results"][0]["gbit_per_s"].as_f64().unwrap();
    let exported = sample(
        &null.text("m.prom"),
        &[
            "bandwidth_bytes_per_second",
            "label_rack=\"r7\"",
            "size_bytes=\"4096\"",
        ],
    );
    assert!((exported * 8e-9 / gbit_per_s - 1.0).abs() < 1e-9);

    null.put("run.json", report.to_string());
    null.render_all("run.json");
    assert_eq!(
        null.rows("run.json")[0]["gbit_per_s"],
        gbit_per_s.to_string()
    );
    null.run("rdmabench compare run.json run.json")
        .ok()
        .says("set-ups are the same");
}

#[test]
fn a_missed_threshold_exits_4_with_the_run_still_ok() {
    for (test, flag) in [
        ("write-bw", "--min-gbits 1e11"),
        ("send-bw", "--min-mpps 1e9"),
        ("read-lat", "--max-p99-us 0.000001"),
    ] {
        let null = Null::new();
        let run = null.pair(
            test,
            &format!("{test} -n 2000 {flag} --junit j.xml --prometheus m.prom"),
        );
        run.server.ok();
        let client = run.client.exits(4);
        client.says(client.report["verdicts"][0]["message"].as_str().unwrap());
        assert_eq!(client.report["status"], "ok");
        assert!(
            null.text("j.xml")
                .contains(r#"tests="1" failures="1" errors="0""#),
            "{flag}"
        );
        let metrics = null.text("m.prom");
        assert_eq!(
            [
                sample(&metrics, &["check_passed"]),
                sample(&metrics, &["rdmabench_success"])
            ],
            [0.0, 1.0]
        );
    }
}

#[test]
fn a_device_without_a_true_line_rate_cannot_meet_a_share_of_it() {
    let run = Null::new().pair("write-bw", "write-bw -s 1048576 -n 20000 --min-line-rate 1");
    run.client
        .exits(4)
        .says("--min-line-rate 1 could not be checked");
}

#[test]
fn without_thresholds_each_size_is_a_case() {
    let null = Null::new();
    null.pair("write-bw", "write-bw -a -n 200 --junit j.xml")
        .ok();
    assert!(
        null.text("j.xml")
            .contains(r#"tests="23" failures="0" errors="0""#)
    );
}

#[test]
fn a_run_that_never_starts_is_an_error_everywhere() {
    let null = Null::new();
    let run = null
        .start(&format!(
            "write-bw -d absent0 -p {} --junit j.xml --prometheus m.prom 127.0.0.1",
            null.port
        ))
        .wait()
        .exits(3);
    assert!(
        null.text("j.xml")
            .contains(r#"tests="1" failures="0" errors="1""#)
            && null.text("j.xml").contains("absent0")
    );
    assert_eq!(sample(&null.text("m.prom"), &["rdmabench_success"]), 0.0);
    null.put("run.json", run.report.to_string());
    null.run("rdmabench report run.json").ok().says("absent0");
    null.run("rdmabench compare run.json run.json")
        .exits(4)
        .says("incomplete_run");
}
