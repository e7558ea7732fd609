//! TCP in RoCE's class.

use roce_common::packet::Class;
use roce_model::flows::Flow;
use roce_model::policy::Rule;
use roce_model::{Course, Entity, Finding, Kind, Status};

use crate::lists::{grouped, names};
use crate::scene::Scene;

pub const KIND: &Kind = &Kind {
    id: "tcp-in-lossless-class",
    course: Course::Persistent,
    statuses: "warn",
    raised: "TCP is at RoCE's DSCP, and no rule puts it there.",
};

pub(super) fn detect(scene: &Scene<'_>) -> Vec<Finding> {
    let lossless = scene.policy.roce.dscp;
    let puts_tcp_there =
        |rule: &Rule| rule.classes.contains(&Class::Tcp) && rule.dscp == Some(lossless);
    if scene.policy.rules.iter().any(puts_tcp_there) {
        return Vec::new();
    }
    let sender = |flow: &Flow| {
        let (dscp, _) = flow.marking()?;
        let stays_there = dscp == lossless && flow.counts().rewritten() == 0;
        (!flow.is_roce() && stays_there).then(|| flow.hosts().0)
    };
    let finding = |(host, flows): (_, Vec<&Flow>)| {
        let message = format!(
            "TCP at DSCP {lossless}, in {}: it can fill the lossless queue and pause RoCE",
            names(&flows)
        );
        Finding::about(KIND, Status::Warn, Entity::host(host), message)
            .in_flows(&flows)
            .cause("an application or firewall rule gives TCP the class of RoCE")
            .fix("set remark_others = 0 under [roce], with --mode rewrite")
    };
    grouped(scene.flows, sender).into_iter().map(finding).collect()
}
