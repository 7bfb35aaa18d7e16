//! Stored reports as tables, plots and verdicts.
