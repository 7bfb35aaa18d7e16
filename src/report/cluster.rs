//! The document of a cluster run.
