//! RoCE that a switch cannot mark.

use roce_model::flows::Flow;
use roce_model::text::count;
use roce_model::{Course, Entity, Finding, Kind, Rocemark, Status, fix};

use crate::lists::{grouped, names, sum};
use crate::marking::{carries_data, cnps, shared_mistake};
use crate::scene::Scene;

pub const KIND: &Kind = &Kind {
    id: "not-ect",
    course: Course::Persistent,
    statuses: "warn",
    raised: "Most of a RoCE data flow is Not-ECT, so a switch must drop instead of marking.",
};

fn incapable(flow: &Flow) -> u64 {
    flow.reading.counts.not_ect().saturating_sub(cnps(flow))
}

pub(super) fn detect(scene: &Scene<'_>) -> Vec<Finding> {
    let roce = &scene.policy.roce;
    let sender = |flow: &Flow| {
        let is_corrected = roce.ect && flow.reading.counts.rewritten() > 0;
        let lacks_ecn =
            flow.is_roce() && carries_data(flow) && 2 * incapable(flow) > flow.packets();
        (lacks_ecn && !is_corrected).then(|| flow.hosts().0)
    };
    let finding = |(host, flows): (_, Vec<&Flow>)| {
        let message = format!(
            "{} without ECN, in {}: a congested switch must drop them instead of marking",
            count(sum(&flows, incapable), "RoCE packet"),
            names(&flows)
        );
        let mut fix = fix![
            format!("use ToS {}, and run ", roce.tos()),
            Rocemark::CheckHost,
            format!(" on {host}")
        ];
        if sum(&flows, |flow| flow.reading.counts.rewritten()) > 0 {
            fix = fix.then("; or set ect = true under [roce], so that rewriting sets ECT too");
        }
        Finding::about(KIND, Status::Warn, Entity::host(host), message)
            .in_flows(&flows)
            .mistake(shared_mistake(&flows))
            .cause("the ToS byte has no ECT bit, or DCQCN is off on the sender's NIC")
            .fix(fix)
    };
    grouped(scene.as_sent, sender).into_iter().map(finding).collect()
}
