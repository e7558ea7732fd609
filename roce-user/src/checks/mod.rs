//! Pure functions from flows, snapshots and configurations to findings.

mod finding;
pub mod traffic;

pub use finding::{Finding, Status, any_fail, condense};
