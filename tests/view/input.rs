//! What opens, and how the rest is refused.

use serde_json::json;

use crate::common::null::Null;
use crate::{ENDINGS, failed, minimal, ping_pong, stream};

#[test]
fn a_report_reads_the_same_however_it_was_saved() {
    let report = stream(&[(1000, 1.5), (65536, 90.0)]);
    let (folder, clean) = (Null::holding(&[("a.json", &report)]), format!("{report:#}"));
    let expected = folder.rows("a.json");
    assert_eq!(expected[1]["gbit_per_s"], "90");

    let mut extended = report.clone();
    extended["added_later"] = json!({"deep": [1, 2]});
    extended["results"][0]["added_later"] = 1.into();
    let mut sorted = report.clone();
    sorted.sort_all_objects();
    let saved: [Vec<u8>; 7] = [
        clean
            .replace("\"gbit_per_s\": 1.5", "\"gbit_per_s\": null")
            .into(),
        format!("\u{feff}{}\r\n", clean.replace('\n', "\r\n")).into(),
        format!("\u{feff}{clean}")
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect(),
        sorted.to_string().into(),
        extended.to_string().into(),
        clean.replace("\"seconds\": 1.0", "\"seconds\": 1").into(),
        clean
            .replace("65536", "65536.0")
            .replace("\"qps\": 1", "\"qps\": 1.0")
            .into(),
    ];
    for bytes in saved {
        folder.put("a.json", &bytes);
        assert_eq!(
            folder.rows("a.json"),
            expected,
            "{}",
            String::from_utf8_lossy(&bytes)
        );
    }
}

#[test]
fn the_minimum_keys_open_and_nothing_is_made_up() {
    let mut latency = ping_pong(2.0, 3.0);
    for key in ["gbit_per_s", "mpps", "seconds", "intervals"] {
        latency["results"][0][key] = json!(null);
    }
    let mut bandwidth = minimal(&[(65536, 0.08)]);
    bandwidth["findings"] = json!([{"code": "retransmissions", "message": "a resent 3 packets"}]);
    let folder = Null::holding(&[("bw.json", &bandwidth), ("lat.json", &latency)]);
    folder.render_all("bw.json lat.json");
    assert!(
        folder.text("out.html").contains("a resent 3 packets")
            && !folder.text("out.html").contains("tx_depth")
    );
    let rows = folder.rows("bw.json lat.json");
    assert_eq!([&rows[0]["gbit_per_s"], &rows[0]["p50_us"]], ["0.08", ""]);
    assert_eq!(
        [
            &rows[1]["gbit_per_s"],
            &rows[1]["p50_us"],
            &rows[1]["stdev_us"]
        ],
        ["", "2", ""]
    );
}

#[test]
fn a_failed_run_opens_and_shows_its_cause() {
    let mut report = failed(minimal(&[]));
    (report["local"], report["remote"]) = (json!(null), json!(null));
    let folder = Null::holding(&[("a.json", &report)]);
    folder.render_all("a.json");
    for ending in ["html", "svg", "md", "txt", "xml"] {
        assert!(
            folder
                .text(&format!("out.{ending}"))
                .contains("b closed the connection"),
            "{ending}"
        );
    }
    assert!(folder.text("out.prom").contains("} 0\n"));
    folder
        .run("rdmabench report a.json -o out.csv")
        .ok()
        .says("a.json: failed: b closed the connection");
}

#[test]
fn a_bad_file_is_refused_by_name_and_cause_and_the_old_output_stays() {
    let good = stream(&[(64, 1.5)]);
    let (folder, text) = (Null::holding(&[("good.json", &good)]), format!("{good:#}"));
    folder.put("out.html", "earlier");
    let other = |key: &str| {
        json!({"schema": "rdmabench/1", "status": "ok", "error": null, key: []}).to_string()
    };
    for (content, cause) in [
        (String::new(), "is empty"),
        (text[..text.len() / 2].into(), "is truncated"),
        (
            text.replace("rdmabench/1", "rdmabench/2"),
            "has schema rdmabench/2",
        ),
        (text.replace("1.5", "\"fast\""), "is a damaged report"),
        (
            text.replace("\"status\":", "\"status\""),
            "is not valid JSON",
        ),
        (text.repeat(2), "holds several JSON documents"),
        (
            r#"{"start": {}, "intervals": []}"#.into(),
            "is not a report of rdmabench",
        ),
        ("[1, 2]".into(), "is not a report"),
        ("bytes,gbit_per_s\n".into(), "is not a report"),
        (other("checks"), "was written by rdmabench doctor"),
        (other("peer"), "was written by rdmabench port"),
        (other("subnet_manager"), "was written by rdmabench fabric"),
    ] {
        folder.put("bad.json", content);
        folder
            .run("rdmabench report good.json bad.json -o out.html")
            .exits(2)
            .says(&format!("bad.json {cause}"));
        folder
            .run("rdmabench compare good.json bad.json")
            .exits(2)
            .says(&format!("bad.json {cause}"));
        assert_eq!(folder.text("out.html"), "earlier");
    }
    folder
        .run("rdmabench report absent.json")
        .exits(2)
        .says("absent.json cannot be read");
    folder
        .run("truncate -s 1G huge.json; rdmabench report huge.json")
        .exits(2)
        .says("limit of 512 MiB");
}

#[test]
fn a_bad_output_is_refused_before_any_is_written() {
    let folder = Null::holding(&[("a.json", &stream(&[(64, 1.5)]))]);
    for (flags, cause) in [
        ("-o b.png", "cannot tell the format of -o b.png"),
        ("-o absent/b.html", "cannot write -o absent/b.html"),
        ("-o a.json --format csv", "would replace the report a.json"),
        ("-o first.csv", "the same place"),
        ("--title T", "--title needs"),
    ] {
        folder
            .run(&format!("rdmabench report a.json -o first.csv {flags}"))
            .exits(2)
            .says(cause);
        assert!(!folder.file("first.csv").exists());
    }
}

#[test]
fn a_folder_stands_for_its_reports() {
    let doctor = json!({"schema": "rdmabench/1", "status": "ok", "checks": []});
    let folder = Null::holding(&[
        ("d/b.json", &stream(&[(2, 1.0)])),
        ("d/a.JSON", &stream(&[(4, 1.0)])),
        ("d/c.json", &doctor),
    ]);
    folder.put("d/notes.txt", "not a report");
    assert_eq!(
        folder
            .rows("d")
            .iter()
            .map(|row| &row["run"])
            .collect::<Vec<_>>(),
        ["a", "b"]
    );
    folder
        .run("rdmabench report d")
        .ok()
        .says("left out d/c.json");
    folder
        .run("rdmabench report - < d/b.json")
        .ok()
        .says("write-bw");
    folder
        .run("mkdir none; rdmabench report none")
        .exits(2)
        .says("holds no .json file");
}

#[test]
fn the_most_extreme_figures_that_are_read_break_no_format() {
    for number in [0.0, 1e-12, 1e12] {
        let (mut bandwidth, mut latency) = (
            stream(&[(1, 1.0), (u32::MAX, 1.0)]),
            ping_pong(number, number),
        );
        let interval = json!({"start_seconds": number, "seconds": number, "messages": i64::MAX});
        bandwidth["results"][0] = json!({
            "size_bytes": 0, "gbit_per_s": number, "mpps": number, "seconds": number, "intervals": [interval, interval],
            "ceiling": {"gbit_per_s": number}, "qp_messages": [i64::MAX, i64::MAX, 0],
        });
        bandwidth["results"][1]["gbit_per_s"] = number.into();
        latency["results"][0]["latency_us"]["distribution"] =
            json!([{"percentile": number, "us": number, "samples": i64::MAX}]);
        let folder = Null::holding(&[("d/a.json", &bandwidth), ("d/b.json", &latency)]);
        folder.render_all("d");
        for ending in ENDINGS {
            let text = folder.text(&format!("out.{ending}"));
            let mut words = text.split(|letter: char| !letter.is_alphabetic());
            assert!(
                !words.any(|word| word == "NaN" || word == "inf"),
                "{number:e} in {ending}"
            );
        }
        assert!(matches!(folder.run("rdmabench compare d d").code, 0 | 4));
    }
}
