//! All the evidence that `why` is given, on one topology and one time axis.

mod builder;
mod counters;
mod job;
mod names;
mod transfer;

use std::net::IpAddr;

pub use builder::{Builder, Draft, Standing};
pub use counters::{Counter, Counters, Step, Witness};
use foldhash::HashMap;
pub use job::{Collective, Event, Job, JobError, Process};
pub use transfer::Transfer;

use crate::probe::Probed;
use crate::{Finding, Span};

/// A position in [`Timeline::nodes`].
pub type NodeId = usize;
/// A position in [`Timeline::ports`]. It also stands for the direction of the link that leaves there.
pub type PortId = usize;

/// Nodes and ports are in the order of their names, whatever the order of the inputs was.
#[derive(Debug, Default)]
pub struct Timeline {
    pub nodes: Vec<Node>,
    pub ports: Vec<Port>,
    pub transfers: Vec<Transfer>,
    pub job: Job,
    pub probed: Vec<Probed>,
    /// The symptoms that each input shows by itself.
    pub findings: Vec<Finding>,
    /// What could not be seen, in sentences.
    pub unseen: Vec<String>,
    /// Whether a source gave only a part of what it has.
    pub is_partial: bool,
    /// An input that was given could not be used.
    pub lacks_input: bool,
    addresses: HashMap<IpAddr, PortId>,
    names: HashMap<String, NodeId>,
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
    pub settings: Settings,
    /// By their start.
    pub steps: Vec<Step>,
}

/// What a port's configuration says about RoCE's priority.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub megabits: Option<u64>,
    pub ecn: Option<Ecn>,
    pub is_lossless: Option<bool>,
    /// What is known to hold a NIC back, such as a narrow PCIe link.
    pub handicap: Option<Handicap>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ecn {
    Off,
    /// The queue marks from so many bytes on.
    From(u64),
}

#[derive(Clone, Debug)]
pub struct Handicap {
    pub what: String,
    pub fix: crate::Fix,
}

impl Settings {
    /// Takes from `more` what this does not know.
    pub fn fill(&mut self, more: Self) {
        self.megabits = self.megabits.or(more.megabits);
        self.ecn = self.ecn.or(more.ecn);
        self.is_lossless = self.is_lossless.or(more.is_lossless);
        self.handicap = self.handicap.take().or(more.handicap);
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

    /// From the first count to the last.
    pub fn span(&self) -> Option<Span> {
        let steps =
            self.ports.iter().flat_map(|port| &port.steps).filter(|step| step.seconds > 0.0);
        let transfers = self.transfers.iter().map(|transfer| transfer.span);
        steps.map(|step| step.span).chain(transfers).reduce(Span::join)
    }
}
