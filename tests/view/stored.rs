//! Reports that version 0.1.0 wrote in the Soft-RoCE lab. Every later version must open them.

use crate::common::null::Null;
use crate::common::quoted;

fn stored(name: &str) -> String {
    quoted(format!(
        "{}/tests/view/reports/{name}",
        env!("CARGO_MANIFEST_DIR")
    ))
}

#[test]
fn they_open_with_their_figures() {
    let folder = Null::new();
    folder.render_all(&stored(""));
    let page = folder.text("out.html");
    for expected in [
        "software device",
        "Bandwidth by message size",
        "Latency by percentile",
        "(stall)",
        "not arriving",
    ] {
        assert!(page.contains(expected), "{expected}");
    }
    let rows = folder.rows(&stored(""));
    assert_eq!(
        rows.iter()
            .map(|row| &row["size_bytes"])
            .collect::<Vec<_>>(),
        ["4096", "64", "1024", "16384", "65536", "2"]
    );
    assert_eq!(
        [&rows[0]["status"], &rows[0]["partial"], &rows[4]["repeats"]],
        ["failed", "1", "3"]
    );
    assert!(
        rows[4]["gbit_per_s"].starts_with("0.08070") && rows[5]["p50_us"].starts_with("14311.4")
    );
}

#[test]
fn they_serve_as_baselines() {
    for (name, code) in [
        ("write-bw.json", 0),
        ("write-lat.json", 0),
        ("send-bw-failed.json", 4),
    ] {
        Null::new()
            .run(&format!("rdmabench compare {0} {0}", stored(name)))
            .exits(code);
    }
}
