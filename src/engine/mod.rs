//! The loops. Every test is a pump that keeps queues full, or a ping-pong built from two pumps.

mod credits;
mod crew;
mod extras;
mod gauge;
mod idle;
mod pacer;
mod ping_pong;
mod pump;
mod stream;
mod verify;
mod window;
mod worker;

pub use crew::{Crew, Flow, run};
pub use worker::{Ledger, Round, Tally};

/// Why a worker stopped. It is small and wordless, since making it must cost the loops nothing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Completion { status: u32, vendor_error: u32 },
    Post { errno: i32 },
    BrokenCq,
    Corrupt { queue: u32, sequence: u64, offset: usize, expected: u8, found: u8 },
    Unpinned { core: u32 },
    Panic,
}
