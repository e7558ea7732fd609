//! The node itself: RDMA ports, their settings and counters, and queue pairs.

mod background;
pub mod btf;
mod counters;
pub mod dcb;
mod ethtool;
mod interface;
mod inventory;
pub mod job;
pub mod nldev;
mod owner;
mod probe;
mod qp_counters;
mod queue_pairs;
mod root;
pub mod routes;
mod sampler;
pub mod settings;
mod snapshot;
mod system;

pub use background::Background;
pub use counters::{COUNTERS, Counters, PRIORITY_COUNTERS, PortMeter, Raw};
pub use inventory::Configfs;
pub use owner::Owner;
pub use qp_counters::Selection;
pub use queue_pairs::QueuePair;
pub use root::Root;
pub use sampler::{Sample, Sampler, Scope};
pub use snapshot::{Dcb, Dcqcn, ForcedClass, Gid, Kernel, Netdev, Port, Snapshot, Tcp, Vlan};
