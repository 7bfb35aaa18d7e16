use serde_json::{Value, json};

use crate::common::job::Finished;
use crate::common::null::Null;
use crate::{failed, minimal, ping_pong, stream};

fn compare(old: &Value, new: &Value, flags: &str) -> Finished {
    Null::holding(&[("old.json", old), ("new.json", new)])
        .start(&format!("compare old.json new.json {flags}"))
        .wait()
}

fn at(gbit_per_s: f64) -> Value {
    stream(&[(65536, gbit_per_s)])
}

fn repeated(gbit_per_s: f64, stdev: f64) -> Value {
    let mut report = at(gbit_per_s);
    report["results"][0]["spread"] =
        json!({"repeats": 5, "gbit_per_s": {"mean": gbit_per_s, "stdev": stdev}});
    report
}

#[test]
fn only_a_loss_beyond_the_tolerance_fails() {
    compare(&at(100.0), &at(95.0), "")
        .ok()
        .says("-5.0%")
        .says("PASS");
    compare(&at(100.0), &at(150.0), "").ok().says("better");
    compare(&at(100.0), &at(94.0), "--tolerance 10%").ok();
    compare(&at(100.0), &at(0.0), "").exits(4).says("-100.0%");
    compare(&minimal(&[(64, 2.0)]), &minimal(&[(64, 1.0)]), "")
        .exits(4)
        .says("REGRESSION");
    let report = compare(&at(100.0), &at(94.0), "").exits(4).report;
    assert_eq!(
        [
            &report["status"],
            &report["passed"],
            &report["findings"][0]["code"]
        ],
        [&json!("ok"), &json!(false), &json!("regression")]
    );
    assert_eq!(report["changes"][0]["change_percent"], -6.0);
    Null::new()
        .run("rdmabench compare a b --tolerance -1")
        .exits(2)
        .says("zero or more");
}

#[test]
fn a_report_from_before_the_posting_key_compares_with_a_newer_one() {
    let mut newer = at(100.0);
    newer["local"]["features"]["posting"] = json!("direct");
    let run = compare(&at(100.0), &newer, "").ok();
    run.says("PASS").says("local.features.posting");
}

#[test]
fn latency_regresses_upward_and_its_tail_counts() {
    compare(&ping_pong(2.0, 4.0), &ping_pong(1.0, 2.0), "").ok();
    compare(&ping_pong(2.0, 4.0), &ping_pong(2.2, 4.0), "").exits(4);
    compare(&ping_pong(2.0, 4.0), &ping_pong(2.0, 5.0), "").exits(4);
    compare(
        &ping_pong(2.0, 4.0),
        &ping_pong(2.0, 5.0),
        "--tail-tolerance 30",
    )
    .ok();
}

#[test]
fn a_wide_spread_excuses_what_a_narrow_one_does_not() {
    let report = compare(&repeated(100.0, 10.0), &repeated(90.0, 10.0), "")
        .ok()
        .report;
    assert_eq!(report["changes"][0]["verdict"], "within_spread");
    // t(8) = 2.31, times 10, times the root of 2/5.
    assert!((report["changes"][0]["noise_percent"].as_f64().unwrap() - 14.6).abs() < 0.05);
    compare(&repeated(100.0, 1.0), &repeated(90.0, 1.0), "").exits(4);
    compare(&repeated(100.0, 10.0), &at(90.0), "").ok();
}

#[test]
fn messages_that_never_arrive_are_a_regression() {
    let losing = |lost: u64| {
        let mut report = at(100.0);
        let sent = report["results"][0]["messages"].as_u64().unwrap();
        (
            report["results"][0]["delivered_messages"],
            report["results"][0]["lost_messages"],
        ) = ((sent - lost).into(), lost.into());
        report
    };
    compare(&losing(0), &losing(50_000), "")
        .exits(4)
        .says("delivered Gb/s");
}

#[test]
fn a_failed_or_partial_run_never_passes() {
    let mut partial = stream(&[(64, 1.0), (65536, 100.0)]);
    partial["results"][1]["partial"] = true.into();
    let mut blank = stream(&[(64, 1.0)]);
    blank["results"]
        .as_array_mut()
        .unwrap()
        .push(json!({"size_bytes": 65536, "gbit_per_s": null}));
    let whole = stream(&[(64, 1.0), (65536, 100.0)]);
    for (broken, cause) in [
        (failed(whole.clone()), "b closed"),
        (partial, "cut short"),
        (blank, "no figure"),
        (stream(&[]), "no result"),
    ] {
        compare(&whole, &broken, "")
            .exits(4)
            .says(cause)
            .says("FAIL");
        compare(&broken, &whole, "").exits(4).says(cause);
    }
}

#[test]
fn set_up_differences_and_missing_results_are_listed() {
    let (old, mut new) = (
        stream(&[(64, 1.0), (128, 2.0)]),
        stream(&[(128, 2.0), (256, 4.0)]),
    );
    new["settings"]["tx_depth"] = 16.into();
    new["remote"]["rails"] = json!([{"adapter": {"firmware": "28.41"}}]);
    let run = compare(&old, &new, "").ok();
    run.says("remote.rails.adapter.firmware")
        .says("missing from new: write-bw of old at 64")
        .says("missing from old: write-bw of new at 256");
    assert_eq!(
        run.report["differences"][1],
        json!({"key": "settings.tx_depth", "old": "128", "new": "16", "runs": ["new"]})
    );
    compare(&old, &new, "--fail-on-missing").exits(4);
}

#[test]
fn another_workload_is_compared_only_on_request() {
    let mut new = at(100.0);
    new["settings"]["qps"] = 8.into();
    compare(&at(100.0), &new, "")
        .exits(4)
        .says("qps 1 against 8")
        .says("nothing_compared");
    compare(&at(100.0), &new, "--ignore qps")
        .ok()
        .says("settings.qps");
    new["settings"]["rate_limit"] = json!({"gbit_per_s": 100.0});
    compare(&at(100.0), &new, "--ignore qps")
        .exits(4)
        .says("rate_limit");
    compare(&at(100.0), &ping_pong(1.0, 2.0), "")
        .exits(4)
        .says("no write-bw run");
}

#[test]
fn folders_match_by_settings_and_pool_their_repeats() {
    let deep = |gbit_per_s, depth: u32, label: &str| {
        let mut report = at(gbit_per_s);
        (report["settings"]["tx_depth"], report["labels"]) =
            (depth.into(), json!({"commit": label}));
        report
    };
    let folder = Null::holding(&[
        ("old/a.json", &deep(10.0, 1, "x")),
        ("old/b.json", &deep(99.0, 128, "x")),
        ("old/c.json", &deep(101.0, 128, "x")),
        ("new/a.json", &deep(100.0, 128, "y")),
        ("new/b.json", &deep(10.0, 1, "y")),
    ]);
    let printed = folder.run("rdmabench compare old new --json -").ok().stdout;
    let changes = &serde_json::from_str::<Value>(&printed).unwrap()["changes"];
    assert_eq!(
        [
            &changes[0]["new_run"],
            &changes[1]["old_run"],
            &changes[1]["old"]
        ],
        [&json!("b"), &json!("b and 1 more"), &json!(100.0)]
    );
}

#[test]
fn the_json_tells_of_bad_input_and_replaces_none() {
    let folder = Null::holding(&[("a.json", &at(1.0))]);
    let report = folder
        .start("compare a.json absent.json")
        .wait()
        .exits(2)
        .report;
    assert_eq!(
        [&report["status"], &report["error"]["kind"]],
        ["failed", "usage"]
    );
    folder
        .run("rdmabench compare a.json a.json --json a.json")
        .exits(2)
        .says("would replace");
    assert_eq!(folder.rows("a.json").len(), 1);
}

#[test]
fn junit_markdown_and_html_tell_the_same_verdict() {
    let old = stream(&[(4096, 50.0), (8192, 60.0), (65536, 100.0)]);
    let mut new = stream(&[(4096, 50.0), (65536, 80.0)]);
    new["labels"] = json!({"cable": "<img src=x>|"});
    let folder = Null::holding(&[("old.json", &old), ("new.json", &new)]);
    let outputs = "-o a.html -o a.md --junit a.xml";
    folder
        .run(&format!("rdmabench compare old.json new.json {outputs}"))
        .exits(4)
        .says("REGRESSION");
    let junit = folder.text("a.xml");
    assert!(junit.contains(r#"tests="3" failures="1" errors="0""#) && junit.contains("<skipped"));
    assert!(junit.contains("went from 100.0 to 80.00 Gb/s (-20.0%)"));
    for name in ["a.html", "a.md"] {
        let text = folder.text(name);
        for expected in [
            "FAIL: 1 of 2 figures",
            "-20.0%",
            "labels.cable",
            "at 8192 bytes",
        ] {
            assert!(text.contains(expected), "{expected} in {name}");
        }
        assert!(!text.contains("<img") && !text.contains("<script"));
    }
    for (words, code, counts) in [
        ("old.json old.json", 0, r#"failures="0" errors="0""#),
        (
            "old.json new.json --fail-on-missing",
            4,
            r#"failures="2" errors="0""#,
        ),
        ("old.json absent.json", 2, r#"failures="0" errors="1""#),
    ] {
        folder
            .run(&format!("rdmabench compare {words} -o a.xml"))
            .exits(code);
        assert!(folder.text("a.xml").contains(counts), "{words}");
    }
    folder
        .run("rdmabench compare old.json new.json -o a.svg")
        .exits(2)
        .says(".html, .md");
}
