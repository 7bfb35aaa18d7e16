//! Tests on the null device, which counts what it is given and moves no data.

#[path = "../common/mod.rs"]
mod common;

mod cluster;
mod harness;
mod perftest;
mod posting;
mod scale;
mod serve;
mod signals;
mod tune;
mod usage;
