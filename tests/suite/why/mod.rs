//! Naming the cause, from each kind of evidence.

mod fabrics;
mod inputs;
mod jobs;
mod nodes;
mod simulated;
mod tables;
