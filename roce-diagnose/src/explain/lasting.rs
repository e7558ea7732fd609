//! Joins the causes of all slices, so that one fault is one cause.

use std::collections::{BTreeMap, BTreeSet};

use roce_model::text::count;
use roce_model::timeline::{NodeId, PortId, Role};
use roce_model::{Cause, CauseId, Confidence, Entity, Place, Span};

use super::fit::{Footprint, Site};
use super::onset::Presence;
use super::{Fall, MOST_IN_FULL, Topology, by_rank, course, is_measured};
use crate::thresholds::{CLOCK_SLACK, LASTING_SLICES, PORTS_OF_ONE_FAULT, SHORTEST_SLICE};

/// A cause, with where and when it was seen.
pub struct Seen {
    pub cause: Cause,
    pub footprint: Footprint,
    pub presence: Presence,
    /// In how many slices.
    slices: usize,
    /// Throughput was compared with another time, and was no lower.
    pub is_cost_unseen: bool,
}

impl Seen {
    pub fn new(topology: &Topology<'_>, cause: Cause) -> Self {
        Self::with(Footprint::of(topology, &cause), cause)
    }

    pub fn with(footprint: Footprint, cause: Cause) -> Self {
        let precision = cause.span.map_or(0.0, Span::seconds);
        let presence = Presence { spans: Vec::from_iter(cause.span), precision, absent: 0.0 };
        Self { cause, footprint, presence, slices: 1, is_cost_unseen: false }
    }

    /// Whether it is a cause whatever its impact turns out to be.
    pub fn is_firm(&self) -> bool {
        let Cause { id, confidence, needs_impact, .. } = self.cause;
        confidence != Confidence::Possible
            && !needs_impact
            && (!id.is_congestion() || self.slices >= LASTING_SLICES)
    }

    /// The worse of the two speaks for both.
    fn join(&mut self, Self { mut cause, footprint, presence, slices, .. }: Self) {
        self.footprint.join(footprint);
        self.slices += slices;
        for span in presence.spans {
            match self.presence.spans.last_mut() {
                Some(last) if span.start <= last.end => *last = last.join(span),
                _ => self.presence.spans.push(span),
            }
        }
        let known = &mut self.cause;
        let span = known.span.into_iter().chain(cause.span).reduce(Span::join);
        if (cause.confidence, -cause.weight) < (known.confidence, -known.weight) {
            std::mem::swap(known, &mut cause);
        }
        known.span = span;
        known.needs_impact &= cause.needs_impact;
        if !matches!(known.place, Place::Link(_) | Place::Port(_)) && !cause.victims.is_empty() {
            let victims = BTreeSet::from_iter(known.victims.drain(..).chain(cause.victims));
            known.victims = victims.into_iter().collect();
        }
    }
}

/// The causes of all slices so far.
#[derive(Default)]
pub struct Lasting(BTreeMap<(CauseId, Place), Vec<Seen>>);

impl Lasting {
    pub fn add(&mut self, seen: Seen) {
        let Cause { id, place, span, .. } = seen.cause;
        let alike = self.0.entry((id, place)).or_default();
        // With no place, it is the same cause only if it goes on, or has something in common.
        let is_same =
            |known: &&mut Seen| {
                place != Place::Unknown
                    || known.cause.span.zip(span).is_some_and(|(known, new)| {
                        known.start < new.start && known.end >= new.start
                    })
                    || seen.footprint.sites().next().is_none()
                    || known.footprint.meets(&seen.footprint, None)
            };
        match alike.iter_mut().find(is_same) {
            Some(known) => known.join(seen),
            None => alike.push(seen),
        }
    }

    pub fn into_causes(self) -> Vec<Seen> {
        self.0.into_values().flatten().collect()
    }
}

/// Drops what harms nobody. `falls` are those in throughput, and `slices` is the number of all.
pub fn drop_harmless(
    topology: &Topology<'_>,
    all: &mut Vec<Seen>,
    falls: &[Fall],
    (slices, end): (usize, f64),
) {
    all.retain(|seen| {
        !is_passing(seen, slices, end)
            && !lacks_its_impact(seen, falls)
            && !was_idle(topology, seen)
    });
}

/// Flows meet now and then in any fabric, as when a checkpoint is written.
fn is_passing(
    Seen { cause, presence, slices: seen_in, is_cost_unseen, .. }: &Seen,
    slices: usize,
    end: f64,
) -> bool {
    let is_lasting = *seen_in >= LASTING_SLICES.min(slices)
        || presence.precision >= LASTING_SLICES as f64 * SHORTEST_SLICE;
    let has_ended =
        presence.spans.first().is_some_and(|it| it.end + 2.0 * presence.precision < end);
    let has_harm = !cause.spread.is_empty() || cause.impact.is_some();
    cause.id.is_congestion()
        && cause.signal.is_some()
        && !has_harm
        && (!is_lasting || has_ended && *is_cost_unseen)
}

fn lacks_its_impact(Seen { cause, presence, .. }: &Seen, falls: &[Fall]) -> bool {
    let fell_as_it_began = |span: Span| {
        let slack = 2.0 * presence.precision;
        span.seconds() <= slack + presence.precision
            || falls
                .iter()
                .any(|fall| (fall.span.start - span.start).abs() <= slack.max(2.0 * fall.precision))
    };
    cause.needs_impact && !(is_measured(cause) && cause.span.is_some_and(fell_as_it_began))
}

/// Whether it is a link of a host that had no work as it went down, as between two jobs.
fn was_idle(topology: &Topology<'_>, Seen { cause, .. }: &Seen) -> bool {
    let timeline = topology.timeline;
    let (CauseId::LinkDown, Some(onset)) = (cause.id, &cause.onset) else { return false };
    let node = match cause.place {
        Place::Link(link) => topology.node(link),
        Place::Node(node) => node,
        _ => return false,
    };
    let is_idle = |port| {
        let blocks = course::blocks(timeline, port);
        let before =
            &blocks[..blocks.partition_point(|block| block.span.end <= onset.time + CLOCK_SLACK)];
        matches!(before, [.., a, b] if !a.levels.is_in_use() && !b.levels.is_in_use())
    };
    let has_worked = |host| course::mean(&course::blocks(timeline, host)).is_some();
    timeline.nodes[node].role == Role::Host
        && topology.ports_of(node).all(is_idle)
        && topology.ports_of(node).any(has_worked)
}

/// Drops the marks and pauses that a better cause has set off.
pub fn drop_echoes(topology: &Topology<'_>, all: &mut Vec<Seen>) {
    all.sort_by(|a, b| by_rank(&a.cause, &b.cause));
    let is_echo = |(at, seen): (usize, &Seen)| {
        let id = seen.cause.id;
        let mut others =
            all.iter().enumerate().take(MOST_IN_FULL).filter(|(other, _)| *other != at);
        (id.is_congestion() || matches!(id, CauseId::PauseStorm | CauseId::EcnTooLate))
            && others.any(|(other, of)| is_echo_of(topology, seen, of, other < at))
    };
    let mut echoes = all.iter().enumerate().map(is_echo).collect::<Vec<bool>>().into_iter();
    all.retain(|_| echoes.next() == Some(false));
    drop_lesser_names(topology, all);
}

/// Of two causes that are one fault, the one that says more stays: an incast beside marks from out of
/// view, a lossy class beside loss with no place, and a link that came back slower beside its going down.
fn drop_lesser_names(topology: &Topology<'_>, all: &mut Vec<Seen>) {
    let link_of = |seen: &Seen| match seen.cause.place {
        Place::Link(port) | Place::Port(port) => Some(topology.lower_end(port)),
        _ => None,
    };
    let start = |seen: &Seen| Some(((seen.cause.id, link_of(seen)?), seen.cause.span?.start));
    let starts: BTreeMap<(CauseId, PortId), f64> = all.iter().filter_map(start).collect();
    let misclassed =
        all.iter().filter(|it| it.cause.id == CauseId::Mismarked).filter_map(|it| it.cause.signal);
    let misclassed: BTreeSet<Entity> =
        misclassed.map(|(host, _)| Entity::node(&topology.timeline.node_of(host).name)).collect();
    all.retain(|seen| {
        let start_of = |id| starts.get(&(id, link_of(seen)?));
        let is_at_once = |start: &f64| {
            let slack = 2.0 * seen.presence.precision;
            seen.cause
                .span
                .is_some_and(|it| (it.start - start).abs() <= slack && it.seconds() <= slack)
        };
        match seen.cause.id {
            CauseId::LossyLink if seen.cause.place == Place::Unknown => {
                !seen.cause.victims.iter().any(|it| misclassed.contains(it))
            }
            CauseId::Congestion => start_of(CauseId::Incast).is_none(),
            CauseId::LinkDown => {
                seen.cause.onset.is_none() || !start_of(CauseId::SlowLink).is_some_and(is_at_once)
            }
            _ => true,
        }
    });
}

fn is_echo_of(topology: &Topology<'_>, seen: &Seen, of: &Seen, is_better: bool) -> bool {
    let (Some(span), Some(its_span)) = (seen.cause.span, of.cause.span) else { return false };
    let slack = 2.0 * seen.presence.precision.max(of.presence.precision);
    let is_within = |own: &Span| {
        of.presence.within(own.widened(slack))
            >= (own.seconds() - 2.0 * slack).max(f64::MIN_POSITIVE)
    };
    if of.cause.confidence == Confidence::Possible || !seen.presence.spans.iter().all(is_within) {
        return false;
    }
    // As a fault begins or ends, a slice shows only a part of its signs.
    let is_an_edge = 2 * seen.slices <= of.slices
        && match seen.cause.place {
            Place::Link(port) | Place::Port(port) => {
                let sites = [Site::Link(port), Site::Port(port), Site::Node(topology.node(port))];
                sites.iter().any(|site| of.footprint.reaches(*site, Some(span)))
            }
            _ => !of.cause.spread.is_empty(),
        };
    // Traffic that a fault holds up or moves elsewhere is marked in new places.
    let began_with_it = is_better
        && (seen.cause.spread.is_empty() || seen.cause.id == CauseId::PauseStorm)
        && (seen.cause.onset.is_some() || seen.cause.signal.is_none() && seen.slices > 1)
        && of.cause.onset.is_some()
        && (span.start - its_span.start).abs() <= 2.0 * slack;
    is_an_edge || began_with_it
}

/// Makes one cause of those that most ports of a node have at one time.
pub fn join_by_node(topology: &Topology<'_>, all: &mut Vec<Seen>) {
    let timeline = topology.timeline;
    // A link that is down may be the fault of the node at either end.
    let nodes_of = |Seen { cause, .. }: &Seen| {
        let ends = match (cause.id, cause.place) {
            (CauseId::LinkDown, Place::Link(link)) => topology.ends(link).collect(),
            (
                CauseId::SlowReceiver | CauseId::SlowLink | CauseId::Mismarked,
                Place::Link(port) | Place::Port(port),
            ) if timeline.is_host(port) => vec![port],
            _ => Vec::new(),
        };
        let id = cause.id;
        ends.into_iter().map(move |end| (id, topology.node(end)))
    };
    let mut counts: BTreeMap<(CauseId, NodeId), usize> = BTreeMap::new();
    all.iter().flat_map(nodes_of).for_each(|key| *counts.entry(key).or_default() += 1);
    let is_most = |key: &(CauseId, NodeId)| {
        counts[key] >= PORTS_OF_ONE_FAULT && 2 * counts[key] >= timeline.nodes[key.1].ports.len()
    };
    let mut groups: BTreeMap<Option<(CauseId, NodeId)>, Vec<Seen>> = BTreeMap::new();
    for seen in all.drain(..) {
        let key = nodes_of(&seen).filter(is_most).max_by_key(|key| counts[key]);
        groups.entry(key).or_default().push(seen);
    }
    for (key, group) in groups {
        let spans = || group.iter().filter_map(|seen| seen.cause.span);
        let last_start = spans().map(|span| span.start).fold(f64::MIN, f64::max);
        match key {
            Some((_, node)) if group.len() > 1 && spans().all(|span| span.end >= last_start) => {
                all.extend(as_one(topology, node, group));
            }
            _ => all.extend(group),
        }
    }
}

fn as_one(topology: &Topology<'_>, node: NodeId, mut group: Vec<Seen>) -> Option<Seen> {
    let candidates: Vec<Place> = group.iter().map(|seen| seen.cause.place).collect();
    group.iter_mut().for_each(|seen| seen.cause.place = Place::Node(node));
    let spread = BTreeSet::from_iter(group.iter().flat_map(|seen| seen.cause.spread.clone()));
    let mut one = group.into_iter().reduce(|mut one, other| {
        one.join(other);
        one
    })?;
    one.presence.spans = Span::merged(one.presence.spans, 0.0);
    let (name, ports) = (&topology.timeline.nodes[node].name, count(candidates.len(), "port"));
    one.cause.message = format!("{ports} of {name} have this fault at once. {}", one.cause.message);
    one.cause.spread = spread.into_iter().collect();
    one.cause.candidates = candidates;
    Some(one)
}
