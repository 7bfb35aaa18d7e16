//! Clears a port's counters, and reads them back to see that they fell.

use super::{Body, ChangeRecord, PortCommand};
use crate::fabric::client::Client;
use crate::fabric::counters::CounterReader;
use crate::fabric::records::PortRecord;
use crate::model::error::{Result, bail, error};
use crate::model::fabric::answer::Failure;
use crate::model::fabric::node::NodePort;

pub fn run(client: &mut Client, job: &PortCommand, port: &NodePort, body: &mut Body) -> Result<()> {
    let unanswered = |failure: Failure| error!(Peer, "the performance agent of {port} {failure}");
    let read = |client: &mut Client, reader: &mut CounterReader| {
        let Some(answer) = reader.read(client, &[port])?.remove(0) else {
            bail!(
                Path,
                "the counters of {port} cannot be cleared: {}",
                reader.why_unread(port).unwrap_or("it has no LID")
            );
        };
        answer.map_err(unanswered)
    };

    let mut reader = CounterReader::default();
    let before = read(client, &mut reader)?;
    if let Some(record) = body.port.take() {
        body.port = Some(record.counted(&Some(Ok(before.clone()))));
    }
    let record = body.change.insert(ChangeRecord {
        dry_run: job.dry_run,
        steps: vec![],
        reset_needed: false,
        after: None,
    });
    if job.dry_run {
        body.notes.push("Dry run: nothing was cleared.".into());
        return Ok(());
    }

    if let Some(Err(failure)) = reader.clear(client, port)? {
        return Err(unanswered(failure));
    }
    let after = read(client, &mut reader)?;
    // Traffic and errors go on meanwhile, so the counters need not be zero. One that fell is proof enough.
    let any_fell = after.since(&before).was_cleared;
    record.after = Some(PortRecord::new(port, job.show_keys).counted(&Some(Ok(after))));
    if before.has_errors() && !any_fell {
        bail!(
            Other,
            "clear changed nothing on {port}: its agent acknowledged the Set, but no counter fell"
        );
    }
    Ok(())
}
