//! Runs that cannot measure anything end in time, and say why.

use crate::common::null::Null;

#[test]
fn a_run_that_measures_nothing_fails_on_both_ends() {
    for (flags, cause) in [
        (
            "read-lat -D 0.2 --latency_gap 2000000",
            "lower --latency_gap",
        ),
        // The null device completes receives for ever, and none of them is an answer.
        ("send-lat -c UC -n 2 --timeout 2", "none of 2 pings"),
    ] {
        let run = Null::new().pair("send-bw", flags);
        for end in [run.client, run.server] {
            let end = end.exits(1);
            assert_eq!(end.says(cause).report["results"], serde_json::json!([]));
        }
    }
}

#[test]
fn a_burst_that_the_window_cannot_hold_is_refused() {
    let line = "rdmabench write-bw --loopback -s 1M --rate_limit 0.1 --burst_size 128 -D 1";
    Null::new().run(line).exits(2).says("lower --burst_size");
}
