//! Taking callers for as long as the process lives.

use std::sync::Arc;

use rustix::process::{Resource, getrlimit, setrlimit};

use super::schedule::MAX_FLOWS_OF_A_RANK;
use crate::control::{Channel, Greeting, Listener};
use crate::model::error::{Result, error};

/// Runs `visit` on a thread of its own for each caller that is rdmabench.
pub fn keep(mut listener: Listener, visit: impl Fn(Channel) + Send + Sync + 'static) -> Result<()> {
    let visit = Arc::new(visit);
    let doorman = move || {
        while let Ok(caller) = listener.poll(drop) {
            // Each visitor holds a reference, so this counts them.
            if let Some((channel, Greeting::Native)) =
                caller.filter(|_| Arc::strong_count(&visit) <= 2 * MAX_FLOWS_OF_A_RANK)
            {
                let visit = visit.clone();
                let _ = std::thread::Builder::new().spawn(move || visit(channel));
            }
        }
    };
    let started = std::thread::Builder::new().spawn(doorman);
    started.map(drop).map_err(|cause| {
        error!(
            Resource,
            "cannot start a thread: {cause}; raise `ulimit -u`"
        )
    })
}

/// The usual soft limit of 1024 is too few for a socket to each rank. Returns the limit now in force.
pub fn allow_many_files() -> u64 {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    let _ = setrlimit(Resource::Nofile, limit);
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

pub fn own_host() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}
