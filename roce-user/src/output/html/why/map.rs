//! The fabric in tiers, with the causes and the spread of their pauses drawn on it.

use std::collections::{BTreeMap, BTreeSet};

use roce_diagnose::explain::{Answer, Topology};
use roce_model::Place;
use roce_model::timeline::{NodeId, PortId, Timeline};

use super::{WIDTH, escape, legend, short};

/// So many boxes of a tier stay legible. The rest become one.
const MOST_IN_TIER: usize = 12;
const MOST_CAUSES: usize = 5;
const TIER_HEIGHT: f64 = 110.0;
const BOX_WIDTH: f64 = 78.0;

/// How a node or a link is drawn. The first is on top.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    Cause,
    Paused,
    Candidate,
    Calm,
}

impl Part {
    fn class(self) -> &'static str {
        ["cause", "paused", "candidate", "calm"][self as usize]
    }
}

#[derive(Default)]
struct Parts {
    /// With the order in which they were first named.
    nodes: BTreeMap<NodeId, (Part, usize)>,
    links: BTreeMap<PortId, Part>,
}

impl Parts {
    fn of(topology: &Topology<'_>, answer: &Answer) -> Self {
        let mut parts = Self::default();
        for cause in answer.causes.iter().take(MOST_CAUSES) {
            parts.mark(topology, cause.place, Part::Cause);
            cause
                .spread
                .iter()
                .for_each(|&port| parts.mark(topology, Place::Link(port), Part::Paused));
            cause.candidates.iter().for_each(|&place| parts.mark(topology, place, Part::Candidate));
        }
        parts
    }

    fn mark(&mut self, topology: &Topology<'_>, place: Place, part: Part) {
        let nodes = match place {
            Place::Link(port) => {
                let known = self.links.entry(topology.lower_end(port)).or_insert(part);
                *known = part.min(*known);
                [Some(topology.node(port)), topology.next_node(port)]
            }
            Place::Port(port) => [Some(topology.node(port)), None],
            Place::Node(node) => [Some(node), None],
            Place::Unknown => [None, None],
        };
        for node in nodes.into_iter().flatten() {
            let order = self.nodes.len();
            let (known, _) = self.nodes.entry(node).or_insert((part, order));
            *known = part.min(*known);
        }
    }

    fn of_node(&self, node: NodeId) -> (Part, usize) {
        self.nodes.get(&node).copied().unwrap_or((Part::Calm, usize::MAX))
    }
}

pub fn draw(fabric: &Timeline, answer: &Answer) -> String {
    let topology = Topology::of(fabric);
    let parts = Parts::of(&topology, answer);
    let mut tiers: BTreeMap<u8, Vec<NodeId>> = BTreeMap::new();
    for node in (0..fabric.nodes.len()).filter(|&node| !fabric.nodes[node].name.is_empty()) {
        tiers.entry(topology.tier(node)).or_default().push(node);
    }
    if tiers.is_empty() {
        return String::new();
    }
    let height = TIER_HEIGHT * (tiers.len() - 1) as f64 + 56.0;
    let mut places: BTreeMap<NodeId, (f64, f64)> = BTreeMap::new();
    let mut boxes = String::new();
    for (row, mut nodes) in tiers.into_values().rev().enumerate() {
        nodes.sort_by_key(|&node| parts.of_node(node));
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
            boxes += &node_box(
                at(column),
                parts.of_node(node).0,
                &fabric.nodes[node].name,
                &fabric.nodes[node].name,
            );
        }
        if let Some(&worst) = rest.first() {
            let touched = rest.iter().filter(|node| parts.nodes.contains_key(node)).count();
            let title = format!("{} more, of which the causes reach {touched}", rest.len());
            boxes += &node_box(
                at(nodes.len()),
                parts.of_node(worst).0,
                &format!("{} more", rest.len()),
                &title,
            );
            places.extend(
                rest.iter()
                    .filter(|node| parts.nodes.contains_key(node))
                    .map(|&node| (node, at(nodes.len()))),
            );
        }
    }
    let key =
        legend([("cause", "the cause"), ("paused", "paused by it"), ("candidate", "a candidate")]);
    format!(
        "<svg class=\"map\" viewBox=\"0 0 {WIDTH} {height}\" role=\"img\" aria-label=\"The fabric\">{}{boxes}{}</svg>{key}",
        lines(&topology, &parts, &places),
        numbers(&topology, answer, &places)
    )
}

fn node_box((x, y): (f64, f64), part: Part, name: &str, title: &str) -> String {
    format!(
        "<g><title>{}</title><rect class=\"{}\" x=\"{:.0}\" y=\"{:.0}\" width=\"{BOX_WIDTH}\" height=\"26\" rx=\"4\"/><text x=\"{x:.0}\" y=\"{:.0}\">{}</text></g>",
        escape(title),
        part.class(),
        x - BOX_WIDTH / 2.0,
        y - 13.0,
        y + 4.0,
        short(name, 10)
    )
}

/// One for each pair of boxes, however many links they stand for.
fn lines(topology: &Topology<'_>, parts: &Parts, places: &BTreeMap<NodeId, (f64, f64)>) -> String {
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
                parts.links.get(&port).copied().unwrap_or(Part::Calm),
                [from.0, from.1, to.0, to.1].map(|at| at as u32),
            ));
        }
    }
    let line = |(part, [x1, y1, x2, y2]): &(Part, [u32; 4])| {
        format!(
            "<line class=\"{}\" x1=\"{x1}\" y1=\"{y1}\" x2=\"{x2}\" y2=\"{y2}\"/>",
            part.class()
        )
    };
    lines.iter().rev().map(line).collect()
}

fn numbers(
    topology: &Topology<'_>,
    answer: &Answer,
    places: &BTreeMap<NodeId, (f64, f64)>,
) -> String {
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
        Some(format!(
            "<circle class=\"cause\" cx=\"{x:.0}\" cy=\"{y:.0}\" r=\"10\"/><text class=\"number\" x=\"{x:.0}\" y=\"{:.0}\">{number}</text>",
            y + 4.0
        ))
    };
    (1..)
        .zip(answer.causes.iter().take(MOST_CAUSES).map(|cause| cause.place))
        .filter_map(badge)
        .collect()
}
