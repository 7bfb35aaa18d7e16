//! The invariants of docs/measuring.md, on generated runs. The model has no wire, so no rate is too high.

use crate::common::invariants::{Bed, seeds, try_seeds};
use crate::common::model::Model;

#[test]
fn generated_runs_keep_the_invariants() {
    let bed = Bed {
        gbit_per_s: f64::INFINITY,
        delay_us: 0.0,
        reliable_transports: &["RC", "XRC", "DC"],
        sizes: &[8, 100, 4096],
        counts: &[5, 33, 200],
        seconds: 0.2,
        slack_seconds: 10.0,
    };
    try_seeds(seeds(12), &bed, |flags| Model::new().pair("send-bw", flags));
}
