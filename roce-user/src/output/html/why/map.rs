//! The involved nodes in tiers, with the causes and the spread of their pauses drawn on them.

use std::collections::{BTreeMap, BTreeSet};

use minijinja::{Value, context};
use roce_diagnose::explain::{Answer, Involved, MOST_FOLLOWED, Part, Topology};
use roce_model::Place;
use roce_model::text::{printable, some_of};
use roce_model::timeline::{NodeId, PortId};

use super::WIDTH;

/// So many boxes of a tier stay legible. The rest become one.
const MOST_IN_TIER: usize = 12;
const TIER_HEIGHT: f64 = 110.0;
const WIDEST_BOX: f64 = 160.0;
const BETWEEN_BOXES: f64 = 6.0;
const LETTER_WIDTH: f64 = 7.8;

/// Its class in `why.css`.
fn class(part: Part) -> &'static str {
    match part {
        Part::Place => "cause",
        Part::Signal => "signal",
        Part::Culprit => "culprit",
        Part::Sender => "sender",
        Part::Candidate => "candidate",
        Part::Victim | Part::Paused => "victim",
        Part::Neighbour | Part::Finding | Part::None => "calm",
    }
}

pub fn values(topology: &Topology<'_>, answer: &Answer, involved: &Involved) -> Option<Value> {
    let timeline = topology.timeline;
    let mut tiers: BTreeMap<u8, Vec<NodeId>> = BTreeMap::new();
    involved
        .nodes
        .keys()
        .for_each(|&node| tiers.entry(topology.tier(node)).or_default().push(node));
    let part = |node: NodeId| involved.nodes[&node].part;
    if involved.nodes.len() < 2 {
        return None;
    }
    let widest = tiers.values().map(Vec::len).max()?.min(MOST_IN_TIER + 1);
    let box_width = (WIDTH / widest as f64 - BETWEEN_BOXES).min(WIDEST_BOX).floor();
    let height = TIER_HEIGHT * (tiers.len() - 1) as f64 + 56.0;
    let mut places: BTreeMap<NodeId, (f64, f64)> = BTreeMap::new();
    let mut boxes = Vec::new();
    for (row, mut nodes) in tiers.into_values().rev().enumerate() {
        nodes.sort_by_key(|&node| part(node));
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
            boxes.push(node_box(at(column), part(node), name, name));
        }
        if let Some(&worst) = rest.first() {
            let title = some_of(rest.iter().map(|&node| &timeline.nodes[node].name), MOST_IN_TIER);
            let name = format!("{}{} more", rest.len(), if involved.is_cut { "+" } else { "" });
            boxes.push(node_box(at(nodes.len()), part(worst), &name, &title));
            places.extend(rest.iter().map(|&node| (node, at(nodes.len()))));
        }
    }
    Some(context! {
        height,
        boxes,
        box_width,
        letters => (box_width / LETTER_WIDTH) as usize,
        lines => lines(topology, involved, &places),
        badges => badges(topology, answer, &places, box_width),
    })
}

fn node_box((x, y): (f64, f64), part: Part, name: &str, title: &str) -> Value {
    // It is cut to its box by the letters that are shown.
    context! { x, y, name => printable(name).into_owned(), title, class => class(part) }
}

/// One for each pair of boxes, however many links they stand for.
fn lines(
    topology: &Topology<'_>,
    involved: &Involved,
    places: &BTreeMap<NodeId, (f64, f64)>,
) -> Value {
    let mut parts: BTreeMap<PortId, Part> = BTreeMap::new();
    for &(port, it) in involved.ports.iter().filter(|(_, it)| it.cause.is_some()) {
        let known = parts.entry(topology.lower_end(port)).or_insert(it.part);
        *known = it.part.min(*known);
    }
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
                parts.get(&port).copied().unwrap_or(Part::None),
                [from.0, from.1, to.0, to.1].map(|at| at as u32),
            ));
        }
    }
    lines.into_iter().rev().map(|(part, ends)| (class(part), ends)).collect()
}

/// Each cause's number, and where it is drawn.
fn badges(
    topology: &Topology<'_>,
    answer: &Answer,
    places: &BTreeMap<NodeId, (f64, f64)>,
    box_width: f64,
) -> Value {
    let corner = |node| places.get(&node).map(|(x, y)| (x + box_width / 2.0, y - 14.0));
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
        .zip(answer.causes.iter().take(MOST_FOLLOWED).map(|cause| cause.place))
        .filter_map(badge)
        .collect()
}
