//! RoCE that a switch cannot mark.

use roce_model::flows::Flow;
use roce_model::text::count;
use roce_model::{Course, Entity, Finding, Kind, Rocemark, Status, fix};

use crate::dcqcn;
use crate::lists::{grouped, names, sum};
use crate::marking::{carries_data, cnps, shared_mistake};
use crate::scene::Scene;

pub const KIND: &Kind = &Kind {
    id: "not-ect",
    course: Course::Persistent,
    statuses: "warn; unknown if the fabric [may run without DCQCN](#fabrics-without-dcqcn)",
    raised: "Most of a RoCE data flow is Not-ECT, so a switch must drop instead of marking.",
};

fn incapable(flow: &Flow) -> u64 {
    flow.counts().not_ect().saturating_sub(cnps(flow))
}

fn is_mostly_incapable(flow: &Flow) -> bool {
    2 * incapable(flow) > flow.packets()
}

/// Whether the policy asks for ECN, or other RoCE in view has it.
fn expects_ecn(scene: &Scene<'_>) -> bool {
    let policy = scene.policy;
    let is_capable = |flow: &&Flow| {
        flow.is_roce()
            && carries_data(flow)
            && !flow.uncounted().marking
            && !is_mostly_incapable(flow)
    };
    policy.roce.ect
        || policy.rules.iter().any(|rule| rule.ect)
        || scene.as_sent.iter().any(is_capable)
        || dcqcn::is_expected(scene)
}

pub(super) fn detect(scene: &Scene<'_>) -> Vec<Finding> {
    let expects_ecn = expects_ecn(scene);
    let roce = &scene.policy.roce;
    let sender = |flow: &Flow| {
        let is_corrected = roce.ect && flow.counts().rewritten() > 0;
        let lacks_ecn = flow.is_roce() && carries_data(flow) && is_mostly_incapable(flow);
        (lacks_ecn && !is_corrected).then(|| flow.hosts().0)
    };
    let finding = |(host, flows): (_, Vec<&Flow>)| {
        let packets = count(sum(&flows, incapable), "RoCE packet");
        let (status, meaning) = if expects_ecn {
            (Status::Warn, "a congested switch must drop them instead of marking")
        } else {
            (Status::Unknown, "no RoCE in view has it, so the fabric may run on PFC alone")
        };
        let message = format!("{packets} without ECN, in {}: {meaning}", names(&flows));
        let mut fix = fix![
            format!("use ToS {}, and run ", roce.tos()),
            Rocemark::CheckHost,
            format!(" on {host}")
        ];
        if !expects_ecn {
            fix = fix!["nothing, if that is meant; otherwise "].then(fix);
        }
        if sum(&flows, |flow| flow.counts().rewritten()) > 0 {
            fix = fix.then("; or set ect = true under [roce], so that rewriting sets ECT too");
        }
        Finding::about(KIND, status, Entity::host(host), message)
            .in_flows(&flows)
            .mistake(shared_mistake(&flows))
            .cause("the ToS byte has no ECT bit, or DCQCN is off on the sender's NIC")
            .fix(fix)
    };
    grouped(scene.as_sent, sender).into_iter().map(finding).collect()
}
