//! Reading figures out of a finished run.

use serde_json::Value;

use super::job::Finished;

impl Finished {
    pub fn first_result(&self) -> &Value {
        &self.report["results"][0]
    }

    /// A number of the first result, by a JSON pointer without its first slash.
    #[track_caller]
    pub fn figure(&self, pointer: &str) -> f64 {
        let found = self
            .first_result()
            .pointer(&format!("/{pointer}"))
            .and_then(Value::as_f64);
        found.unwrap_or_else(|| panic!("no {pointer} in {:#}: {self:?}", self.first_result()))
    }

    /// The numbers that start each row of the table.
    pub fn rows(&self) -> Vec<Vec<f64>> {
        let numbers = |line: &str| {
            line.split_whitespace()
                .map_while(|word| word.parse().ok())
                .collect::<Vec<f64>>()
        };
        self.stdout
            .lines()
            .map(numbers)
            .filter(|row| row.len() >= 5)
            .collect()
    }
}

#[track_caller]
pub fn assert_near(measured: f64, truth: f64, tolerance: f64) {
    assert!(
        (measured / truth - 1.0).abs() <= tolerance,
        "{measured} is not within {tolerance} of {truth}"
    );
}
