//! The fabric in tiers, with the causes and the spread of their pauses drawn on it.

use std::collections::{BTreeMap, BTreeSet};

use minijinja::{Value, context};
use roce_diagnose::explain::{Answer, Topology};
use roce_model::Place;
use roce_model::timeline::{NodeId, PortId, Timeline};

use super::WIDTH;

/// So many boxes of a tier stay legible. The rest become one.
const MOST_IN_TIER: usize = 12;
const MOST_CAUSES: usize = 5;
const TIER_HEIGHT: f64 = 110.0;
const BOX_WIDTH: f64 = 78.0;

/// How a node or a link is drawn. The first is on top.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Highlight {
    Cause,
    Paused,
    Candidate,
    Calm,
}

impl Highlight {
    fn class(self) -> &'static str {
        ["cause", "paused", "candidate", "calm"][self as usize]
    }
}

#[derive(Default)]
struct Highlights {
    /// With the order in which they were first named.
    nodes: BTreeMap<NodeId, (Highlight, usize)>,
    links: BTreeMap<PortId, Highlight>,
}

impl Highlights {
    fn of(topology: &Topology<'_>, answer: &Answer) -> Self {
        let mut highlights = Self::default();
        for cause in answer.causes.iter().take(MOST_CAUSES) {
            highlights.mark(topology, cause.place, Highlight::Cause);
            cause
                .spread
                .iter()
                .for_each(|&port| highlights.mark(topology, Place::Link(port), Highlight::Paused));
            cause
                .candidates
                .iter()
                .for_each(|&place| highlights.mark(topology, place, Highlight::Candidate));
        }
        highlights
    }

    fn mark(&mut self, topology: &Topology<'_>, place: Place, highlight: Highlight) {
        let nodes = match place {
            Place::Link(port) => {
                let known = self.links.entry(topology.lower_end(port)).or_insert(highlight);
                *known = highlight.min(*known);
                [Some(topology.node(port)), topology.next_node(port)]
            }
            Place::Port(port) => [Some(topology.node(port)), None],
            Place::Node(node) => [Some(node), None],
            Place::Unknown => [None, None],
        };
        for node in nodes.into_iter().flatten() {
            let order = self.nodes.len();
            let (known, _) = self.nodes.entry(node).or_insert((highlight, order));
            *known = highlight.min(*known);
        }
    }

    fn of_node(&self, node: NodeId) -> (Highlight, usize) {
        self.nodes.get(&node).copied().unwrap_or((Highlight::Calm, usize::MAX))
    }
}

pub fn values(timeline: &Timeline, answer: &Answer) -> Option<Value> {
    let topology = Topology::of(timeline);
    let highlights = Highlights::of(&topology, answer);
    let mut tiers: BTreeMap<u8, Vec<NodeId>> = BTreeMap::new();
    for node in (0..timeline.nodes.len()).filter(|&node| !timeline.nodes[node].name.is_empty()) {
        tiers.entry(topology.tier(node)).or_default().push(node);
    }
    if tiers.is_empty() {
        return None;
    }
    let height = TIER_HEIGHT * (tiers.len() - 1) as f64 + 56.0;
    let mut places: BTreeMap<NodeId, (f64, f64)> = BTreeMap::new();
    let mut boxes = Vec::new();
    for (row, mut nodes) in tiers.into_values().rev().enumerate() {
        nodes.sort_by_key(|&node| highlights.of_node(node));
        let rest = nodes.split_off(nodes.len().min(MOST_IN_TIER));
        // Nodes are placed under their switches, so that few lines cross.
        let above = |node: NodeId| {
            topology
                .ports_of(node)
                .filter_map(|port| places.get(&topology.next_node(port)?))
                .map(|(x, _)| *x as u32)
                .min()
        };
        nodes.sort_by_key(|&node| (above(node), node));
        let columns = nodes.len() + usize::from(!rest.is_empty());
        let at = |column: usize| {
            (WIDTH * (column as f64 + 0.5) / columns as f64, 30.0 + TIER_HEIGHT * row as f64)
        };
        for (column, &node) in nodes.iter().enumerate() {
            places.insert(node, at(column));
            let name = &timeline.nodes[node].name;
            boxes.push(node_box(at(column), highlights.of_node(node).0, name, name));
        }
        if let Some(&worst) = rest.first() {
            let touched = rest.iter().filter(|node| highlights.nodes.contains_key(node)).count();
            let title = format!("{} more, of which the causes reach {touched}", rest.len());
            let name = format!("{} more", rest.len());
            boxes.push(node_box(at(nodes.len()), highlights.of_node(worst).0, &name, &title));
            places.extend(
                rest.iter()
                    .filter(|node| highlights.nodes.contains_key(node))
                    .map(|&node| (node, at(nodes.len()))),
            );
        }
    }
    Some(context! {
        height,
        boxes,
        box_width => BOX_WIDTH,
        lines => lines(&topology, &highlights, &places),
        badges => badges(&topology, answer, &places),
    })
}

fn node_box((x, y): (f64, f64), highlight: Highlight, name: &str, title: &str) -> Value {
    context! { x, y, name, title, class => highlight.class() }
}

/// One for each pair of boxes, however many links they stand for.
fn lines(
    topology: &Topology<'_>,
    highlights: &Highlights,
    places: &BTreeMap<NodeId, (f64, f64)>,
) -> Value {
    let mut lines = BTreeSet::new();
    for port in places
        .keys()
        .flat_map(|&node| topology.ports_of(node))
        .filter(|&port| topology.lower_end(port) == port)
    {
        if let Some((from, to)) = places
            .get(&topology.node(port))
            .zip(topology.next_node(port).and_then(|next| places.get(&next)))
        {
            lines.insert((
                highlights.links.get(&port).copied().unwrap_or(Highlight::Calm),
                [from.0, from.1, to.0, to.1].map(|at| at as u32),
            ));
        }
    }
    lines.into_iter().rev().map(|(highlight, ends)| (highlight.class(), ends)).collect()
}

/// Each cause's number, and where it is drawn.
fn badges(
    topology: &Topology<'_>,
    answer: &Answer,
    places: &BTreeMap<NodeId, (f64, f64)>,
) -> Value {
    let corner = |node| places.get(&node).map(|(x, y)| (x + BOX_WIDTH / 2.0, y - 14.0));
    let middle = |port| {
        let (from, to) =
            (places.get(&topology.node(port))?, places.get(&topology.next_node(port)?)?);
        Some(((from.0 + to.0) / 2.0, (from.1 + to.1) / 2.0))
    };
    let badge = |(number, place): (usize, Place)| {
        let (x, y) = match place {
            Place::Link(port) => middle(port).or(corner(topology.node(port)))?,
            Place::Port(port) => corner(topology.node(port))?,
            Place::Node(node) => corner(node)?,
            Place::Unknown => return None,
        };
        Some((number, x, y))
    };
    (1..)
        .zip(answer.causes.iter().take(MOST_CAUSES).map(|cause| cause.place))
        .filter_map(badge)
        .collect()
}
