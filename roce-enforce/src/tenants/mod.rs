//! What happens as a scheduler starts a job: the job waits until its rule is in force, and gets its
//! libraries' variables.
//!
//! Whoever calls this lets the job start whatever comes of it.

mod barrier;
pub mod slurm;
mod variables;

pub use barrier::{Barrier, wait_until_in_force};
pub use variables::{policy_here, variables};
