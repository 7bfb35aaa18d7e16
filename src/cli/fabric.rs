//! Subcommands.

use crate::error::Result;

#[derive(clap::Subcommand)]
pub enum Command {}

impl Command {
    /// Returns the exit code.
    pub fn run(self) -> Result<u8> {
        match self {}
    }
}
