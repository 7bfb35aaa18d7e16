//! `--watch-path`: the counters along each rail's InfiniBand path, before and after the traffic.

use super::Session;
use crate::endpoint::Endpoint;
use crate::fabric::PathWatch;
use crate::model::error::Result;
use crate::model::note::Note;

impl Session<'_> {
    pub(super) fn start_path_watches(&self, endpoint: &Endpoint) -> Result<Vec<PathWatch>> {
        let Some(adapter) = &self.job.watch_path else {
            return Ok(Vec::new());
        };
        let mut watches = Vec::new();
        for (own, peer) in endpoint.rails.iter().zip(&endpoint.peer_rails) {
            let port = &own.port;
            watches.push(PathWatch::start(
                &port.device,
                port.number,
                adapter.as_deref(),
                port.lid,
                peer.port.lid,
            )?);
        }
        Ok(watches)
    }

    pub(super) fn finish_path_watches(&mut self, watches: Vec<PathWatch>) {
        for watch in watches {
            match watch.finish() {
                Ok(findings) => self.report.findings.extend(findings),
                Err(cause) => self.add_note(Note::Warning(format!(
                    "--watch-path has no second sample: {cause}"
                ))),
            }
        }
    }
}
