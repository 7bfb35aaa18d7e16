//! `rdmabench doctor`.

use std::path::PathBuf;

use super::values::destination;
use crate::doctor;
use crate::host::facts::site;
use crate::model::error::Result;
use crate::text::output::{self, Destination};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Check this host's RDMA set-up, with no peer and without changing anything
    #[command(after_help = "Exits 4 if something needs a fix. Advice leaves the exit code at 0.")]
    Doctor {
        /// Check only these devices
        #[arg(
            short = 'd',
            long = "ib-dev",
            value_name = "DEV,DEV",
            value_delimiter = ','
        )]
        devices: Vec<String>,
        /// Check only this port of each
        #[arg(short = 'i', long = "ib-port", value_name = "PORT")]
        port: Option<u8>,
        /// Write the report; with -, to stdout in place of the list
        #[arg(long, value_name = "PATH")]
        json: Option<PathBuf>,
        #[command(flatten)]
        site: SiteFlags,
    },
}

// Every command that judges counters takes these.
#[derive(clap::Args, Clone, Debug, Default)]
pub struct SiteFlags {
    /// Judge counters by this TOML file's thresholds [default: $RDMABENCH_COUNTER_THRESHOLDS]
    #[arg(long, value_name = "PATH")]
    counter_thresholds: Option<PathBuf>,
}

impl SiteFlags {
    /// Puts the site's thresholds in force for this process.
    pub fn adopt(&self) -> Result<()> {
        site::adopt(self.counter_thresholds.as_deref())
    }
}

impl Command {
    /// Returns the exit code.
    pub fn run(self) -> Result<u8> {
        let Self::Doctor {
            devices,
            port,
            json,
            site,
        } = self;
        site.adopt()?;
        let json = destination("--json", json.as_deref())?;
        let report = doctor::examine(&doctor::Scope { devices, port });
        if report.error.is_none() && json != Some(Destination::Stdout) {
            output::print_wrapped(&doctor::render(&report), crate::render::doctor::HANG);
        }
        if let Some(json) = json {
            json.write_json(&report)?;
        }
        match report.error {
            Some(cause) => Err(cause),
            None => Ok(report.exit_code(!report.has_faults())),
        }
    }
}
