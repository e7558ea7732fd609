//! The nodes and ports that an answer is about, out of all that the inputs have.

use std::collections::{BTreeMap, HashSet};

use roce_model::baseline::Measure;
use roce_model::timeline::{NodeId, PortId, Timeline};
use roce_model::{Cause, Entity, Finding, Place, Span, Status};

use super::{Answer, Topology, course};

/// So many causes are followed, and so many of each list of theirs. Nobody reads more, and a
/// fabric full of faults would otherwise be involved as a whole.
pub const MOST_FOLLOWED: usize = 8;
const MOST_IN_LIST: usize = 64;
/// Inputs with no more host ports than two large nodes have are about all of those.
const FEW_PORTS: usize = 16;

/// What a port or a node has to do with a cause. The closest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    /// The cause is there.
    Place,
    /// Its counters show the cause.
    Signal,
    /// The far end of the link of one of those two.
    Neighbour,
    Culprit,
    Sender,
    Candidate,
    Victim,
    /// The cause's pauses reach it.
    Paused,
    /// It has a finding that no cause explains.
    Finding,
    /// Nothing, but the inputs have hardly any other.
    None,
}

#[derive(Clone, Copy, Debug)]
pub struct Involvement {
    pub part: Part,
    /// Its position among the answer's causes.
    pub cause: Option<usize>,
}

pub struct Involved {
    /// Each cause's closest port comes before any cause's second, so that the start of the list
    /// tells of them all.
    pub ports: Vec<(PortId, Involvement)>,
    /// Those of the causes.
    pub nodes: BTreeMap<NodeId, Involvement>,
    /// Whether the causes name more than these.
    pub is_cut: bool,
}

impl Involved {
    pub fn of(topology: &Topology<'_>, answer: &Answer) -> Self {
        let timeline = topology.timeline;
        let mut ranked = Vec::new();
        let mut nodes: BTreeMap<NodeId, Involvement> = BTreeMap::new();
        for (at, cause) in answer.causes.iter().enumerate().take(MOST_FOLLOWED) {
            let mut seen = HashSet::new();
            for (part, node, port) in named_by(topology, cause) {
                if timeline.nodes[node].name.is_empty() {
                    continue;
                }
                let new = Involvement { part, cause: Some(at) };
                let known = nodes.entry(node).or_insert(new);
                if part < known.part {
                    *known = new;
                }
                if let Some(port) = port.filter(|port| seen.insert(*port)) {
                    ranked.push(((part > Part::Neighbour, seen.len(), at), (port, new)));
                }
            }
        }
        ranked.sort_by_key(|(rank, _)| *rank);
        let mut ports: Vec<_> = ranked.into_iter().map(|(_, port)| port).collect();
        let of_no_cause = |part| move |port| (port, Involvement { part, cause: None });
        let wrong = answer.others.iter().filter(|finding| finding.status <= Status::Warn);
        let found = wrong.filter_map(|finding| port_of(timeline, finding));
        ports.extend(found.take(MOST_IN_LIST).map(of_no_cause(Part::Finding)));
        let is_nic = |port: &PortId| timeline.node_of(*port).ports.contains(port);
        let nics: Vec<PortId> = timeline.hosts().filter(is_nic).take(FEW_PORTS + 1).collect();
        if nodes.is_empty() && nics.len() <= FEW_PORTS {
            ports.extend(nics.into_iter().map(of_no_cause(Part::None)));
        }
        let mut seen = HashSet::new();
        ports.retain(|(port, _)| seen.insert(*port));
        let is_long = |it: &Cause| {
            let lists = [&it.culprits, &it.senders, &it.victims].map(Vec::len);
            lists
                .into_iter()
                .chain([it.candidates.len(), it.spread.len()])
                .any(|it| it > MOST_IN_LIST)
        };
        let is_cut = answer.causes.len() > MOST_FOLLOWED || answer.causes.iter().any(is_long);
        Self { ports, nodes, is_cut }
    }
}

/// The closest first.
fn named_by(topology: &Topology<'_>, cause: &Cause) -> Vec<(Part, NodeId, Option<PortId>)> {
    let timeline = topology.timeline;
    let at = |part, port: PortId| (part, topology.node(port), Some(port));
    let of_place = |part, place| match place {
        Place::Link(link) => topology.ends(link).map(|end| at(part, end)).collect(),
        Place::Port(port) => vec![at(part, port)],
        Place::Node(node) => vec![(part, node, None)],
        Place::Unknown => Vec::new(),
    };
    let mut named = of_place(Part::Place, cause.place);
    let changed = cause.onset.iter().flat_map(|change| change.ports.iter().copied());
    let signals = cause.signal.map(|(port, _)| port).into_iter().chain(changed);
    named.extend(signals.take(MOST_IN_LIST).map(|port| at(Part::Signal, port)));
    if let Place::Node(node) = cause.place
        && named.len() == 1
        && timeline.nodes[node].ports.len() <= FEW_PORTS
    {
        named.extend(topology.ports_of(node).map(|port| at(Part::Place, port)));
    }
    let peers: Vec<PortId> =
        named.iter().filter_map(|(.., port)| timeline.peer((*port)?)).collect();
    named.extend(peers.into_iter().map(|peer| at(Part::Neighbour, peer)));
    let lists = [
        (Part::Culprit, &cause.culprits, Measure::Cnps),
        (Part::Sender, &cause.senders, Measure::Cnps),
        (Part::Victim, &cause.victims, Measure::Loss),
    ];
    for (part, entities, sign) in lists {
        named.extend(entities.iter().take(MOST_IN_LIST).filter_map(|entity| match entity {
            Entity::Flow { src, .. } => Some(at(part, timeline.port_at((*src)?)?)),
            Entity::Node { node } => {
                let node = timeline.node_named(node)?;
                Some((part, node, rail_of(topology, cause, node, sign)))
            }
            _ => None,
        }));
    }
    let candidates = cause.candidates.iter().take(MOST_IN_LIST);
    named.extend(candidates.flat_map(|&place| of_place(Part::Candidate, place)));
    named.extend(cause.spread.iter().take(MOST_IN_LIST).map(|&port| at(Part::Paused, port)));
    named.sort_by_key(|(part, ..)| *part);
    named
}

/// The port for which `cause` names a host: the one that its pauses reach, or else the one at which
/// `sign` grew most in its time. `None` if none stands out.
fn rail_of(topology: &Topology<'_>, cause: &Cause, node: NodeId, sign: Measure) -> Option<PortId> {
    let timeline = topology.timeline;
    if let [only] = timeline.nodes[node].ports[..] {
        return Some(only);
    }
    let is_near =
        |port: &PortId| cause.place.port().is_none_or(|it| !topology.are_apart(it, *port));
    let rises = topology.ports_of(node).filter(is_near);
    let rises = rises.map(|port| (port, rise(timeline, port, sign, cause.span)));
    let paused = || cause.spread.iter().copied().find(|&port| topology.node(port) == node);
    let risen = || Some(rises.filter(|it| it.1 > 0.0).max_by(|a, b| a.1.total_cmp(&b.1))?.0);
    paused().or_else(risen)
}

/// How much more of `measure` was counted in a second of `span` than in one of the other time.
fn rise(timeline: &Timeline, port: PortId, measure: Measure, span: Option<Span>) -> f64 {
    let mut sums = [(0.0, 0.0); 2];
    for (step, counts) in course::counting(timeline, port, measure) {
        let middle = Span::at(step.span.start.midpoint(step.span.end));
        let (count, seconds) = &mut sums[usize::from(span.is_none_or(|it| it.overlaps(middle)))];
        *count += measure.count(&counts).unwrap_or(0) as f64;
        *seconds += step.seconds;
    }
    let [outside, inside] =
        sums.map(|(count, seconds)| if seconds > 0.0 { count / seconds } else { 0.0 });
    inside - outside
}

/// The port that a finding of an answer is about, if it is about one.
fn port_of(timeline: &Timeline, finding: &Finding) -> Option<PortId> {
    let [Entity::Node { node }, Entity::Port { port: name, .. } | Entity::Named { name }, ..] =
        &finding.subjects[..]
    else {
        return None;
    };
    timeline.port_named(timeline.node_named(node)?, name)
}
