//! The terminal at 80 columns.

use crate::common::null::Null;
use crate::common::quoted;

/// What the command printed on a terminal of 80 columns. The null device's own lines go to stderr.
fn on_terminal(null: &Null, line: &str) -> String {
    let line = quoted(format!(
        "stty cols 80 rows 24; rdmabench {line} 2>/dev/null"
    ));
    let printed = null.run(&format!("script -qc {line} /dev/null")).stdout;
    let text = printed.replace("\r\n", "\n");
    assert!(
        text.lines().all(|line| line.chars().count() <= 80),
        "{text}"
    );
    text
}

fn rows(text: &str) -> Vec<Vec<f64>> {
    let numbers = |line: &str| {
        line.split_whitespace()
            .map_while(|word| word.parse().ok())
            .collect::<Vec<_>>()
    };
    text.lines()
        .map(numbers)
        .filter(|row| !row.is_empty())
        .collect()
}

#[test]
fn a_run_fits_and_only_its_rows_start_with_numbers() {
    let null = Null::new();
    let text = on_terminal(&null, "write-bw --loopback -s 8,4096 -n 1000");
    assert!(text.contains("[too_short]"), "{text}");
    let starts: Vec<_> = rows(&text)
        .iter()
        .map(|row| (row[0], row[1], row.len()))
        .collect();
    assert_eq!(starts, [(8.0, 1000.0, 6), (4096.0, 1000.0, 6)]);
    let text = on_terminal(&null, "send-lat --loopback -n 100");
    assert_eq!(
        rows(&text).iter().map(Vec::len).collect::<Vec<_>>(),
        [10],
        "{text}"
    );
}

#[test]
fn stored_reports_fit_and_lose_no_word() {
    let null = Null::new();
    let folder = quoted(format!("{}/tests/view/reports", env!("CARGO_MANIFEST_DIR")));
    null.run(&format!("cp -r {folder} d")).ok();
    for line in ["report d", "compare d d"] {
        let fitted = on_terminal(&null, line);
        let words: Vec<_> = fitted.split_whitespace().collect();
        let whole = null.run(&format!("rdmabench {line}")).stdout;
        assert!(whole.lines().any(|line| line.len() > 80));
        for word in whole.split_whitespace() {
            assert!(words.contains(&word), "{word} in {fitted}");
        }
    }
}
