//! A DSCP or an ECN field that differs from one point to the next.

use std::collections::BTreeMap;

use roce_common::key::FlowKey;
use roce_model::flows::Flow;
use roce_model::policy::{Dscp, Policy};
use roce_model::{Finding, Status};

use super::Pair;
use super::view::{Clue, Marking, View};
use crate::checks::traffic::marking::carries_data;
use crate::checks::traffic::names;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Change {
    Class { from: Dscp, to: Dscp, ends_wrong: bool },
    CnpClass { from: Dscp, to: Dscp },
    EcnCleared,
}

/// A change between two named points.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Stretch {
    change: Change,
    before: String,
    after: String,
}

/// The flows that each change befell, and the best clue to the order of its points.
#[derive(Default)]
pub struct Changes<'a>(BTreeMap<Stretch, (Vec<&'a Flow>, Option<Clue>)>);

fn is_wrong(view: &View<'_>) -> bool {
    view.sum(|flow| flow.reading.counts.mismarked()) * 2 > view.sum(Flow::packets)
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
    let faults = |view: &View<'_>| {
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
        let mut altered: Vec<&View<'_>> = Vec::new();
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
        let is_alike = |view: &View<'_>, flow: &Flow| {
            let other = View::of(flow);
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
        let stretch = Stretch { change, before: pair.before.name(), after: pair.after.name() };
        let (flows, clue) = self.0.entry(stretch).or_default();
        flows.push(pair.before.flow());
        *clue = clue.iter().copied().chain(pair.clue).min();
    }

    pub fn findings(&self) -> Vec<Finding> {
        self.0.iter().map(|(stretch, (flows, clue))| finding(stretch, flows, *clue)).collect()
    }
}

fn finding(stretch: &Stretch, flows: &[&Flow], clue: Option<Clue>) -> Finding {
    let Stretch { change, before, after } = stretch;
    let (id, status, what) = match *change {
        Change::Class { from, to, ends_wrong } => {
            let status = if ends_wrong { Status::Fail } else { Status::Warn };
            ("remarked", status, format!("DSCP {from} at {before} is {to} at {after}"))
        }
        Change::CnpClass { from, to } => (
            "remarked",
            Status::Warn,
            format!("the CNPs' DSCP {from} at {before} is {to} at {after}"),
        ),
        Change::EcnCleared => {
            ("ecn-cleared", Status::Warn, format!("ECN is on at {before} and off at {after}"))
        }
    };
    let order = match clue {
        Some(Clue::Ttl) => format!("{before} comes first, by its TTL"),
        Some(Clue::Direction) => format!("{before} comes first, as the packets leave there"),
        Some(Clue::CeMarks) => format!("{before} comes first, as it has no CE marks yet"),
        Some(Clue::AckDelay) => format!("{before} comes first, as ACKs take longer to reach it"),
        Some(Clue::Time) => format!("{before} comes first only if the clocks agree"),
        None => "which point comes first cannot be told".into(),
    };
    let (cause, fix) = if *change == Change::EcnCleared {
        (
            "a switch, tunnel or firewall between them clears the ECN field, so a congested \
             switch further on must drop instead of marking",
            "find the hop between them that rewrites the whole ToS byte, and have it keep ECN",
        )
    } else {
        (
            "a switch, tunnel or firewall between them rewrites the DSCP, or does not trust it",
            "have every port between them trust DSCP and leave it alone; see `rocemark check switch`",
        )
    };
    let cause = if matches!(clue, None | Some(Clue::Time)) {
        format!(
            "{cause}. But if {after} is nearer the sender, the marking seen there is the sender's"
        )
    } else {
        cause.into()
    };
    let message = format!("{what}, in {}; {order}", names(flows));
    Finding::new(id, status, format!("{before} > {after}"), message).cause(cause).fix(fix)
}
