use crate::common::null::Null;

#[test]
fn the_checked_in_schema_matches_the_report_types() {
    let generated = Null::new().run("rdmabench schema").ok().stdout;
    assert!(
        generated == include_str!("../../docs/report.schema.json"),
        "the report types have changed; run: cargo run -q -- schema > docs/report.schema.json"
    );
}
