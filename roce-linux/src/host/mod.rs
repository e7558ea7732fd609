//! Reads a node's settings, and the processes on it.

pub mod cgroup_paths;
pub mod cgroups;
pub mod counters;
mod dcqcn;
pub mod interface;
pub mod inventory;
pub mod job;
pub mod jobs;
pub mod kernel_log;
pub mod lldp;
mod model;
mod owner;
mod pci;
mod subnets;
mod system;

pub use crate::configfs::Configfs;
pub use owner::{owner_in_cgroup, owner_of, started_by};
pub use system::{
    complete_settings, read_settings, read_settings_with_pods, take_snapshot,
    take_snapshot_with_pods,
};
