//! Taking callers for as long as the process lives.

use std::sync::Arc;

use rustix::process::{Resource, getrlimit, setrlimit};

use super::schedule::MAX_FLOWS_OF_A_RANK;
use crate::control::{Channel, Greeting, Listener};
use crate::model::error::{Result, error};

/// Runs `serve` on a thread of its own for each caller that is rdmabench.
pub fn spawn_accept_loop(
    mut listener: Listener,
    serve: impl Fn(Channel) + Send + Sync + 'static,
) -> Result<()> {
    let serve = Arc::new(serve);
    let accept_loop = move || {
        while let Ok(caller) = listener.poll(drop) {
            // Each serving thread holds a reference, so this counts them.
            let has_room = Arc::strong_count(&serve) <= 2 * MAX_FLOWS_OF_A_RANK;
            if has_room && let Some((channel, Greeting::Native)) = caller {
                let serve = serve.clone();
                let _ = std::thread::Builder::new().spawn(move || serve(channel));
            }
        }
    };
    let started = std::thread::Builder::new().spawn(accept_loop);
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
