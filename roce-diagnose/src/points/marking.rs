//! A DSCP or an ECN field that differs from one point to the next.

use std::collections::BTreeMap;

use roce_common::key::FlowKey;
use roce_model::flows::Flow;
use roce_model::flows::sightings::view::{Clue, FlowView, Marking};
use roce_model::policy::{Dscp, Policy};
use roce_model::{Finding, Kind, Status};

use super::Pair;
use crate::lists::names;
use crate::marking::carries_data;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    Class { from: Dscp, to: Dscp, ends_wrong: bool },
    CnpClass { from: Dscp, to: Dscp },
    EcnCleared,
}

/// A change between two named points.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ChangeBetween {
    change: Change,
    before: String,
    after: String,
}

/// The flows that each change befell, and the best clue to the order of its points.
#[derive(Default)]
pub struct Changes<'a>(BTreeMap<ChangeBetween, (Vec<&'a Flow>, Option<Clue>)>);

fn is_wrong(view: &FlowView<'_>) -> bool {
    view.sum(|flow| flow.counts().mismarked()) * 2 > view.sum(Flow::packets)
}

fn class(pair: Pair<'_, '_>) -> Option<Change> {
    let (from, to) = pair.before.marking.dscp.zip(pair.after.marking.dscp)?;
    (from != to).then(|| Change::Class { from, to, ends_wrong: is_wrong(pair.after) })
}

fn cnp_class(pair: Pair<'_, '_>) -> Option<Change> {
    let (from, to) = pair.before.marking.cnp_dscp.zip(pair.after.marking.cnp_dscp)?;
    (from != to).then_some(Change::CnpClass { from, to })
}

fn ecn(pair: Pair<'_, '_>) -> Option<Change> {
    let is_cleared = pair.before.marking.is_ect? && !pair.after.marking.is_ect?;
    (is_cleared && carries_data(pair.before.flow())).then_some(Change::EcnCleared)
}

/// Where the order is open, the point with the better marking is named first. The finding says
/// what it means if that is wrong.
fn oriented<'v, 'a>(pair: Pair<'v, 'a>, policy: &Policy) -> Pair<'v, 'a> {
    let faults = |view: &FlowView<'_>| {
        let is_cnp_wrong = view.marking.cnp_dscp.is_some_and(|dscp| dscp != policy.roce.cnp_dscp);
        (is_wrong(view), view.marking.is_ect == Some(false), is_cnp_wrong)
    };
    if !pair.is_order_known() && faults(pair.before) > faults(pair.after) {
        pair.reversed()
    } else {
        pair
    }
}

impl<'a> Changes<'a> {
    /// Notes the changes in one flow, and returns those of its `sightings` that come after one.
    pub(super) fn note(
        &mut self,
        pairs: &[Pair<'_, 'a>],
        sightings: &[&Flow],
        policy: &Policy,
    ) -> Vec<FlowKey> {
        let mut altered: Vec<&FlowView<'_>> = Vec::new();
        for detect in [class, cnp_class, ecn] {
            let mut is_narrowest = true;
            for &pair in pairs {
                let pair = oriented(pair, policy);
                let Some(change) = detect(pair) else { continue };
                altered.push(pair.after);
                if is_narrowest {
                    self.record(change, pair);
                }
                is_narrowest = false;
            }
        }
        // Other parts of the same capture are altered too, though the first point missed them.
        let is_alike = |view: &FlowView<'_>, flow: &Flow| {
            let other = FlowView::of(flow);
            let data = |marking: Marking| (marking.dscp, marking.is_ect);
            let cnps = other.marking.cnp_dscp;
            view.place() == other.place()
                && data(view.marking) == data(other.marking)
                && (cnps.is_none()
                    || view.marking.cnp_dscp.is_none()
                    || cnps == view.marking.cnp_dscp)
        };
        let is_altered = |flow: &&&Flow| altered.iter().any(|view| is_alike(view, flow));
        sightings.iter().filter(is_altered).map(|flow| flow.key).collect()
    }

    fn record(&mut self, change: Change, pair: Pair<'_, 'a>) {
        let stretch =
            ChangeBetween { change, before: pair.before.name(), after: pair.after.name() };
        let (flows, clue) = self.0.entry(stretch).or_default();
        flows.push(pair.before.flow());
        *clue = clue.iter().copied().chain(pair.clue).min();
    }

    pub fn all(&self) -> impl Iterator<Item = Changed<'_>> {
        self.0.iter().map(|(stretch, (flows, clue))| Changed {
            change: stretch.change,
            before: &stretch.before,
            after: &stretch.after,
            flows,
            clue: *clue,
        })
    }
}

/// A change between two points, and the flows that it befell.
#[derive(Clone, Copy)]
pub struct Changed<'a> {
    pub change: Change,
    pub before: &'a str,
    pub after: &'a str,
    flows: &'a [&'a Flow],
    clue: Option<Clue>,
}

impl Changed<'_> {
    /// It says how the order of the points is known, and what follows if that is wrong.
    pub fn finding(self, kind: &'static Kind, status: Status, what: &str, cause: &str) -> Finding {
        let Self { before, after, flows, clue, .. } = self;
        let order = match clue {
            Some(Clue::Ttl) => format!("{before} comes first, by its TTL"),
            Some(Clue::Direction) => format!("{before} comes first, as the packets leave there"),
            Some(Clue::CeMarks) => format!("{before} comes first, as it has no CE marks yet"),
            Some(Clue::AckDelay) => {
                format!("{before} comes first, as ACKs take longer to reach it")
            }
            Some(Clue::Time) => format!("{before} comes first only if the clocks agree"),
            None => "which point comes first cannot be told".into(),
        };
        let mut cause = cause.to_owned();
        if matches!(clue, None | Some(Clue::Time)) {
            cause += &format!(
                ". But if {after} is nearer the sender, the marking seen there is the sender's"
            );
        }
        let message = format!("{what}, in {}; {order}", names(flows));
        Finding::new(kind, status, format!("{before} > {after}"), message)
            .in_flows(flows)
            .cause(cause)
    }
}
