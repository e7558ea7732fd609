//! Drops the causes that turn out to have slowed nobody.

use roce_model::timeline::Role;
use roce_model::{Cause, CauseId, Place, Span};

use super::lasting::Seen;
use super::{Fall, Topology, course, is_measured};
use crate::thresholds::{CLOCK_SLACK, LASTING_SLICES, SHORTEST_SLICE};

/// Whether it is a full queue, by a port's counters, that holds nobody back.
fn is_only_full(cause: &Cause) -> bool {
    cause.id.is_congestion() && cause.signal.is_some() && cause.spread.is_empty()
}

/// Flows meet now and then in any fabric. `slices` is the number of all.
pub fn drop_passing(all: &mut Vec<Seen>, slices: usize) {
    all.retain(|Seen { cause, presence, slices: seen_in, .. }| {
        let is_lasting = *seen_in >= LASTING_SLICES.min(slices)
            || presence.precision >= LASTING_SLICES as f64 * SHORTEST_SLICE;
        !is_only_full(cause) || cause.needs_impact || is_lasting
    });
}

/// For causes that have been weighed. `falls` are those in throughput, and `end` that of all time.
pub fn drop_costless(topology: &Topology<'_>, all: &mut Vec<Seen>, falls: &[Fall], end: f64) {
    all.retain(|seen| {
        !slowed_nobody(seen, end) && !lacks_its_impact(seen, falls) && !was_idle(topology, seen)
    });
}

/// Whether a queue slowed no job, and has emptied again as after a checkpoint, or only marks much.
fn slowed_nobody(Seen { cause, presence, is_cost_unseen, .. }: &Seen, end: f64) -> bool {
    let has_ended = |first: &Span| first.end + 2.0 * presence.precision < end;
    let only_marks = matches!(cause.id, CauseId::Incast | CauseId::Congestion);
    is_only_full(cause)
        && *is_cost_unseen
        && (only_marks || presence.spans.first().is_some_and(has_ended))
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
