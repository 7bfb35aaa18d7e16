//! RDMA verbs benchmarks. The product is the `rdmabench` command; this library only starts it.

mod baseline;
mod cli;
mod cluster;
mod connect;
mod control;
mod doctor;
mod engine;
mod error;
mod explain;
mod fabric;
#[cfg(any(test, feature = "fuzzing"))]
#[doc(hidden)]
pub mod fuzzing;
mod host;
mod measure;
mod memory;
mod output;
mod perftest;
mod plan;
mod report;
mod session;
mod spec;
mod sys;
mod terminal;
mod tune;
mod verbs;
mod verdict;
mod view;
mod wait;

/// Runs the command line of this process and returns its exit code.
pub fn main() -> std::process::ExitCode {
    cli::run(std::env::args_os().collect()).into()
}
