//! Thresholds, JUnit and Prometheus.

use crate::common::null::Null;
use crate::{failed, ping_pong, sample, stream};

#[test]
fn each_stored_report_is_held_to_the_thresholds_of_its_kind() {
    let folder = Null::holding(&[
        ("d/bw.json", &stream(&[(64, 5.0), (65536, 90.0)])),
        ("d/lat.json", &ping_pong(2.0, 3.0)),
    ]);
    folder
        .run("rdmabench report d --min-gbits 5 --max-p99-us 3")
        .ok();
    folder
        .run("rdmabench report d --min-gbits 50 --max-p99-us 3 --junit j.xml -o m.prom")
        .exits(4)
        .says("5 Gb/s at 64 bytes is below");
    assert!(
        folder
            .text("j.xml")
            .contains(r#"name="rdmabench" tests="3" failures="1" errors="0""#)
    );
    let metrics = folder.text("m.prom");
    assert_eq!(
        sample(&metrics, &["check_passed", "size_bytes=\"64\""]),
        0.0
    );
    assert_eq!(
        sample(
            &metrics,
            &["bandwidth_bytes_per_second", "size_bytes=\"65536\""]
        ),
        11.25e9
    );
    assert_eq!(
        sample(&metrics, &["latency_seconds", "quantile=\"0.99\""]),
        3e-6
    );
    assert_eq!(metrics.matches("# TYPE rdmabench_success ").count(), 1);

    folder
        .run("rdmabench report d --min-line-rate 1")
        .exits(4)
        .says("line rate at 64 bytes is unknown");
    folder
        .run("rdmabench report d/bw.json --max-p99-us 3")
        .exits(2)
        .says("nothing to check");
    folder
        .run("rdmabench report d/lat.json --min-mpps 3")
        .exits(2)
        .says("no rate to check");
}

#[test]
fn a_failed_run_is_an_error_case_whatever_its_figures() {
    let folder = Null::holding(&[("a.json", &failed(stream(&[(64, 5.0)])))]);
    let junit = folder
        .run("rdmabench report a.json --min-gbits 1 --junit -")
        .exits(4)
        .stdout;
    assert!(
        junit.starts_with("<?xml") && junit.contains(r#"tests="2" failures="0" errors="1""#),
        "{junit}"
    );
}

#[test]
fn a_repeated_size_repeats_no_series() {
    let folder = Null::holding(&[("a.json", &stream(&[(64, 8.0), (64, 16.0)]))]);
    let metrics = folder
        .run("rdmabench report a.json --format prom")
        .ok()
        .stdout;
    assert_eq!(
        sample(
            &metrics,
            &["bandwidth_bytes_per_second", "occurrence=\"2\""]
        ),
        2e9
    );
}
