//! Reads a node's settings, and the processes on it.

pub mod cgroup_paths;
mod dcqcn;
pub mod interface;
pub mod inventory;
pub mod job;
pub mod lldp;
pub mod mlnx_qos;
mod owner;
mod pci;
mod subnets;
mod system;

pub use inventory::Configfs;
pub use owner::{owner_in_cgroup, owner_of, started_by};
pub use system::{read_settings, take_snapshot};
