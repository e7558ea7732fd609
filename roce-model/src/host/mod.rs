//! A node: its RDMA ports, their settings, and its queue pairs.

mod drivers;
mod link;
mod linux;
mod owner;
mod queue_pair;
mod snapshot;
pub mod vocabulary;
pub mod wanted;

use std::collections::BTreeMap;

pub use drivers::{CongestionControl, Driver, Stage};
pub use link::{Buffers, Dcb, Dcqcn, Neighbour, Netdev};
pub use linux::Linux;
pub use owner::{Library, Owner};
pub use queue_pair::{Connection, Life, QpState, QpType, QueuePair, Witness};
pub use snapshot::{
    ForcedClass, Gid, GpuDirect, GpuPath, Kernel, Pcie, Port, Snapshot, Subnet, Tcp, Vlan,
};

/// Counters by their driver's names. Those of a netdev are "NETDEV/NAME".
pub type Raw = BTreeMap<String, u64>;
