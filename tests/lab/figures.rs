//! Figures on slow and lossy links, and faults of single QPs and rails.
