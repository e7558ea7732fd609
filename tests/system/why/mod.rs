//! Naming the cause, from each kind of evidence.

mod fabrics;
mod nodes;
mod pastes;
mod perfetto;
mod prometheus;
mod simulated;
