//! Seeded mixes of legal flags, held to the invariants of docs/measuring.md.
