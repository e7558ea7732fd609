//! The tiers of a fabric, and the ways that a flow can take through it.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::net::IpAddr;
use std::rc::Rc;

use roce_model::timeline::{NodeId, PortId, Role, Timeline};
use roce_model::{Metric, Span};

use super::fit;
use super::ranks::{RankPart, Ranks};

const UNREACHED: u8 = u8::MAX;
/// So many switches' distances are remembered.
const MOST_CACHED: usize = 4096;

pub struct Topology<'a> {
    pub timeline: &'a Timeline,
    /// See [`super::Question::not_rails`].
    pub not_rails: BTreeSet<PortId>,
    /// Hops from the nearest host.
    tiers: Vec<u8>,
    /// For each switch, the first of all that it is linked to, directly or through other switches.
    planes: Vec<Option<NodeId>>,
    /// The planes that have a switch above their leaves. Others may be joined out of view.
    with_spines: HashSet<NodeId>,
    distances: RefCell<HashMap<NodeId, Rc<[u8]>>>,
    /// When each link carried traffic, or `None` if its bytes are not counted.
    uses: RefCell<HashMap<PortId, Option<Vec<Span>>>>,
    ranks: OnceCell<Ranks>,
    /// The part of each slow port, at each of its speeds.
    parts: RefCell<HashMap<(PortId, u64), Option<RankPart>>>,
}

impl<'a> Topology<'a> {
    pub fn of(timeline: &'a Timeline) -> Self {
        let mut topology = Self {
            timeline,
            not_rails: BTreeSet::new(),
            tiers: Vec::new(),
            planes: vec![None; timeline.nodes.len()],
            with_spines: HashSet::new(),
            distances: RefCell::default(),
            uses: RefCell::default(),
            ranks: OnceCell::new(),
            parts: RefCell::default(),
        };
        let hosts =
            (0..timeline.nodes.len()).filter(|&node| timeline.nodes[node].role == Role::Host);
        topology.tiers = topology.hops_from(hosts);
        (0..timeline.nodes.len()).for_each(|node| topology.flood_plane(node));
        topology
    }

    fn flood_plane(&mut self, first: NodeId) {
        let mut open = vec![first];
        while let Some(node) = open.pop() {
            if self.timeline.nodes[node].role == Role::Switch && self.planes[node].is_none() {
                self.planes[node] = Some(first);
                self.with_spines.extend((self.tier(node) > 1).then_some(first));
                open.extend(self.ports_of(node).filter_map(|port| self.next_node(port)));
            }
        }
    }

    /// It stands for all the switches that the link of `port` is known to lead to.
    pub fn plane(&self, port: PortId) -> Option<NodeId> {
        self.planes[self.node(port)].or_else(|| self.planes[self.next_node(port)?])
    }

    /// Whether two links are known to be of separate fabrics.
    pub fn are_apart(&self, one: PortId, other: PortId) -> bool {
        let whole = |port| self.plane(port).filter(|plane| self.with_spines.contains(plane));
        whole(one).zip(whole(other)).is_some_and(|(one, other)| one != other)
    }

    /// Both ends of a link, as far as they are known.
    pub fn ends(&self, link: PortId) -> impl Iterator<Item = PortId> + Clone + use<> {
        [Some(link), self.timeline.peer(link)].into_iter().flatten()
    }

    /// Whether `link` may have carried traffic around that time. An idle one loses nobody's packets.
    pub fn was_in_use(&self, link: PortId, span: Option<Span>) -> bool {
        const BYTES: &[Metric] = &[Metric::RxBytes, Metric::TxBytes];
        let ports = || self.ends(link).map(|end| &self.timeline.ports[end]);
        let with = |metrics: &[Metric]| -> Vec<Span> {
            let steps = ports().flat_map(|port| &port.steps);
            steps
                .filter(|step| step.counts.unpack().max(metrics) > Some(0))
                .map(|it| it.span)
                .collect()
        };
        let mut uses = self.uses.borrow_mut();
        let times = uses.entry(link).or_insert_with(|| {
            if ports().any(|port| port.counts(BYTES)) {
                return Some(Span::merged(with(BYTES), 0.0));
            }
            let is_down = ports().any(|port| port.last_megabits() == Some(0));
            is_down.then(|| Span::merged(with(&[Metric::LinkDowns]), 0.0))
        });
        times.as_ref().is_none_or(|times| fit::is_among(span, times))
    }

    pub(super) fn part_of(&self, host: PortId, speed: u64) -> Option<RankPart> {
        let ranks = self.ranks.get_or_init(|| Ranks::of(self.timeline));
        let part = || ranks.part_of(self.timeline, host, speed as f64);
        *self.parts.borrow_mut().entry((host, speed)).or_insert_with(part)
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
