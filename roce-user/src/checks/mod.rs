//! Pure functions from flows and counters to findings.

pub mod episodes;
pub mod nic;
pub mod queue_pairs;
mod sflow;
pub mod traffic;
