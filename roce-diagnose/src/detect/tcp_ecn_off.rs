//! TCP that does not use ECN.

use roce_model::flows::{Flow, TcpEcn};
use roce_model::{Course, Entity, Finding, Kind, Status};

use crate::lists::{grouped, names};
use crate::marking::carries_data;
use crate::scene::Scene;

pub const KIND: &Kind = &Kind {
    id: "tcp-ecn-off",
    course: Course::Persistent,
    statuses: "warn",
    raised: "A TCP flow of `tcp_ecn_bytes` or more has no ECN.",
};

pub(super) fn detect(scene: &Scene<'_>) -> Vec<Finding> {
    if scene.policy.host.tcp_ecn == 0 {
        return Vec::new();
    }
    let sender = |flow: &Flow| {
        let is_large = flow.counts().bytes() >= scene.thresholds.tcp_ecn_bytes;
        (!flow.is_roce() && is_large && lacks_ecn(flow)).then(|| flow.hosts().0)
    };
    let finding = |(host, flows): (_, Vec<&Flow>)| {
        let message = format!(
            "TCP without ECN, in {}: congestion costs it packets. RoCE is not affected",
            names(&flows)
        );
        Finding::about(KIND, Status::Warn, Entity::host(host), message)
            .in_flows(&flows)
            .cause(
                "the connecting side does not ask for ECN, which is Linux's default in every new \
                 network namespace",
            )
            .fix("set net.ipv4.tcp_ecn=1 in the namespace of the connecting side")
    };
    grouped(scene.flows, sender).into_iter().map(finding).collect()
}

fn lacks_ecn(flow: &Flow) -> bool {
    match flow.tcp_ecn {
        Some(negotiated) => negotiated == TcpEcn::None,
        None => carries_data(flow) && flow.counts().not_ect() == flow.packets(),
    }
}
