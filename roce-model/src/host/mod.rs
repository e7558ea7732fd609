//! A node: its RDMA ports, their settings, and its queue pairs.

mod counter_set;
mod drivers;
pub mod identity;
mod link;
mod linux;
mod out_of_reach;
mod owner;
pub mod pasted;
mod port_filter;
mod queue_pair;
pub use port_filter::PortFilter;
mod snapshot;
mod tenant;
pub mod vocabulary;
pub mod wanted;

use std::collections::BTreeMap;

pub use counter_set::{CounterSet, EcnCounting};
pub use drivers::{CongestionControl, CounterSets, Datagrams, Driver, FlowLabels, Stage};
pub use link::{Buffers, Dcb, Dcqcn, Fec, Neighbour, Netdev};
pub use linux::Linux;
pub use out_of_reach::OutOfReach;
pub use owner::{Library, Owner};
pub use queue_pair::{Activity, Connection, Life, QpState, QpType, QueuePair, Witness};
pub use snapshot::{
    ForcedClass, Gid, GpuDirect, GpuPath, Kernel, Pcie, PcieControl, Port, ReversePath, Snapshot,
    Subnet, Tcp, Vlan,
};
pub use tenant::{CgroupPlace, Pod, Scheduler, SlurmJob, Tenant, cgroup_names, pod_uid};

/// Counters by their driver's names. Those of a netdev are "NETDEV/NAME".
pub type Raw = BTreeMap<String, u64>;
