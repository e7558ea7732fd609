//! Naming the cause, from each kind of evidence.

mod fabrics;
mod nodes;
mod prometheus;
mod simulated;
