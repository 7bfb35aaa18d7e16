//! The command line. Nothing outside this module imports clap.

mod doctor;
mod fabric;
mod manuals;
mod view;

use std::ffi::OsString;

use clap::Parser;

use crate::output;

/// RDMA verbs benchmarks that run on the path you name and explain their numbers
#[derive(Parser)]
#[command(name = "rdmabench", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    #[command(flatten)]
    Doctor(doctor::Command),
    #[command(flatten)]
    Fabric(fabric::Command),
    #[command(flatten)]
    View(view::Command),
    #[command(flatten)]
    Manuals(manuals::Command),
}

/// The whole command tree, for manual pages and completions.
fn command() -> clap::Command {
    <Cli as clap::CommandFactory>::command()
}

/// Returns the exit code.
pub fn run(arguments: Vec<OsString>) -> u8 {
    let outcome = match Cli::parse_from(arguments).command {
        Command::Doctor(command) => command.run(),
        Command::Fabric(command) => command.run(),
        Command::View(command) => command.run(),
        Command::Manuals(command) => command.run(),
    };
    outcome.unwrap_or_else(|error| {
        output::warn(format_args!("error: {}", output::printable(&error.message)));
        error.exit_code()
    })
}
