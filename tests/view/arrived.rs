//! Every view and gate uses what arrived.
