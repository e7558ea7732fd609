//! Finds the flows whose large requests never arrive, while small ones between the same hosts do.

use std::collections::BTreeMap;

use roce_common::table::PSN_MASK;
use roce_model::flows::psn::distance;
use roce_model::flows::{Flow, LargeRequest};

use crate::thresholds::MIN_RESENDS;

/// What became of a flow's requests.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    /// It stands still at its first large request. Small ones before that may have been answered.
    Blocked {
        has_answers: bool,
    },
    SmallAnswered,
    /// A large one was answered, or small ones were resent in vain: size is not what matters.
    Contradicts,
    Unclear,
}

pub fn first_large(flow: &Flow) -> Option<LargeRequest> {
    flow.timing.as_ref()?.first_large.as_deref().copied()
}

fn is_often_resent(flow: &Flow) -> bool {
    first_large(flow).is_some_and(|large| large.resends >= MIN_RESENDS)
}

/// Those of `flows`, from one host to another, that a small MTU blocks. `back` go the other way.
pub fn blocked<'a>(flows: &[&'a Flow], back: &[&Flow]) -> Vec<&'a Flow> {
    if !flows.iter().any(|flow| is_often_resent(flow)) {
        return Vec::new();
    }
    let responders = back.iter().copied().filter(|flow| flow.reading().last_response.is_some());
    let has_untraced = responders.clone().any(|flow| flow.peer.is_none());
    let by_qp: BTreeMap<u32, &Flow> = responders.map(|flow| (flow.key.id, flow)).collect();
    let fate_of = |flow: &&Flow| match flow.peer {
        Some(peer) => fate(flow, by_qp.get(&peer.qp).copied()),
        None if has_untraced => Fate::Unclear,
        None => fate(flow, None),
    };
    let fates: Vec<Fate> = flows.iter().map(fate_of).collect();
    let small_ones_pass = fates.contains(&Fate::SmallAnswered)
        || fates.contains(&Fate::Blocked { has_answers: true });
    if !small_ones_pass || fates.contains(&Fate::Contradicts) {
        return Vec::new();
    }
    let blocked = flows.iter().zip(fates).filter(|(_, fate)| matches!(fate, Fate::Blocked { .. }));
    blocked.map(|(flow, _)| *flow).collect()
}

/// `responder` carries the answers to `flow`, if there were any.
fn fate(flow: &Flow, responder: Option<&Flow>) -> Fate {
    let Some((first, next)) = flow.reading().requests else { return Fate::Unclear };
    // Live flows and samples do not tell of sizes.
    if flow.timing.is_none() {
        return Fate::Unclear;
    }
    let feedback = responder.and_then(Flow::carried).unwrap_or_default();
    let has_failed = responder.is_some_and(|responder| responder.reading().fatal_nak.is_some());
    if feedback.hides_naks || feedback.rnr_nak > 0 || has_failed {
        return Fate::Unclear;
    }
    let answer = responder.and_then(|responder| responder.reading().last_response);
    let is_resending = flow.retransmits() > Some(flow.disorder().late);
    let Some(large) = first_large(flow) else {
        // The response to a READ has PSNs beyond the request's.
        let is_done = answer.is_some_and(|psn| distance(next, psn + 1) <= PSN_MASK / 2);
        if is_resending && !is_done {
            return Fate::Contradicts;
        }
        return if answer.is_some() { Fate::SmallAnswered } else { Fate::Unclear };
    };
    // A small request behind a lost one draws a NAK, which names the lost one.
    let waits_for_it = match answer {
        Some(psn) if large.has_small_behind => psn == large.psn && feedback.nak > 0,
        Some(psn) => distance(psn, large.psn) == 1,
        None => first == large.psn && !large.has_small_behind,
    };
    if !waits_for_it {
        return if answer.is_some() || is_resending { Fate::Contradicts } else { Fate::Unclear };
    }
    if !is_often_resent(flow) {
        return Fate::Unclear;
    }
    Fate::Blocked { has_answers: answer.is_some() }
}
