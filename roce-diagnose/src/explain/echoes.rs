//! Drops the causes that are only the signs of another.

use std::collections::{BTreeMap, BTreeSet};

use roce_model::timeline::PortId;
use roce_model::{CauseId, Confidence, Entity, Place, Span};

use super::fit::Site;
use super::lasting::Seen;
use super::{MOST_IN_FULL, Topology, by_rank, is_measured};

/// Drops the marks and pauses that a better cause has set off.
pub fn drop_all(topology: &Topology<'_>, all: &mut Vec<Seen>) {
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
    if of.cause.confidence == Confidence::Possible || !seen.found_in.iter().all(is_within) {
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
        && (of.cause.onset.is_some() || is_measured(&of.cause))
        && (span.start - its_span.start).abs() <= 2.0 * slack;
    is_an_edge || began_with_it
}
