//! The verbs probe, which brings the policy to queue pairs as they connect.
//!
//! It reads the datapath's own rules, and its ports are written to the same bank as the datapath's
//! interfaces. So one store swaps the policy for both.

mod maps;
mod notice;
mod ports;
mod probe;
mod status;
mod upkeep;

pub use maps::{Counts, Power, RdmaMaps};
pub use notice::Notice;
pub use ports::{RdmaPort, RdmaSettings};
pub(super) use probe::MAP_NAMES;
pub use probe::{NO_MODULE, Probe};
pub use status::{ProbeState, RdmaStatus};
pub use upkeep::Unavailable;
pub(super) use upkeep::Upkeep;
