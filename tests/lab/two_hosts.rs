//! `bench-scripts/two-hosts`, over real sshd.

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
