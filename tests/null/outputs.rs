//! A result survives any signal, and any state of its outputs.
