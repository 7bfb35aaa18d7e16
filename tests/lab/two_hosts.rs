//! `--ssh`, `--from` and `bench-scripts/two-hosts`, over real sshd.

use crate::common::lab::Lab;
use crate::common::{quoted, script};

#[test]
fn both_tools_run_and_leave_their_reports_and_a_page() {
    let lab = Lab::take();
    let _servers = [lab.sshd("a"), lab.sshd("b")];
    let line = format!(
        "{} -o out -D 1 -t write -a 198.51.100.2 root@b a -d rxe1 -x 1",
        quoted(script("two-hosts"))
    );
    lab.run("a", &line).ok().says("and perftest");
    let read = |name| std::fs::read_to_string(lab.file("out").join(name)).unwrap();
    let report: serde_json::Value = serde_json::from_str(&read("write.json")).unwrap();
    assert_eq!(
        [
            &report["status"],
            &report["remote"]["host"],
            &report["remote"]["device"]
        ],
        ["ok", "b", "rxe1"]
    );
    assert!(read("write.perftest.json").contains("BW_average"));
    assert!(read("report.html").contains("perftest"));
}

#[test]
fn a_suite_runs_the_other_way_through_rdma_cm_and_leaves_no_process() {
    let lab = Lab::take();
    let _server = lab.sshd("b");
    let suite = "[[case]]\nname = 'tcp'\nargs = 'send-bw --verify'\n[[case]]\nname = 'cm'\nargs = 'write-lat -R'\n";
    std::fs::write(lab.file("suite.toml"), suite).unwrap();
    let line = "run suite.toml -s 64 -n 20 -d rxe1 --ssh=a --from root@b 198.51.100.1";
    let run = lab.start("a", line).wait().ok();
    let runs = run.report["runs"].as_array().unwrap();
    for report in [&runs[0], &runs[1]] {
        let ends = ["local", "remote"].map(|end| [&report[end]["host"], &report[end]["device"]]);
        assert_eq!(ends, [["b", "rxe1"], ["a", "rxe1"]], "{run:?}");
    }
    for host in ["a", "b"] {
        lab.run(host, "pgrep -x rdmabench").exits(1);
    }
}
