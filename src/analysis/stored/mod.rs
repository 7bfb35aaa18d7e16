//! Reports that were read back from files, and the questions asked of them.

mod cluster;
mod corrections;
pub mod documents;
pub mod facts;
mod figures;
mod run;
pub mod thin;

pub use cluster::StoredCluster;
pub use documents::Documents;
pub use figures::*;
pub use run::*;
