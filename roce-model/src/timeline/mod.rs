//! All the evidence of any number of nodes, on one topology and one time axis.

mod builder;
mod collective;
mod event;
mod job;
mod joining;
mod log_ends;
mod log_times;
mod machine;
mod names;
mod raw;
mod readings;
mod step;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

pub use builder::{Builder, LinkTrust, MachineHandle, PortHandle};
pub use collective::{Call, CallKind, CallTiming, Collective, Operation, ProcessGroup};
pub use event::{Errno, Event};
use foldhash::HashMap;
pub use job::{JobError, JobLogs, JobProcess, Library, UsedDevice, is_link_local, is_routable};
pub use machine::Machine;
pub use raw::{RawEnds, RawReading};
pub use step::{PackedValues, Packer, Step, StepSource};

use crate::flows::{Origin, Pause, Pauser};
use crate::{Entity, Gap, Ledger, Metric, Span, Values, host, probe};

/// The time of a reading that does not tell its own.
pub const NO_TIME: f64 = 0.0;

/// A position in [`Timeline::nodes`].
pub type NodeId = usize;
/// A position in [`Timeline::ports`]. It also stands for the direction of the link that leaves there.
pub type PortId = usize;

/// Nodes and ports are in the order of their names, whatever the order of the inputs was.
#[derive(Debug, Default)]
pub struct Timeline {
    pub nodes: Vec<Node>,
    pub ports: Vec<Port>,
    pub machines: Vec<Machine>,
    pub traffic: SeenTraffic,
    pub job: JobLogs,
    pub probed: Vec<probe::Path>,
    /// What the inputs could not show.
    pub gaps: Vec<Gap>,
    addresses: HashMap<IpAddr, PortId>,
    names: HashMap<String, NodeId>,
}

/// The flows, by their packets or as an agent recorded them.
#[derive(Debug, Default)]
pub struct SeenTraffic {
    /// What `read` would make of the captures.
    pub captures: Ledger,
    /// The captures that were taken on a host, with its address.
    pub capture_hosts: BTreeMap<Origin, IpAddr>,
    pub recorded: Vec<RecordedFlow>,
}

impl SeenTraffic {
    /// The host on whose link a captured pause was sent.
    pub fn host_at(&self, pause: &Pause) -> Option<IpAddr> {
        match pause.pauser {
            Pauser::Host(host) => Some(host),
            Pauser::Switch { facing } => facing.or(self.capture_hosts.get(&*pause.origin).copied()),
            Pauser::Unknown => None,
        }
    }
}

/// What a flow counted while it had trouble.
#[derive(Debug)]
pub struct RecordedFlow {
    pub src: IpAddr,
    pub dst: IpAddr,
    pub dest_qp: Option<u32>,
    pub span: Span,
    /// How much of the span was counted.
    pub seconds: f64,
    pub counts: Values,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Host,
    Switch,
}

#[derive(Debug)]
pub struct Node {
    /// Empty for the switch of a host whose neighbour is not known.
    pub name: String,
    pub role: Role,
    /// Otherwise the role is guessed from its links.
    pub is_role_known: bool,
    pub ports: Vec<PortId>,
}

#[derive(Debug, Default)]
pub struct Port {
    pub node: NodeId,
    /// Empty where only an address is known.
    pub name: String,
    pub peer: Option<PortId>,
    pub addresses: Vec<IpAddr>,
    pub settings: PortSettings,
    /// By their start.
    pub steps: Vec<Step>,
    /// Its counters since they started, if they were read only once.
    pub totals: Option<PackedValues>,
    /// Only with [`Builder::keeps_raw`].
    pub raw: Option<Box<RawEnds>>,
}

impl Port {
    /// The latest speed that is known, which is 0 for a link that is down.
    pub fn last_megabits(&self) -> Option<u64> {
        let speed = Metric::SpeedMbps.into();
        let latest = self.steps.iter().rfind(|step| step.counts.columns().contains(&speed));
        latest.and_then(|step| step.counts.unpack().get(speed)).or(self.settings.megabits)
    }

    /// Whether any of `metrics` was ever known here.
    pub fn counts(&self, metrics: &[Metric]) -> bool {
        let mut columns = self.steps.iter().flat_map(|step| step.counts.columns());
        columns.any(|series| metrics.contains(&series.metric))
    }
}

/// What a port's configuration says about RoCE's priority.
#[derive(Clone, Debug, Default)]
pub struct PortSettings {
    /// Where no step tells the speed of its own time.
    pub megabits: Option<u64>,
    /// At a switch: the number of RoCE's queue.
    pub queue: Option<u8>,
    /// At a switch: the number of the priority group that holds RoCE on its way in.
    pub priority_group: Option<u8>,
    pub ecn: Option<Ecn>,
    pub is_lossless: Option<bool>,
    /// All that a host or an sFlow agent says of the port.
    pub device: Option<Arc<host::Port>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ecn {
    Off,
    /// The queue marks from so many bytes on.
    From(u64),
}

impl PortSettings {
    /// Takes from `more` what this does not know.
    pub fn fill(&mut self, more: Self) {
        self.megabits = self.megabits.or(more.megabits);
        self.queue = self.queue.or(more.queue);
        self.priority_group = self.priority_group.or(more.priority_group);
        self.ecn = self.ecn.or(more.ecn);
        self.is_lossless = self.is_lossless.or(more.is_lossless);
        self.device = self.device.take().or(more.device);
    }
}

impl Timeline {
    pub fn port_at(&self, address: IpAddr) -> Option<PortId> {
        self.addresses.get(&address).copied()
    }

    /// By any name that it was given under.
    pub fn node_named(&self, name: &str) -> Option<NodeId> {
        self.names.get(&name.to_lowercase()).copied()
    }

    /// A port of `node`, by its own name or by that of its device or interface.
    pub fn port_named(&self, node: NodeId, name: &str) -> Option<PortId> {
        self.nodes[node].ports.iter().copied().find(|&port| {
            let Port { name: own, settings, .. } = &self.ports[port];
            own == name || settings.device.iter().flat_map(|it| it.names()).any(|it| it == name)
        })
    }

    pub fn node_of(&self, port: PortId) -> &Node {
        &self.nodes[self.ports[port].node]
    }

    pub fn is_host(&self, port: PortId) -> bool {
        self.node_of(port).role == Role::Host
    }

    pub fn peer(&self, port: PortId) -> Option<PortId> {
        self.ports[port].peer
    }

    pub fn hosts(&self) -> impl Iterator<Item = PortId> {
        (0..self.ports.len()).filter(|port| self.is_host(*port))
    }

    /// "leaf2 Ethernet0", or "h06" for a host that has only this port.
    pub fn label(&self, port: PortId) -> String {
        let node = self.node_of(port);
        let name = &self.ports[port].name;
        if node.name.is_empty() {
            let host = self.peer(port).map(|host| self.label(host)).unwrap_or_default();
            return format!("the switch port of {host}");
        }
        if name.is_empty() || node.role == Role::Host && node.ports.len() == 1 {
            return node.name.clone();
        }
        format!("{} {name}", node.name)
    }

    /// "leaf0 Ethernet12 to spine0 Ethernet0".
    pub fn link_label(&self, port: PortId) -> String {
        match self.peer(port) {
            Some(peer) if self.node_of(port).name.is_empty() => {
                format!("the link of {}", self.label(peer))
            }
            Some(peer) if !self.node_of(peer).name.is_empty() => {
                format!("the link from {} to {}", self.label(port), self.label(peer))
            }
            _ => format!("the link of {}", self.label(port)),
        }
    }

    /// The host that has an address, or else the address.
    pub fn label_of(&self, address: IpAddr) -> String {
        self.port_at(address).map_or_else(|| address.to_string(), |port| self.label(port))
    }

    pub fn entity(&self, port: PortId) -> Entity {
        let node = Some(self.node_of(port).name.clone());
        Entity::Port { node, port: self.ports[port].name.clone() }
    }

    /// Whether a source gave only a part of what it has.
    pub fn is_partial(&self) -> bool {
        self.gaps.iter().any(|gap| matches!(gap, Gap::PartialAnswer { .. }))
    }

    /// Whether an input that was given could not be used, or not all of it.
    pub fn lacks_input(&self) -> bool {
        self.gaps.iter().any(|gap| {
            matches!(gap, Gap::Refused(_) | Gap::AfterDamage { .. } | Gap::Contradiction { .. })
        })
    }
}
