//! Reads a node's settings, and the processes on it.

pub mod interface;
pub mod inventory;
pub mod job;
mod owner;
mod system;

pub use inventory::Configfs;
pub use owner::owner_of;
pub use system::{read_settings, take_snapshot};
