//! Naming the cause, from each kind of evidence.

mod fabrics;
mod inputs;
mod nodes;
mod prometheus;
mod simulated;
