//! Tests on real verbs, between the emulated hosts of `bench-scripts/lab`.

#[path = "../common/mod.rs"]
mod common;

mod cluster;
mod explain;
mod fault_matrix;
mod faults;
mod gpu;
mod harness;
mod honesty;
mod paths;
mod perftest;
mod scale;
mod serve;
mod suite;
mod two_hosts;
