//! perftest's `--out_json`, in its valid and invalid forms.

use crate::common::null::Null;
use crate::stream;

/// The layout of perftest up to 6.17.
fn unquoted(title: &str, results: &str) -> String {
    let info = "Device: \"mlx5_0\",\nNumber_of_qps: 1,\nConnection_type: RC,\nTX_depth : 64,\n";
    format!(
        "{{\ntest_info: {{\ntest: {title},\n{info}}},\nresults: {{\n{}\n}},\n}}\n",
        results.replace(", ", ",\n")
    )
}

const IN_MIB: &str = "MsgSize: 65536, n_iterations: 5000, BW_peak: 11000.00, BW_average: 10967.25, MsgRate: 0.175476,";

#[test]
fn both_forms_and_both_units_give_one_figure() {
    let folder = Null::new();
    folder.put(
        "old.json",
        unquoted("RDMA_Write_BW_Test", IN_MIB).replace('\n', "\r\n"),
    );
    folder.put(
        "new.json",
        r#"{"test_info": {"test": "RDMA_Write_BW_Test", "Device": "mlx5_0", "Connection_type": "RC", "TX_depth": 64},
            "results": {"MsgSize": 65536, "n_iterations": 5000, "BW_peak": 0.00, "BW_average": 92.00, "MsgRate": 0.175476}}"#,
    );
    let rows = folder.rows("old.json new.json");
    for row in &rows {
        assert!(
            (row["gbit_per_s"].parse::<f64>().unwrap() - 92.0).abs() < 0.001,
            "{row:?}"
        );
        assert_eq!(
            [
                &row["test"],
                &row["local_device"],
                &row["tx_depth"],
                &row["seconds"]
            ],
            ["write-bw", "mlx5_0", "64", ""]
        );
    }
    assert!(
        rows[0]["peak_gbit_per_s"].starts_with("92.27") && rows[1]["peak_gbit_per_s"].is_empty()
    );
}

#[test]
fn latency_is_read_with_or_without_percentiles() {
    let folder = Null::new();
    let counted = "MsgSize: 2, n_iterations: 1000, t_min: 1.01, t_max: 9.00, t_typical: 1.10, t_avg: 1.20, t_stdev: 0.00, \
                   percentile_99: 2.00, percentile_99.9: 8.00,";
    folder.put("n.json", unquoted("Send_Latency_Test", counted));
    folder.put(
        "d.json",
        unquoted(
            "RDMA_Read_Latency_Test",
            "MsgSize: 2, n_iterations: 9, t_avg: 2.50, tps_average: 4.00,",
        ),
    );
    let rows = folder.rows("n.json d.json");
    assert_eq!(
        [
            &rows[0]["test"],
            &rows[0]["p50_us"],
            &rows[0]["p99_9_us"],
            &rows[0]["gbit_per_s"]
        ],
        ["send-lat", "1.1", "8", ""]
    );
    assert_eq!(
        [&rows[1]["test"], &rows[1]["p50_us"], &rows[1]["mean_us"]],
        ["read-lat", "", "2.5"]
    );
    folder.render_all("n.json d.json");
    folder
        .run("rdmabench report d.json --max-p99-us 100")
        .exits(4)
        .says("no p99 was measured");
    folder
        .run("rdmabench compare d.json d.json")
        .ok()
        .says("mean µs");
}

#[test]
fn perftest_compares_with_rdmabench() {
    let folder = Null::holding(&[("ours.json", &stream(&[(65536, 80.0)]))]);
    folder.put("theirs.json", unquoted("RDMA_Write_BW_Test", IN_MIB));
    folder
        .run("rdmabench compare theirs.json ours.json")
        .exits(4)
        .says("-13.0%")
        .says("settings.tx_depth");
}

#[test]
fn a_cut_or_sizeless_file_is_refused() {
    let (folder, whole) = (Null::new(), unquoted("RDMA_Write_BW_Test", IN_MIB));
    for cut in [3, 8, 40] {
        folder.put("a.json", &whole[..whole.len() - cut]);
        folder
            .run("rdmabench report a.json")
            .exits(2)
            .says("a.json")
            .says("truncated");
    }
    folder.put("a.json", unquoted("Send_BW_Test", "bw_avg: 92.0,"));
    folder
        .run("rdmabench report a.json")
        .exits(2)
        .says("without --output");
}

#[test]
fn what_the_installed_perftest_writes_is_read() {
    for unit in ["", "--report_gbits"] {
        let null = Null::new();
        let command = format!("ib_write_bw -F -s 4096 -n 5000 -p {} {unit}", null.port);
        let server = null.spawn(&format!("NULL_VERBS_LID=2 {command}"));
        null.wait_for_listener();
        let printed = null
            .run(&format!("{command} --out_json 127.0.0.1"))
            .ok()
            .stdout;
        server.wait().ok();
        let row = printed
            .lines()
            .find(|line| line.trim_start().starts_with("4096"))
            .unwrap();
        let mpps: f64 = row.split_whitespace().nth(4).unwrap().parse().unwrap();
        let read: f64 = null.rows("perftest_out.json")[0]["gbit_per_s"]
            .parse()
            .unwrap();
        assert!(
            (read / (mpps * 4096.0 * 8e-3) - 1.0).abs() < 0.001,
            "{read} Gb/s from {row}"
        );
    }
}
