//! Requests that passed one point and never reached the next.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::net::IpAddr;

use roce_model::policy::Policy;
use roce_model::text::count;
use roce_model::{Finding, Status};

use super::Pair;
use super::view::Answers;

#[derive(Clone, Copy, Default)]
struct Missing {
    requests: u64,
    of: u64,
}

/// How sure the loss is, and the names of the two points.
type Stretch = (Status, String, String);

/// What is missing between each two hosts.
#[derive(Default)]
pub struct Losses(BTreeMap<(IpAddr, IpAddr), BTreeMap<Stretch, Missing>>);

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

fn missing(pair: Pair<'_, '_>, answers: &Answers) -> Option<(Status, Missing)> {
    let Pair { before, after, .. } = pair;
    if before.psns? != after.psns? {
        return None;
    }
    let sent = before.requests()?;
    let missing = Missing { requests: sent.checked_sub(after.requests()?)?, of: sent };
    if missing.requests == 0 {
        return None;
    }
    let (naks, rnr_naks) = before.naks().unwrap_or_default();
    // A mirror may show each packet twice, and a sender also resends after an RNR NAK.
    if naks == 0 && (5 * before.resent() >= 2 * sent || rnr_naks > 0) {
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

    /// Adds what the points show to the `loss` that NAKs and resending gave for these hosts.
    pub fn locate(
        &self,
        (src, dst): (IpAddr, IpAddr),
        loss: Option<Finding>,
        policy: &Policy,
    ) -> Option<Finding> {
        let stretches = self.0.get(&(src, dst)).into_iter().flatten();
        let enough =
            stretches.filter(|(_, missing)| missing.requests >= policy.thresholds.loss_events);
        let worst =
            enough.min_by_key(|((status, ..), missing)| (*status, Reverse(missing.requests)));
        let Some(((status, before, after), missing)) = worst else { return loss };

        let share = format!("{} of {}", missing.requests, count(missing.of, "request"));
        let subject = format!("{src} > {dst}");
        if *status == Status::Unknown {
            let message =
                format!("{share} at {before} are not in {after}, and were not all resent");
            let finding = Finding::new("loss", Status::Unknown, subject, message)
                .cause("the second capture missed them, or the first ended before they were resent")
                .fix("capture both directions for longer, and see that tcpdump drops nothing");
            return loss.or(Some(finding));
        }
        let mut message = format!("{share} lost between {before} and {after}");
        if let Some(loss) = loss {
            message = format!("{message}; {}", loss.message);
        }
        let fix = format!(
            "look at link errors between the two points, and check PFC on priority {} there with \
             `rocemark check switch`",
            policy.roce.priority
        );
        let finding = Finding::new("loss", Status::Fail, subject, message)
            .cause("a hop between the two points drops this class, or a link corrupts frames");
        Some(finding.fix(fix))
    }
}
