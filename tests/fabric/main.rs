//! `port`, `path` and `fabric` against ibsim and opensm. What ibsim gets wrong is tested in `src/fabric/tests`.

#[path = "../common/mod.rs"]
mod common;

mod path;
mod port;
mod simulator;
mod stock;
mod sweep;
mod watch;
