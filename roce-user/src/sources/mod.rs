//! The live sources. Each counts into the same ledger.

pub mod bpf;
pub mod evidence;
pub mod mirror;
pub mod nic;
pub mod probe;
pub mod sflow;
pub mod sniffer;
