//! A queue pair whose packets are not being acknowledged.

use std::collections::BTreeMap;

use roce_model::host::QueuePair;
use roce_model::text::{count, some_of};
use roce_model::{Course, Entity, Finding, Kind, Rocemark, Status, fix};

use super::qp_failed::name;
use crate::scene::Scene;

pub const KIND: &Kind = &Kind {
    id: "qp-stuck",
    course: Course::Bursts,
    statuses: "warn",
    raised: "An mlx5 queue pair has sent packets, and none was acknowledged from one look to the \
             next.",
};

pub(super) fn detect(scene: &Scene<'_>) -> Vec<Finding> {
    let mut jobs: BTreeMap<Entity, Vec<&QueuePair>> = BTreeMap::new();
    for &qp in scene.window.queue_pairs.iter().filter(|qp| qp.activity.is_stuck == Some(true)) {
        jobs.entry(Entity::job(&qp.owner)).or_default().push(qp);
    }
    let finding = |(job, stuck): (Entity, Vec<&QueuePair>)| {
        let with_port = |qp: &&QueuePair| match qp.activity.src_port {
            Some(port) => format!("{} from port {port}", name(qp)),
            None => name(qp),
        };
        let names = some_of(stuck.iter().map(with_port), 3);
        let message = format!("no acknowledgement comes for {}: {names}", count(stuck.len(), "QP"));
        Finding::about(KIND, Status::Warn, job, message)
            .involving(stuck.iter().map(|qp| Entity::queue_pair(qp)))
            .strength(stuck.len() as u64)
            .cause("its path drops or pauses its packets, or its peer is gone or posts no receive buffer")
            .fix(fix!["look at the peer's process; ", Rocemark::Nic, " shows pauses and timeouts, and ", Rocemark::Probe, " a dead path"])
    };
    jobs.into_iter().map(finding).collect()
}
