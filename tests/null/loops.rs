//! Every loop keeps its deadlines.
