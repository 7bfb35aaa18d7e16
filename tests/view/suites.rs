//! The reports of matrices and suites, and folders of nights.

use serde_json::{Value, json};

use crate::common::null::Null;
use crate::{failed, of_case, stream, suite};

fn at_mtu(mtu_bytes: u32, gbit_per_s: f64) -> Value {
    let mut report = stream(&[(65536, gbit_per_s)]);
    report["settings"]["mtu_bytes"] = mtu_bytes.into();
    of_case(report, "line rate", json!({"-m": mtu_bytes.to_string()}))
}

fn names(folder: &Null, files: &str) -> Vec<String> {
    let rows = folder.rows(files);
    rows.iter().map(|row| row["run"].clone()).collect()
}

#[test]
fn each_run_of_a_suite_is_named_by_its_case() {
    let night = suite([at_mtu(1024, 80.0), at_mtu(4096, 90.0)]);
    let folder = Null::holding(&[("a.json", &night), ("b.json", &night)]);
    assert_eq!(
        names(&folder, "a.json"),
        ["line rate -m 1024", "line rate -m 4096"]
    );
    assert_eq!(names(&folder, "a.json b.json")[2], "b: line rate -m 1024");
    folder.render_all("a.json --gate");
    let gated = folder.run("rdmabench report a.json --min-gbits 85 -o a.csv");
    gated.exits(4).says("a.json (line rate -m 1024): ");
}

#[test]
fn a_combination_is_compared_only_with_itself() {
    let folder = Null::holding(&[
        ("old.json", &suite([at_mtu(1024, 80.0), at_mtu(4096, 90.0)])),
        ("new.json", &suite([at_mtu(512, 60.0), at_mtu(1024, 80.0)])),
    ]);
    let run = folder.start("compare old.json new.json").wait().ok();
    assert_eq!(run.report["changes"].as_array().unwrap().len(), 1);
    assert_eq!(run.report["missing"][0]["run"], "line rate -m 4096");
}

#[test]
fn a_suite_that_ended_early_fails_a_gate() {
    for runs in [vec![], vec![at_mtu(1024, 80.0)]] {
        let mut cut = failed(suite(runs));
        cut["planned_runs"] = 6.into();
        let folder = Null::holding(&[("a.json", &cut)]);
        folder.render_all("a.json");
        for command in ["report a.json --gate", "compare a.json a.json"] {
            let run = folder.run(&format!("rdmabench {command}")).exits(4);
            run.says("the rest of the suite").says("b closed");
        }
    }
}

#[test]
fn folders_are_read_to_any_depth_and_each_file_once() {
    let report = stream(&[(64, 1.0)]);
    let folder = Null::holding(&[
        ("d/2026/01/a.json", &report),
        ("d/2026/02/a.json", &report),
        ("d/.git/a.json", &report),
        ("d/2026/package.json", &json!({"name": "another program's"})),
    ]);
    let run = folder.run("ln -s 2026/02 d/latest; ln -s . d/loop; rdmabench report d");
    run.ok().says("left out d/2026/package.json");
    assert_eq!(names(&folder, "d"), ["01/a", "02/a"]);
}

#[test]
fn a_baseline_inside_the_new_folder_counts_only_as_the_baseline() {
    let folder = Null::holding(&[
        ("d/baseline/a.json", &stream(&[(4096, 100.0)])),
        ("d/a.json", &stream(&[(4096, 92.0)])),
    ]);
    folder
        .run("rdmabench compare d/baseline d")
        .exits(4)
        .says("-8.0%");
}
