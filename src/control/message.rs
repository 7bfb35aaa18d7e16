//! What frames hold. docs/protocol.md has their order.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::connect::{CmPort, Keys};
use crate::error::Error;
use crate::host::select::Choice;
use crate::plan::Plan;
use crate::report::facts::TcpBaseline;
use crate::report::{End, EndOutcome, Latency};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Message {
    /// Null if the server has no secret.
    Challenge(Option<[u8; 32]>),
    Proof {
        nonce: [u8; 32],
        mac: Option<[u8; 32]>,
    },
    /// The server's own proof.
    Admitted(Option<[u8; 32]>),
    /// The client waits behind this many others.
    Queued(u32),
    /// The sender's ports, one per rail.
    Offer(Vec<Choice>),
    Test(Box<TestRequest>),
    Keys {
        keys: Vec<Keys>,
        cm_ports: Vec<CmPort>,
    },
    Connected(Box<End>),
    Ready,
    Go,
    /// A sign of life, four times a second.
    Beat(Progress),
    /// The sender has posted its last message of the round, and this many in all.
    Done(u64),
    Seen(Box<Seen>),
    BaselinePort(u16),
    Baseline(TcpBaseline),
    Bye,
    Failed(Error),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TestRequest {
    pub plan: Plan,
    /// The client's ports, now that it knows the server's.
    pub rails: Vec<Choice>,
    /// The test flags that the client was given, for the server to compare with its own.
    pub given: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    /// Completions of every kind in this round.
    pub completions: u64,
    /// Data packets that the sender's ports received while completions were not coming.
    pub packets: u64,
    /// The sender's window so far, which stands as the result if the sender dies.
    pub messages: u64,
    pub seconds: f64,
}

/// What one end saw in one round.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Seen {
    pub outcome: EndOutcome,
    pub latency: Option<Latency>,
    pub loaded_latency: Option<Latency>,
    pub verified: u64,
}

impl Message {
    /// For saying what came in place of what was expected.
    pub fn name(&self) -> String {
        format!("{self:?}").chars().take_while(char::is_ascii_alphabetic).collect()
    }
}
