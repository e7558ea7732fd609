//! The parts of the daemon that run beside its main loop.

mod episode_program;
mod keeper;
mod policy_file;

pub use episode_program::EpisodeProgram;
pub use keeper::{Keeper, News, Upkeep};
pub use policy_file::PolicyFile;
