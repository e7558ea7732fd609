//! The RDMA ports' own counters, and their queue pairs.

pub mod counters;
mod probe;
mod qp_counters;
mod queue_pairs;
mod sampler;

pub use counters::{COUNTERS, Counters, PRIORITY_COUNTERS, PortMeter};
pub use qp_counters::Selection;
pub use sampler::{Sample, Sampler, Scope};
