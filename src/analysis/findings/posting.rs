//! Findings about how an end reached its adapter.

use super::{Code, sides};
use crate::model::report::{End, Finding, Run};

pub fn findings(run: &Run) -> Vec<Finding> {
    let mut found: Vec<Finding> = sides(run)
        .filter_map(|side| direct_path_failed(side.end))
        .collect();
    // With --loopback both ends check one adapter, and fail alike.
    found.dedup_by(|one, other| one.message == other.message);
    found
}

fn direct_path_failed(end: &End) -> Option<Finding> {
    let features = end.features.as_ref()?;
    if !features.direct_check_failed {
        return None;
    }
    let host = &end.host;
    let reason = features
        .not_direct_because
        .as_deref()
        .unwrap_or("the direct path failed its check");
    let finding = Finding::new(
        Code::DirectPathFailed,
        format!(
            "{host} posted through the provider, which costs more CPU for each message: {reason}"
        ),
        "the figures hold for the provider; check the adapter with --posting wr --verify, and if that passes, \
         report this as a fault of rdmabench with the JSON report",
    );
    Some(finding.with("host", host.as_str()).with("reason", reason))
}
