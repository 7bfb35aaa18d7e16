//! What each format holds, and that text from a file stays text in it.

use serde_json::{Value, json};

use crate::common::null::Null;
use crate::{ENDINGS, chart_titles, ping_pong, stream};

#[test]
fn the_page_overlays_runs_and_stands_alone() {
    let mut old = stream(&[(64, 5.0), (65536, 90.0)]);
    for result in old["results"].as_array_mut().unwrap() {
        result["ceiling"] =
            json!({"gbit_per_s": 98.0, "reached_percent": 91.8, "limit": "the link"});
        result["qp_messages"] = json!([30, 10]);
        result["local"] = json!({"counters": [{"changes": {"hw_counters/packet_seq_err": 6}}]});
    }
    let mut new = old.clone();
    new["local"]["system"] = json!({"kernel": "6.12.9", "added_later": "shown too"});
    let folder = Null::holding(&[
        ("old.json", &old),
        ("new.json", &new),
        ("lat.json", &ping_pong(2.0, 3.0)),
    ]);
    folder.render_all("old.json new.json lat.json --title Nightly");
    let page = folder.text("out.html");
    let titles = [
        "Bandwidth by message size",
        "Message rate by message size",
        "Latency by percentile",
        "Share by QP",
    ];
    assert_eq!(chart_titles(&page), titles);
    for expected in [
        "<h1>Nightly</h1>",
        "old: 90.00 Gb/s at 64 KiB",
        "new: 90.00 Gb/s at 64 KiB",
        "<title>line rate</title>",
        "75.00 % of messages at QP 0",
        "3.000 µs at p99",
        "packet_seq_err</td><td>12<",
        "shown too",
    ] {
        assert!(page.contains(expected), "{expected}");
    }
    for outside in ["<script", "<link", "src=", "href=", "url(", "@import"] {
        assert!(!page.contains(outside), "{outside}");
    }
    assert!(
        titles
            .iter()
            .all(|title| folder.text("out.svg").contains(title))
    );
}

#[test]
fn files_of_one_size_each_make_one_line() {
    let folder = Null::holding(&[
        ("a.json", &stream(&[(65536, 90.0)])),
        ("b.json", &stream(&[(64, 5.0)])),
    ]);
    let sheet = folder
        .run("rdmabench report a.json b.json --format svg")
        .ok()
        .stdout;
    assert_eq!(
        sheet
            .matches("<title>a and 1 more</title></polyline>")
            .count(),
        2
    );
}

#[test]
fn a_day_is_thinned_and_its_one_stall_shows() {
    let mut report = stream(&[(65536, 90.0)]);
    let interval = |second| json!({"start_seconds": second, "seconds": 1, "messages": if second == 43_200 { 0 } else { 171_000 + second % 97 }});
    report["results"][0]["intervals"] = (0..86_400).map(interval).collect::<Value>();
    let folder = Null::holding(&[("day.json", &report)]);
    folder.render_all("day.json");
    let page = folder.text("out.html");
    assert!(page.len() < 60_000, "{} bytes", page.len());
    assert!(page.contains("0 Gb/s at 12.00 hours (stall)") && page.contains("Thinned"));
    assert!(folder.text("out.txt").contains("█!█"));
}

#[test]
fn the_csv_has_a_row_for_each_result_and_fixed_first_columns() {
    let mut labelled = stream(&[(64, 5.0), (65536, 90.0)]);
    labelled["labels"] = json!({"cable": "a, \"long\""});
    let folder = Null::holding(&[("bw.json", &labelled), ("lat.json", &ping_pong(2.0, 3.0))]);
    let rows = folder.rows("bw.json lat.json");
    let column = |name: &str| {
        rows.iter()
            .map(|row| row[name].as_str())
            .collect::<Vec<_>>()
    };
    assert_eq!(column("size_bytes"), ["64", "65536", "2"]);
    assert_eq!(column("p99_us"), ["", "", "3"]);
    assert_eq!(column("tx_depth"), ["128", "128", ""]);
    assert_eq!(column("label_cable"), ["a, \"long\"", "a, \"long\"", ""]);
    folder.run("rdmabench report bw.json -o OUT.CSV").ok();
    assert!(
        folder
            .text("OUT.CSV")
            .starts_with("run,test,size_bytes,messages,seconds,gbit_per_s,mpps,")
    );
}

#[test]
fn labels_and_names_stay_text_in_every_format() {
    let hostile = "=1+1</title><img src=x>\"&|[a](b)\\\n\u{1b}[2J\u{ffff}";
    let mut report = stream(&[(64, 5.0)]);
    report["labels"] = json!({"k": hostile, hostile: "v", "a-b": "1", "a.b": "2"});
    report["findings"] = json!([{"code": hostile, "message": hostile, "advice": hostile, "evidence": {"e": hostile}}]);
    report["verdicts"] = json!([{"check": hostile, "message": hostile}]);
    (
        report["test"],
        report["local"]["host"],
        report["started_at"],
    ) = (json!(hostile), json!(hostile), json!(hostile));
    (report["command"], report["notes"]) = (json!([hostile]), json!([hostile]));
    let folder = Null::holding(&[
        ("d/=<img src=x>.json", &report),
        ("d/plain.json", &stream(&[(64, 5.0)])),
    ]);
    folder.render_all("d --title '<img src=x>'");

    for ending in ENDINGS {
        let text = folder.text(&format!("out.{ending}"));
        assert!(
            text.contains("=1+1") && !text.contains(['\u{1b}', '\u{ffff}']),
            "{ending}"
        );
        assert!(
            matches!(ending, "csv" | "txt" | "prom") || !text.contains("<img"),
            "{ending}"
        );
    }
    assert!(folder.text("out.md").contains(r"\|\[a\](b)"));
    assert_eq!(folder.text("out.csv").lines().count(), 3);
    assert!(
        folder.rows("d")[0]
            .iter()
            .all(|(name, cell)| !name.starts_with('=') && !cell.starts_with('='))
    );
    let metrics = folder.text("out.prom");
    assert!(
        metrics
            .lines()
            .all(|line| line.starts_with("# ") || line.starts_with("rdmabench_"))
    );
    assert!(
        metrics.contains(r#"label_a_b="1",label_a_b_="2""#)
            && metrics.contains(r#">\"&|[a](b)\\\n"#)
    );
    assert!(
        !folder
            .run("rdmabench compare d/plain.json d/=*")
            .stdout
            .contains('\u{1b}')
    );
}
