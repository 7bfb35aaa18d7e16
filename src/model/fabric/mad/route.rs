//! Directed routes, which reach a node whether or not it has a LID.

use crate::model::error::{Error, bail};

/// The port to leave by at each node, starting with the local one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct DirectedRoute(Vec<u8>);

impl DirectedRoute {
    pub const MAX_HOPS: usize = 63;

    pub fn ports(&self) -> &[u8] {
        &self.0
    }

    /// One hop further, unless the packet has no room for it.
    pub fn through(&self, port: u8) -> Option<Self> {
        (self.0.len() < Self::MAX_HOPS).then(|| Self([&self.0[..], &[port]].concat()))
    }

    /// The route to the node before the last, unless this is the local node.
    pub fn back(&self) -> Option<Self> {
        self.0.split_last().map(|(_, rest)| Self(rest.into()))
    }
}

impl std::str::FromStr for DirectedRoute {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let hops: Result<Vec<u8>, _> = text.split(',').map(|hop| hop.trim().parse()).collect();
        match hops.as_deref() {
            Ok([0, ports @ ..]) if ports.len() > Self::MAX_HOPS => {
                bail!(
                    Usage,
                    "a directed route has at most {} hops, and this one has {}",
                    Self::MAX_HOPS,
                    ports.len()
                )
            }
            Ok([0, ports @ ..]) if ports.iter().all(|port| (1..255).contains(port)) => {
                Ok(Self(ports.into()))
            }
            _ => bail!(
                Usage,
                "'{text}' is not a directed route; write 0 for this host, then the port (1 to 254) to leave by at \
                 each node, such as 0,1,8"
            ),
        }
    }
}

impl std::fmt::Display for DirectedRoute {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "0")?;
        self.0.iter().try_for_each(|port| write!(out, ",{port}"))
    }
}
