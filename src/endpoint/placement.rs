//! Each worker's core and memory node.

use crate::host::cores::{Claim, Core, TOPOLOGY};
use crate::memory::Node;
use crate::model::error::{Result, bail};
use crate::model::note::Note;
use crate::model::spec::{LocalOptions, Numa};

pub struct Placement {
    pub core: Core,
    pub node: Option<Node>,
    /// Whether other threads need the core too, so that the worker must give way when idle.
    pub shared: bool,
    _claim: Option<Claim>,
}

/// Seats one worker for each entry, which holds its adapter's node and whether it will be busy.
pub fn assign(
    local: &LocalOptions,
    workers: &[(Option<u32>, bool)],
    notes: &mut Vec<Note>,
) -> Result<Vec<Placement>> {
    let busy = workers.iter().filter(|(_, busy)| *busy).count();
    let (mut placements, mut doubled) = (Vec::<Placement>::new(), 0);
    for (index, &(adapter_node, busy)) in workers.iter().enumerate() {
        let mut cores = TOPOLOGY.candidates(local.cores.as_deref(), local.numa, adapter_node)?;
        if cores.is_empty() {
            bail!(
                Resource,
                "cannot read this process's cpuset, so no worker can be pinned"
            );
        }
        if local
            .cores
            .as_ref()
            .is_some_and(|named| named.len() <= workers.len())
        {
            cores = vec![cores[index % cores.len()]];
        }
        let claimed = cores
            .iter()
            .filter(|_| busy)
            .find_map(|core| Some((*core, core.claim()?)));
        let shared = busy && claimed.is_none();
        let (core, claim) = claimed.map_or((cores[index % cores.len()], None), |(core, claim)| {
            (core, Some(claim))
        });
        doubled += usize::from(shared);
        let node = match local.numa {
            Numa::Node(number) => Some(Node {
                number,
                strict: true,
            }),
            Numa::Adapter => adapter_node.map(|number| Node {
                number,
                strict: false,
            }),
            Numa::Anywhere => None,
        };
        placements.push(Placement {
            core,
            node,
            shared,
            _claim: claim,
        });
    }
    let cores = TOPOLOGY
        .candidates(local.cores.as_deref(), local.numa, None)?
        .len();
    if busy > cores {
        notes.push(Note::Warning(format!("{busy} threads are more than the {cores} cores available, so they share cores and the rate may be low")));
    } else if doubled > 0 {
        notes.push(Note::Warning(
            "a worker shares its core with another rdmabench worker, so the rate may be low".into(),
        ));
    }
    if doubled > 0 || busy >= TOPOLOGY.cores.len() {
        placements
            .iter_mut()
            .for_each(|placement| placement.shared = true);
    }
    Ok(placements)
}
