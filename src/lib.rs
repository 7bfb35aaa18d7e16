//! RDMA verbs benchmarks. The product is the `rdmabench` command; this library only starts it.

mod baseline;
mod cli;
mod doctor;
mod error;
mod explain;
mod fabric;
mod host;
mod output;
mod plan;
mod report;
mod spec;
mod verdict;
mod view;

/// Runs the command line of this process and returns its exit code.
pub fn main() -> std::process::ExitCode {
    cli::run(std::env::args_os().collect()).into()
}
