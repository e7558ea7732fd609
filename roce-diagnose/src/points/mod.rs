//! What happens to a flow between two points that both saw it.

mod loss;
mod marking;

use std::cmp::Ordering;
use std::collections::HashSet;

pub use loss::Missing;
pub use marking::{Change, Changed};
use roce_common::key::FlowKey;
use roce_model::flows::sightings::identity;
use roce_model::flows::sightings::view::{self, Answers, Clue, FlowView};
use roce_model::flows::{Flow, SourceKind};
use roce_model::policy::Policy;

#[derive(Default)]
pub struct Comparison<'a> {
    pub changes: marking::Changes<'a>,
    pub losses: loss::Losses,
    /// Sightings whose marking is not the sender's, or is not known to be.
    altered: HashSet<FlowKey>,
}

/// Two views of the same traffic.
#[derive(Clone, Copy)]
struct Pair<'v, 'a> {
    before: &'v FlowView<'a>,
    after: &'v FlowView<'a>,
    /// Why `before` is taken to be nearer the sender.
    clue: Option<Clue>,
}

impl Pair<'_, '_> {
    fn is_order_known(self) -> bool {
        self.clue.is_some_and(|clue| clue != Clue::Time)
    }

    fn reversed(self) -> Self {
        Self { before: self.after, after: self.before, clue: None }
    }

    /// The least is the pair that narrows a fault down best.
    fn width(self) -> (bool, u8) {
        (!self.is_order_known(), self.before.routers_to(self.after))
    }
}

pub fn compare<'a>(flows: &[&'a Flow], policy: &Policy) -> Comparison<'a> {
    let mut comparison = Comparison::default();
    let is_captured =
        |flow: &&Flow| flow.origin.source == SourceKind::Capture && flow.dest_qp().is_some();
    // A switch gives the MRC that it trims another class on purpose.
    let mut flows: Vec<&Flow> =
        flows.iter().copied().filter(is_captured).filter(|flow| !flow.is_mrc()).collect();
    let point = |flow: &Flow| (flow.key.interface, flow.key.scope);
    if flows.iter().all(|flow| point(flow) == point(flows[0])) {
        return comparison;
    }
    let answers = answers(&flows);
    flows.sort_by_cached_key(|flow| identity(flow));
    for sightings in flows.chunk_by(|a, b| identity(a) == identity(b)) {
        if sightings.len() < 2 {
            continue;
        }
        let views = view::views(sightings);
        let pairs = pairs(&views);
        comparison.altered.extend(comparison.changes.note(&pairs, sightings, policy));
        comparison.losses.note(&pairs, &answers);
    }
    comparison
}

fn answers(flows: &[&Flow]) -> Answers {
    let answer = |flow: &&Flow| {
        let (src, dst) = flow.hosts();
        Some(((flow.key.interface, (dst, src), flow.key.id), flow.reading().last_response?))
    };
    flows.iter().filter_map(answer).collect()
}

/// The narrowest pair comes first.
fn pairs<'v, 'a>(views: &'v [FlowView<'a>]) -> Vec<Pair<'v, 'a>> {
    // A job that is run again may use the same queue pairs and PSNs.
    let has_better_match = |view: &FlowView<'_>, other: &FlowView<'_>| {
        let is_rival = |rival: &&FlowView<'_>| rival.place() == other.place();
        let is_better = |rival: &FlowView<'_>| {
            rival.apart_ns(view) < other.apart_ns(view) && rival.shares_traffic_with(view)
        };
        view.place() != other.place() && views.iter().filter(is_rival).any(is_better)
    };
    let mut pairs = Vec::new();
    for (at, a) in views.iter().enumerate() {
        for b in &views[at + 1..] {
            if !a.shares_traffic_with(b) || has_better_match(a, b) || has_better_match(b, a) {
                continue;
            }
            pairs.push(match a.order(b) {
                Some((Ordering::Greater, clue)) => Pair { before: b, after: a, clue: Some(clue) },
                Some((_, clue)) => Pair { before: a, after: b, clue: Some(clue) },
                None => Pair { before: a, after: b, clue: None },
            });
        }
    }
    pairs.sort_by_key(|pair| pair.width());
    pairs
}

impl Comparison<'_> {
    /// Whether the sender is not to be judged by this sighting's marking.
    pub fn is_altered(&self, flow: &Flow) -> bool {
        self.altered.contains(&flow.key)
    }

    pub fn has_altered(&self) -> bool {
        !self.altered.is_empty()
    }
}
