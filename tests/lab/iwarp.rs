//! The tests over Soft-iWARP.
