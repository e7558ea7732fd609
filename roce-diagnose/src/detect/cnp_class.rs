//! CNPs in the wrong class.

use roce_model::flows::Flow;
use roce_model::text::count;
use roce_model::{Course, Entity, Finding, Kind, Rocemark, Status, fix};

use crate::lists::{grouped, sum};
use crate::marking::cnps;
use crate::scene::Scene;

pub const KIND: &Kind = &Kind {
    id: "cnp-class",
    course: Course::Persistent,
    statuses: "warn",
    raised: "CNPs are not at `cnp_dscp`.",
};

pub(super) fn detect(scene: &Scene<'_>) -> Vec<Finding> {
    let wanted = scene.policy.roce.cnp_dscp;
    let wrong_class = |flow: &Flow| {
        let (dscp, _) = flow.reading().cnp_marking?;
        (dscp != wanted).then(|| (flow.hosts().0, dscp))
    };
    let finding = |((host, dscp), flows): (_, Vec<&Flow>)| {
        let cnps = count(sum(&flows, cnps), "CNP");
        let message = format!("{cnps} at DSCP {dscp}, where the policy says {wanted}");
        let fix = fix![
            "run ",
            Rocemark::Apply,
            format!(" on {host}, or set cnp_dscp = {dscp} in the policy if that is meant")
        ];
        Finding::about(KIND, Status::Warn, Entity::host(host), message)
            .in_flows(&flows)
            .cause("the NIC's CNP class differs, so CNPs may wait behind the data that they should slow")
            .fix(fix)
    };
    grouped(scene.as_sent, wrong_class).into_iter().map(finding).collect()
}
