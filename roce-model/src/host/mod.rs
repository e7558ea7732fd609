//! A node: its RDMA ports, their settings, and its queue pairs.

mod drivers;
mod owner;
mod queue_pair;
mod snapshot;
pub mod vocabulary;

use std::collections::BTreeMap;

pub use owner::{Library, Owner};
pub use queue_pair::{Connection, Life, QpState, QpType, QueuePair, Witness};
pub use snapshot::{
    Dcb, Dcqcn, ForcedClass, Gid, Kernel, Netdev, Pcie, Port, Snapshot, Subnet, Tcp, Vlan,
};

/// Counters by their driver's names. Those of a netdev are "NETDEV/NAME".
pub type Raw = BTreeMap<String, u64>;
