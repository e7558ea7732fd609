//! Pure functions from flows, snapshots and configurations to findings.

pub mod datapath;
pub mod episodes;
mod finding;
pub mod fleet;
pub mod host;
pub mod job;
pub mod manifest;
pub mod nic;
pub mod queue_pairs;
mod script;
pub mod switch;
pub mod traffic;

use finding::Condensed;
pub use finding::{Finding, Status, any_fail, condense};
