//! Host files as launchers and schedulers write them.
