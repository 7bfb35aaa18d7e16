//! Stock perftest on the model: by itself, and as either end opposite rdmabench.

use crate::common::job::Pair;
use crate::common::model::Model;
use crate::common::null::wait_for_listener;
use crate::common::perftest::{stock, with_sound_clock};
use crate::on_second_host;

/// The verb, the metric, the flags that both ends need, and the size and count of the client's last row.
const TESTS: [(&str, &str, &str, [u64; 2]); 4] = [
    ("send", "bw", "-n 200 -q 2", [8928, 400]),
    ("read", "bw", "-n 200", [65536, 200]),
    ("send", "lat", "-n 20", [2, 20]),
    ("read", "lat", "-n 20", [2, 20]),
];

fn stock_line(verb: &str, metric: &str, flags: &str) -> String {
    stock(&format!("ib_{verb}_{metric} -F -c SRD -x 0 {flags}"))
}

fn run_lines(server: &str, client: &str) -> Pair {
    let run = with_sound_clock(|| {
        let model = Model::efa("");
        let port = model.port;
        let server = model.spawn(&on_second_host(&format!("{server} -p {port}")));
        wait_for_listener(port);
        let client = model.spawn(&format!("{client} -p {port} 127.0.0.1"));
        Pair { server, client }.wait()
    });
    run.ok()
}

#[test]
fn stock_perftest_runs_on_the_model_and_is_delivered_out_of_order() {
    let line = stock_line("send", "bw", "-n 300");
    let run = run_lines(&line, &format!("EFA_MODEL_TOTALS=1 {line}"));
    assert_eq!(run.client.model_total("messages"), 300);
    assert!(run.client.model_total("overtaken") > 50, "{run:?}");
}

#[test]
fn stock_perftest_serves_us() {
    for (verb, metric, flags, [size, messages]) in TESTS {
        let ours = format!("rdmabench {verb}-{metric} {flags} --json -");
        let run = run_lines(&stock_line(verb, metric, flags), &ours);
        let report: serde_json::Value = serde_json::from_str(&run.client.stdout).unwrap();
        assert_eq!(report["results"][0]["size_bytes"], size, "{run:?}");
        assert_eq!(report["results"][0]["messages"], messages, "{run:?}");
    }
}

#[test]
fn we_serve_stock_perftest() {
    for (verb, metric, flags, row) in TESTS {
        let ours = format!("rdmabench {verb}-{metric} {flags}");
        let run = run_lines(&ours, &stock_line(verb, metric, flags));
        assert_eq!(run.client.perftest_counts(), [row], "{run:?}");
    }
}
