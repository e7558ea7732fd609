//! Finds the sightings whose packets another sighting has too, so that each packet counts once.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::view::FlowView;
use crate::flows::sightings::identity;
use crate::flows::{Flow, Overlap, Repeat, SourceKind, psn};

/// Comparing capture points takes quadratic time, so those beyond this many are counted in full.
const MOST_POINTS: usize = 64;
/// A copy whose stamps are further from the original's is of another run of the job.
const MOST_SKEW_NS: u64 = 60_000_000_000;

/// One point's sightings of a flow, in the parts of a rotated capture, each with its position.
type CapturePoint<'a> = Vec<(usize, FlowView<'a>)>;

/// In the order of `flows`.
pub fn repeats(flows: &[Flow]) -> Vec<Repeat> {
    let place = |flow: &Flow| (flow.key.interface, flow.key.scope);
    if flows.iter().all(|flow| place(flow) == place(&flows[0])) {
        return Vec::new();
    }
    // Two switches sample different packets.
    let mut order: Vec<usize> =
        (0..flows.len()).filter(|&at| flows[at].origin.source == SourceKind::Capture).collect();
    order.sort_unstable_by_key(|&at| {
        let flow = &flows[at];
        (identity(flow), flow.timing.as_ref().map(|it| it.first_ns), &flow.origin, flow.key.scope)
    });
    let mut repeats = Vec::new();
    let alike = order.chunk_by(|&a, &b| identity(&flows[a]) == identity(&flows[b]));
    for sightings in alike.filter(|sightings| sightings.len() > 1) {
        let points = points(flows, sightings);
        // Marks are added and classes changed on the way, so each is counted where it is highest.
        let of_packets = overlaps(&points, Flow::packets);
        let of_ce = overlaps(&points, |flow| flow.counts().ce());
        let of_class = overlaps(&points, |flow| flow.counts().mismarked());
        for &at in sightings {
            let [packets, ce, mismarked] =
                [&of_packets, &of_ce, &of_class].map(|of| of.get(&at).copied());
            if packets.or(ce).or(mismarked).is_some() {
                repeats.push(Repeat { at, packets, ce, mismarked });
            }
        }
    }
    repeats.sort_unstable_by_key(|repeat| repeat.at);
    repeats
}

/// `sightings` are in the order of time.
fn points<'a>(flows: &'a [Flow], sightings: &[usize]) -> Vec<CapturePoint<'a>> {
    let mut points: Vec<CapturePoint<'a>> = Vec::new();
    for &at in sightings {
        let view = FlowView::of(&flows[at]);
        // Two points on one subnet look alike, and their clocks may differ.
        let goes_on = |last: &FlowView<'_>| {
            let is_again = is_copy(last, &view) || last.flow().shares_most_psns(view.flow());
            last.place() == view.place() && last.ends_before(&view) && !is_again
        };
        let has_room = points.len() < MOST_POINTS;
        match points.iter_mut().find(|point| goes_on(&point[point.len() - 1].1)) {
            Some(point) => point.push((at, view)),
            None if has_room => points.push(vec![(at, view)]),
            None => {}
        }
    }
    points
}

/// By their positions: what sightings share with points that count more of `measure`.
fn overlaps(points: &[CapturePoint<'_>], measure: fn(&Flow) -> u64) -> BTreeMap<usize, Overlap> {
    let mut order: Vec<usize> = (0..points.len()).collect();
    order.sort_by_cached_key(|&number| {
        let sum = |each| {
            points[number].iter().map(|(_, view)| view.sum(each)).fold(0, u64::saturating_add)
        };
        Reverse([measure, Flow::packets, Flow::trouble].map(sum))
    });
    let mut overlaps = BTreeMap::new();
    let mut counted: Vec<&(usize, FlowView<'_>)> = Vec::new();
    for own in order.into_iter().map(|number| &points[number]) {
        // Without PSNs, the parts of two rotated captures cannot be matched one by one.
        let shares =
            |other: &FlowView<'_>| own.iter().any(|(_, view)| has_same_packets(view, other));
        let whole = counted.iter().find(|(_, other)| shares(other));
        let whole = whole.map(|&&(original, _)| Overlap::whole(original));
        let mut uncounted = Vec::new();
        for sighting @ (at, view) in own {
            let overlap = match view.flow().psns() {
                Some(psns) => by_psns(view, psns, &counted),
                None => whole,
            };
            if let Some(overlap) = overlap {
                overlaps.insert(*at, overlap);
            }
            if overlap.is_none_or(|it| it.share < 1.0) {
                uncounted.push(sighting);
            }
        }
        counted.extend(uncounted);
    }
    overlaps
}

/// Captures start and end at different moments, so each may have packets that the others lack.
fn by_psns(
    view: &FlowView<'_>,
    psns: psn::Range,
    counted: &[&(usize, FlowView<'_>)],
) -> Option<Overlap> {
    let missing = |view: &FlowView<'_>| view.flow().disorder().missing;
    let mut common: Vec<(usize, psn::Range, u64)> = Vec::new();
    for (at, other) in counted.iter().filter(|(_, other)| has_same_packets(view, other)) {
        let theirs = match other.flow().psns() {
            Some(theirs) if !is_copy(view, other) => theirs,
            _ => return Some(Overlap::whole(*at)),
        };
        // Where packets take two links, each capture has what is missing in the other.
        let shared = |range: psn::Range| {
            u64::from(range.count()).saturating_sub(missing(view) + missing(other))
        };
        common.extend(psns.common(theirs).map(|range| (*at, range, shared(range))));
    }
    let &(original, ..) =
        common.iter().max_by_key(|(.., shared)| *shared).filter(|(.., shared)| *shared > 0)?;
    let own = u64::from(psns.count()).saturating_sub(missing(view)).max(1);
    let shared = common.iter().map(|(.., shared)| shared).sum::<u64>().min(own);
    let from_start = |psn: &u32| psn::distance(psns.start, *psn);
    let start = common.iter().map(|(_, range, _)| range.start).min_by_key(from_start)?;
    let end = common.iter().map(|(_, range, _)| range.end).max_by_key(from_start)?;
    let psns = (shared < own).then_some(psn::Range { start, end });
    Some(Overlap { original, share: shared as f64 / own as f64, psns })
}

/// Whether the two start and end with the same packets. Without PSNs, only their sizes tell.
fn is_copy(a: &FlowView<'_>, b: &FlowView<'_>) -> bool {
    let content = |view: &FlowView<'_>| {
        let (psns, answered) = (view.psns, view.flow().reading().last_response);
        let has_psns = psns.is_some() || answered.is_some();
        (psns, answered, (!has_psns).then(|| view.flow().counts().bytes()))
    };
    content(a) == content(b)
}

fn has_same_packets(a: &FlowView<'_>, b: &FlowView<'_>) -> bool {
    let (is_elsewhere, is_near) = (a.place() != b.place(), a.apart_ns(b) <= MOST_SKEW_NS);
    let is_alike = match a.flow().psns().zip(b.flow().psns()) {
        Some((a, b)) => a.is_mostly(b),
        // A router between the two puts them on one way.
        None => a.routers_to(b) > 0,
    };
    a.shares_traffic_with(b) || is_alike && is_near || is_copy(a, b) && (is_elsewhere || is_near)
}
