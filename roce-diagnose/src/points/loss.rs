//! Requests that passed one point and never reached the next.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::net::IpAddr;

use roce_model::Status;
use roce_model::flows::sightings::view::Answers;
use roce_model::policy::Thresholds;

use super::Pair;
use crate::thresholds::RESENT_AS_IF_MIRRORED;

#[derive(Clone, Copy, Default)]
struct Shortfall {
    requests: u64,
    of: u64,
}

/// How sure the loss is, and the names of the two points.
type LossBetween = (Status, String, String);

/// What is missing between each two hosts.
#[derive(Default)]
pub struct Losses(BTreeMap<(IpAddr, IpAddr), BTreeMap<LossBetween, Shortfall>>);

/// Equal PSN ranges are not enough, as one capture may have begun or ended amid resending.
fn saw_the_same_resending(pair: Pair<'_, '_>, answers: &Answers) -> Option<bool> {
    let Pair { before, after, .. } = pair;
    if before.resent_its_start() {
        return Some(false);
    }
    if let Some((early, late)) = before.naks().zip(after.naks()) {
        return Some(late.0 >= early.0 && late.1 >= early.1 && after.is_acknowledged(answers));
    }
    let half_a_packet = before.lasted_ns()? / before.requests()?.max(1) / 2;
    Some(after.lasted_ns()?.saturating_add(half_a_packet) >= before.lasted_ns()?)
}

fn missing(pair: Pair<'_, '_>, answers: &Answers) -> Option<(Status, Shortfall)> {
    let Pair { before, after, .. } = pair;
    if before.psns? != after.psns? {
        return None;
    }
    let sent = before.requests()?;
    let missing = Shortfall { requests: sent.checked_sub(after.requests()?)?, of: sent };
    if missing.requests == 0 {
        return None;
    }
    let (naks, rnr_naks) = before.naks().unwrap_or_default();
    // A mirror may show each packet twice, and a sender also resends after an RNR NAK.
    if naks == 0 && (before.resent() as f64 >= RESENT_AS_IF_MIRRORED * sent as f64 || rnr_naks > 0)
    {
        return None;
    }
    // What is lost is sent again. What is acknowledged without that, only the capture missed.
    if missing.requests > before.resent() {
        let has_arrived = before.is_acknowledged(answers) || after.is_acknowledged(answers);
        return (!has_arrived).then_some((Status::Unknown, missing));
    }
    saw_the_same_resending(pair, answers)?.then_some((Status::Fail, missing))
}

impl Losses {
    /// Notes the greatest loss in one flow.
    pub(super) fn note(&mut self, pairs: &[Pair<'_, '_>], answers: &Answers) {
        let found = pairs.iter().filter_map(|&pair| {
            let is_backwards = pair.before.requests() < pair.after.requests();
            let pair = if is_backwards && !pair.is_order_known() { pair.reversed() } else { pair };
            Some((pair, missing(pair, answers)?))
        });
        let worst = found.min_by_key(|(_, (status, missing))| (*status, Reverse(missing.requests)));
        let Some((pair, (status, missing))) = worst else { return };
        let stretches = self.0.entry(pair.before.flow().hosts()).or_default();
        let sum = stretches.entry((status, pair.before.name(), pair.after.name())).or_default();
        sum.requests += missing.requests;
        sum.of += missing.of;
    }

    /// The surest and greatest loss between these hosts.
    pub fn worst(&self, hosts: (IpAddr, IpAddr), thresholds: &Thresholds) -> Option<Missing<'_>> {
        let all = self.0.get(&hosts)?.iter().map(|((status, before, after), shortfall)| Missing {
            status: *status,
            before,
            after,
            requests: shortfall.requests,
            of: shortfall.of,
        });
        let enough = all.filter(|missing| missing.requests >= thresholds.loss_events);
        enough.min_by_key(|missing| (missing.status, Reverse(missing.requests)))
    }
}

/// `requests` of the `of` that passed `before` did not reach `after`.
pub struct Missing<'a> {
    /// `Unknown` if a capture may only have missed them.
    pub status: Status,
    pub before: &'a str,
    pub after: &'a str,
    pub requests: u64,
    pub of: u64,
}
