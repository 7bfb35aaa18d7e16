//! The search behind a run of `rdmabench tune`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::spec::PostingMethod;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Tuning {
    pub budget_seconds: f64,
    /// How long the search took, without the winner's own run.
    pub seconds: f64,
    /// The length of each candidate's window.
    pub window_seconds: f64,
    /// The best settings so far, if the search was cut short. Null if nothing ran.
    pub winner: Option<Knobs>,
    /// A shell line that runs the winner.
    pub command: Option<String>,
    /// In the order tried. The first is the starting point.
    pub candidates: Vec<Candidate>,
}

/// The settings that the search changes, named as in a run's settings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Knobs {
    pub threads: u32,
    pub qps: u32,
    pub tx_depth: u32,
    pub post_list: Option<u32>,
    pub cq_moderation: u32,
    pub inline_bytes: Option<u32>,
    /// The tuning end's posting method. Null leaves it as the command line had it.
    pub posting: Option<PostingMethod>,
}

/// Rates count delivered messages, where the receiver can know them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Candidate {
    #[serde(flatten)]
    pub knobs: Knobs,
    /// A finalist's median in the finals; for any other, its best window.
    pub mpps: Option<f64>,
    pub gbit_per_s: Option<f64>,
    pub search_mpps: Vec<f64>,
    /// Empty unless it was among the best few, which are measured again in turns.
    pub finals_mpps: Vec<f64>,
    /// Why an end could not run it.
    pub refusal: Option<String>,
}
