//! Taking callers for as long as the process lives.

use std::sync::Arc;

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

pub fn own_host() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}
