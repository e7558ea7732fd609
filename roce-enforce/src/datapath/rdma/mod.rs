//! The verbs kprobe, which brings the policy to queue pairs as they connect.
//!
//! It reads the datapath's own rules, and its ports are written to the same bank as the datapath's
//! interfaces. So one store swaps the policy for both.

mod maps;
mod notice;
mod own;
mod ports;
mod probe;
mod status;
mod steering;
mod steering_table;
mod upkeep;

pub(super) use maps::copy;
pub use maps::{Power, RdmaMaps, VerbsCounts};
pub use notice::ClassNotice;
pub use own::OwnProbe;
pub use ports::{RdmaPort, RdmaSettings, obeys_address_handles};
pub(super) use probe::MAP_NAMES;
pub use probe::{NO_MODULE, VerbsProbe};
pub use status::{ProbeState, RdmaStatus};
pub use steering::SteeringStatus;
pub(super) use upkeep::ProbeUpkeep;
pub use upkeep::Unavailable;
