//! The tiers of a fabric, and the ways that a flow can take through it.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::net::IpAddr;
use std::rc::Rc;

use roce_model::timeline::{NodeId, PortId, Role, Timeline};

const UNREACHED: u8 = u8::MAX;
/// So many switches' distances are remembered.
const MOST_CACHED: usize = 4096;

pub struct Topology<'a> {
    pub timeline: &'a Timeline,
    /// Hops from the nearest host.
    tiers: Vec<u8>,
    distances: RefCell<HashMap<NodeId, Rc<[u8]>>>,
}

impl<'a> Topology<'a> {
    pub fn of(timeline: &'a Timeline) -> Self {
        let mut topology = Self { timeline, tiers: Vec::new(), distances: RefCell::default() };
        let hosts =
            (0..timeline.nodes.len()).filter(|&node| timeline.nodes[node].role == Role::Host);
        topology.tiers = topology.hops_from(hosts);
        topology
    }

    /// Hosts pass nothing on.
    fn hops_from(&self, starts: impl Iterator<Item = NodeId>) -> Vec<u8> {
        let mut hops = vec![UNREACHED; self.timeline.nodes.len()];
        let mut queue: VecDeque<NodeId> = starts.collect();
        queue.iter().for_each(|&node| hops[node] = 0);
        while let Some(node) = queue.pop_front() {
            for next in self.ports_of(node).filter_map(|port| self.next_node(port)) {
                if hops[next] == UNREACHED
                    && hops[node] < UNREACHED - 1
                    && self.timeline.nodes[next].role == Role::Switch
                {
                    hops[next] = hops[node] + 1;
                    queue.push_back(next);
                }
            }
        }
        hops
    }

    /// 0 for a host, 1 for a leaf, and so on. A switch with no way to a host counts as a leaf.
    pub fn tier(&self, node: NodeId) -> u8 {
        if self.tiers[node] == UNREACHED { 1 } else { self.tiers[node] }
    }

    pub fn node(&self, port: PortId) -> NodeId {
        self.timeline.ports[port].node
    }

    pub fn next_node(&self, port: PortId) -> Option<NodeId> {
        Some(self.node(self.timeline.peer(port)?))
    }

    pub fn ports_of(&self, node: NodeId) -> impl Iterator<Item = PortId> + use<'a> {
        self.timeline.nodes[node].ports.iter().copied()
    }

    /// The ports of other nodes that send to `node`.
    pub fn inputs_of(&self, node: NodeId) -> impl Iterator<Item = PortId> + use<'a> {
        let timeline = self.timeline;
        self.ports_of(node).filter_map(|port| timeline.peer(port))
    }

    /// The host that `port` sends to.
    pub fn host_behind(&self, port: PortId) -> Option<PortId> {
        self.timeline.peer(port).filter(|&peer| self.timeline.is_host(peer))
    }

    pub fn leads_up(&self, port: PortId) -> bool {
        self.next_node(port).is_some_and(|next| self.tier(next) > self.tier(self.node(port)))
    }

    pub fn uplinks(&self, node: NodeId) -> impl Iterator<Item = PortId> {
        self.ports_of(node).filter(|&port| self.leads_up(port))
    }

    /// The links that could carry the same traffic between switches, with this one among them.
    pub fn parallel(&self, port: PortId) -> Vec<PortId> {
        let Some(next) = self.next_node(port) else { return vec![port] };
        if self.leads_up(port) {
            return self.uplinks(self.node(port)).collect();
        }
        let tier = self.tier(self.node(port));
        self.inputs_of(next).filter(|&other| self.tier(self.node(other)) == tier).collect()
    }

    /// A link is named by its lower end.
    pub fn lower_end(&self, port: PortId) -> PortId {
        let height = |port| (self.tier(self.node(port)), port);
        self.timeline.peer(port).filter(|&peer| height(peer) < height(port)).unwrap_or(port)
    }

    /// The switch of the host that has `address`.
    pub fn leaf_of(&self, address: IpAddr) -> Option<NodeId> {
        self.next_node(self.timeline.port_at(address)?)
    }

    /// Every link on a shortest way between two hosts. ECMP takes one of the ways, and no counter
    /// says which.
    pub fn way(&self, src: IpAddr, dst: IpAddr) -> Vec<PortId> {
        let mut links = Vec::from_iter(self.timeline.port_at(src));
        if let Some((from, to)) = self.leaf_of(src).zip(self.leaf_of(dst)) {
            links.extend(self.between(from, to));
        }
        links.extend(self.timeline.port_at(dst).and_then(|host| self.timeline.peer(host)));
        links
    }

    fn between(&self, from: NodeId, to: NodeId) -> Vec<PortId> {
        let mut links = Vec::new();
        if from == to || self.timeline.nodes[from].ports.len() == 1 {
            return links;
        }
        let hops = self.hops_to(to);
        let mut level = BTreeSet::from([from]);
        while !level.is_empty() {
            let gets_closer = |port: &PortId| {
                let here = hops[self.node(*port)];
                self.next_node(*port).is_some_and(|next| here != UNREACHED && hops[next] < here)
            };
            let onward: Vec<PortId> =
                level.iter().flat_map(|&node| self.ports_of(node)).filter(gets_closer).collect();
            level = onward.iter().filter_map(|&port| self.next_node(port)).collect();
            links.extend(onward);
        }
        links
    }

    fn hops_to(&self, node: NodeId) -> Rc<[u8]> {
        let mut cache = self.distances.borrow_mut();
        if cache.len() >= MOST_CACHED {
            cache.clear();
        }
        cache.entry(node).or_insert_with(|| self.hops_from([node].into_iter()).into()).clone()
    }

    /// A test of whether traffic between two hosts may cross any of `links`.
    pub fn crossing(
        &self,
        links: impl IntoIterator<Item = PortId>,
    ) -> impl FnMut(IpAddr, IpAddr) -> bool {
        let links: HashSet<PortId> = links.into_iter().collect();
        let mut between_leaves = HashMap::new();
        move |src, dst| {
            let last = self.timeline.port_at(dst).and_then(|host| self.timeline.peer(host));
            if [self.timeline.port_at(src), last].iter().flatten().any(|end| links.contains(end)) {
                return true;
            }
            let Some((from, to)) = self.leaf_of(src).zip(self.leaf_of(dst)) else { return false };
            let crosses = || self.between(from, to).iter().any(|link| links.contains(link));
            *between_leaves.entry((from, to)).or_insert_with(crosses)
        }
    }
}
