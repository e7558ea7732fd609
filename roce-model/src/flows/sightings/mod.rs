//! A flow can be seen at several places and in several files, and must be judged once.

mod repeats;
pub mod view;

use std::cmp::Reverse;
use std::ops::Deref;

pub use self::repeats::repeats;
use crate::flows::Flow;

/// A flow as it is judged. Unlike a `Cow`, it is small when it only borrows.
pub enum Sighting<'a> {
    Whole(&'a Flow),
    Joined(Box<Flow>),
}

impl Deref for Sighting<'_> {
    type Target = Flow;

    fn deref(&self) -> &Flow {
        match self {
            Self::Whole(flow) => flow,
            Self::Joined(flow) => flow,
        }
    }
}

/// One sighting of each flow, the most troubled first: where it had the most trouble, or else the
/// most packets. The parts of a rotated capture count as one sighting.
pub fn distinct<'a>(flows: impl IntoIterator<Item = &'a Flow>) -> Vec<Sighting<'a>> {
    let mut all: Vec<&Flow> = flows.into_iter().collect();
    // In two steps, as a million whole keys would take as much room as a third of their flows.
    let outline = |flow: &Flow| (flow.key.addresses.0[0], flow.key.id);
    all.sort_by_cached_key(|flow| outline(flow));
    for alike in all.chunk_by_mut(|a, b| outline(a) == outline(b)) {
        alike.sort_by_key(|flow| {
            (identity(flow), flow.key.scope, &flow.origin.interface, span(flow))
        });
    }
    let best = |sightings: &[&'a Flow]| {
        let wholes = sightings.chunk_by(|earlier, later| continues(earlier, later)).map(join);
        wholes.min_by_key(|flow| Reverse((flow.trouble(), flow.packets())))
    };
    let mut flows: Vec<_> =
        all.chunk_by(|a, b| identity(a) == identity(b)).filter_map(best).collect();
    flows.sort_by_key(|flow| flow.key);
    flows.sort_by_cached_key(|flow| Reverse(flow.trouble()));
    flows
}

/// What all sightings of one flow have in common.
pub fn identity(flow: &Flow) -> impl Ord + use<> {
    let key = flow.key;
    let (src, dst) = flow.known_hosts();
    // With an end unknown, flows with the same numbers may well be different ones.
    let place = if src.is_none() || dst.is_none() { key.interface } else { 0 };
    (key.addresses, key.id, key.is_tcp(), key.scope.vni(), place)
}

fn span(flow: &Flow) -> Option<(u64, u64)> {
    flow.timing.as_ref().map(|timing| (timing.first_ns, timing.last_ns))
}

/// The clocks of two nodes can differ by more than a capture lasts, so it must also differ in content.
fn continues(earlier: &Flow, later: &Flow) -> bool {
    let content = |flow: &Flow| {
        let reading = flow.reading();
        (reading.requests, reading.last_response, (!flow.is_roce()).then(|| reading.counts.bytes()))
    };
    (earlier.key.scope, &earlier.origin.interface) == (later.key.scope, &later.origin.interface)
        && span(earlier).zip(span(later)).is_some_and(|((_, end), (start, _))| end <= start)
        && content(earlier) != content(later)
        && !earlier.shares_most_psns(later)
}

fn join<'a>(parts: &[&'a Flow]) -> Sighting<'a> {
    if let [only] = parts {
        return Sighting::Whole(only);
    }
    let mut whole = Box::new(parts[0].clone());
    // Its times stay those of the first part.
    whole.set_rates(parts[0].rates());
    for part in &parts[1..] {
        let packets = whole.packets();
        if let Some((timing, later)) = whole.timing.as_mut().zip(part.timing.as_ref()) {
            timing.append(packets, later);
        }
        whole.absorb(&part.reading());
        whole.peer = whole.peer.or(part.peer);
        whole.tcp_ecn = whole.tcp_ecn.or(part.tcp_ecn);
        let received = whole.received().into_iter().chain(part.received());
        whole.set_received(received.reduce(|sum, more| sum.combine(more, u64::saturating_add)));
    }
    Sighting::Joined(whole)
}
