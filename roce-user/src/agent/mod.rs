//! The parts of the daemon that run beside its main loop.

mod keeper;
mod policy_file;

pub use keeper::{Keeper, News, Upkeep};
pub use policy_file::PolicyFile;
