//! RDMA verbs benchmarks. The product is the `rdmabench` command; this library only starts it.

mod analysis;
mod cli;
mod cluster;
mod control;
mod doctor;
mod endpoint;
mod engine;
mod fabric;
#[cfg(any(test, feature = "fuzzing"))]
#[doc(hidden)]
pub mod fuzzing;
mod host;
mod load;
mod memory;
mod model;
mod remote;
mod render;
mod session;
mod ssh;
mod suite;
mod sys;
mod text;
mod tune;
mod verbs;

/// Runs the command line of this process and returns its exit code.
pub fn main() -> std::process::ExitCode {
    sys::usage::limits::raise_soft_limits();
    cli::run(std::env::args_os().collect()).into()
}
