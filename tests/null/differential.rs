//! What the installed perftest runs, the ib_* names run.
