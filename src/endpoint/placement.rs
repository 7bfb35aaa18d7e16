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

/// What one worker needs of its placement.
pub struct Demand {
    pub adapter_node: Option<u32>,
    /// A passive target runs no loop, and so claims no core.
    pub is_busy: bool,
}

pub fn assign(
    local: &LocalOptions,
    workers: &[Demand],
    notes: &mut Vec<Note>,
) -> Result<Vec<Placement>> {
    let named_cores = local.cores.as_deref();
    // With no more cores named than workers, the workers take them in the order given.
    let takes_in_order = named_cores.is_some_and(|named| named.len() <= workers.len());
    let mut placements = Vec::new();
    for (index, worker) in workers.iter().enumerate() {
        let mut candidates = TOPOLOGY.candidates(named_cores, local.numa, worker.adapter_node)?;
        if candidates.is_empty() {
            bail!(
                Resource,
                "cannot read this process's cpuset, so no worker can be pinned"
            );
        }
        let core_by_turn = candidates[index % candidates.len()];
        if takes_in_order {
            candidates = vec![core_by_turn];
        }
        let mut placement = Placement {
            core: core_by_turn,
            node: memory_node(local.numa, worker.adapter_node),
            shared: false,
            _claim: None,
        };
        if worker.is_busy {
            placement.claim_first_free(&candidates);
        }
        placements.push(placement);
    }

    let busy = workers.iter().filter(|worker| worker.is_busy).count();
    let cores = TOPOLOGY.candidates(named_cores, local.numa, None)?.len();
    let any_shared = placements.iter().any(|placement| placement.shared);
    if busy > cores {
        notes.push(Note::Warning(format!(
            "{busy} threads are more than the {cores} cores available, so they share cores and \
             the rate may be low"
        )));
    } else if any_shared {
        notes.push(Note::Warning(
            "a worker shares its core with another rdmabench worker, so the rate may be low".into(),
        ));
    }
    // When no core is left for the other threads, every worker must give way to them.
    if any_shared || busy >= TOPOLOGY.cores.len() {
        for placement in &mut placements {
            placement.shared = true;
        }
    }
    Ok(placements)
}

impl Placement {
    /// Moves to the first core that no other worker holds. If all are held, it stays and shares.
    fn claim_first_free(&mut self, candidates: &[Core]) {
        for core in candidates {
            if let Some(claim) = core.claim() {
                self.core = *core;
                self._claim = Some(claim);
                return;
            }
        }
        self.shared = true;
    }
}

fn memory_node(numa: Numa, adapter_node: Option<u32>) -> Option<Node> {
    match numa {
        Numa::Node(number) => Some(Node {
            number,
            strict: true,
        }),
        Numa::Adapter => adapter_node.map(|number| Node {
            number,
            strict: false,
        }),
        Numa::Anywhere => None,
    }
}
