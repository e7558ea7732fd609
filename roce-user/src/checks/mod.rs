//! Pure functions from flows, snapshots and configurations to findings.

pub mod datapath;
mod entity;
pub mod episodes;
mod finding;
pub mod fleet;
pub mod host;
pub mod job;
mod listing;
pub mod manifest;
pub mod nic;
pub mod queue_pairs;
mod script;
mod sflow;
pub mod switch;
pub mod traffic;

pub use entity::Entity;
pub use finding::{Finding, Status, any_fail, worst_first};
use listing::Findings;
pub use listing::{Listing, abridge};
