//! Joins the causes of all slices, so that one fault is one cause.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use roce_model::text::{count, duration};
use roce_model::timeline::NodeId;
use roce_model::{Cause, CauseId, Confidence, Place, Span};

use super::Topology;
use super::fit::Footprint;
use super::onset::Presence;
use crate::thresholds::{LASTING_SLICES, PORTS_OF_ONE_FAULT};

/// A cause, with where and when it was seen.
pub struct Seen {
    pub cause: Cause,
    pub footprint: Footprint,
    pub presence: Presence,
    /// The times of the slices that showed it. Its counter may stand out for far longer, as that of a
    /// queue which marks all day does.
    pub found_in: Vec<Span>,
    /// In how many slices.
    pub slices: usize,
    /// Throughput was compared with another time, and was no lower.
    pub is_cost_unseen: bool,
    /// The slice whose counts the cause's evidence has.
    worst: Option<Span>,
}

impl Seen {
    pub fn new(topology: &Topology<'_>, cause: Cause) -> Self {
        let footprint = Footprint::of(topology, &cause);
        let precision = cause.span.map_or(0.0, Span::seconds);
        let presence = Presence { spans: Vec::from_iter(cause.span), precision, absent: 0.0 };
        let found_in = presence.spans.clone();
        let worst = cause.span;
        Self { cause, footprint, presence, found_in, slices: 1, is_cost_unseen: false, worst }
    }

    /// Whether it is a cause whatever its impact turns out to be.
    pub fn is_firm(&self) -> bool {
        let Cause { id, confidence, needs_impact, .. } = self.cause;
        confidence != Confidence::Possible
            && !needs_impact
            && (!id.is_congestion() || self.slices >= LASTING_SLICES)
    }

    /// Its counts would be taken for those of its whole time.
    fn with_time_of_evidence(mut self) -> Self {
        let part = self.worst.filter(|worst| Some(*worst) != self.cause.span);
        if let (Some(part), Some(last)) = (part, self.cause.evidence.last_mut()) {
            let time = Duration::try_from_secs_f64(part.seconds()).unwrap_or_default();
            *last += &format!(" (in its worst {})", duration(time));
        }
        self
    }

    /// The worse of the two speaks for both.
    fn join(&mut self, Self { mut cause, footprint, presence, found_in, slices, worst, .. }: Self) {
        self.found_in.extend(found_in);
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
            self.worst = worst;
        }
        known.span = span;
        known.needs_impact &= cause.needs_impact;
        if known.place.port().is_none() && !cause.victims.is_empty() {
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
        let goes_on =
            |(known, new): (Span, Span)| known.start < new.start && known.end >= new.start;
        let is_same = |known: &&mut Seen| {
            place != Place::Unknown
                || known.cause.span.zip(span).is_some_and(goes_on)
                || seen.footprint.sites().next().is_none()
                || known.footprint.meets(&seen.footprint, None)
        };
        match alike.iter_mut().find(is_same) {
            Some(known) => known.join(seen),
            None => alike.push(seen),
        }
    }

    pub fn into_causes(self) -> Vec<Seen> {
        self.0.into_values().flatten().map(Seen::with_time_of_evidence).collect()
    }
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
    let spans = group.iter().flat_map(|seen| seen.presence.spans.clone()).collect();
    let mut one = group.into_iter().reduce(|mut one, other| {
        one.join(other);
        one
    })?;
    one.presence.spans = Span::merged(spans, 0.0);
    let (name, ports) = (&topology.timeline.nodes[node].name, count(candidates.len(), "port"));
    one.cause.message = format!("{ports} of {name} have this fault at once. {}", one.cause.message);
    one.cause.spread = spread.into_iter().collect();
    one.cause.candidates = candidates;
    Some(one)
}
