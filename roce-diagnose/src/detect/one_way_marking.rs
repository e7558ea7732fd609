//! A connection that is marked right in one direction only.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use roce_model::flows::Flow;
use roce_model::{Course, Entity, Finding, Kind, Status};

use crate::marking::{CM_QP, cnps, job_fix, left_wrong, shared_mistake};
use crate::scene::Scene;

pub const KIND: &Kind = &Kind {
    id: "one-way-marking",
    course: Course::Persistent,
    statuses: "fail",
    raised: "One direction of a connection is right and the other wrong.",
};

/// One direction of a connection, or of all unpaired flows between two hosts.
#[derive(Default)]
struct Side<'a> {
    right: u64,
    wrong: u64,
    flows: Vec<&'a Flow>,
}

pub(super) fn detect(scene: &Scene<'_>) -> Vec<Finding> {
    let mismarked = scene.as_sent.iter().filter(|flow| left_wrong(flow) > 0);
    let suspects: BTreeSet<_> = mismarked
        .map(|flow| flow.hosts())
        .flat_map(|(src, dst)| [(src, dst), (dst, src)])
        .collect();
    let mut sides: BTreeMap<_, Side<'_>> = BTreeMap::new();
    for &flow in scene.as_sent.iter().filter(|flow| suspects.contains(&flow.hosts())) {
        if !flow.is_roce() || flow.key.id == CM_QP || flow.uncounted().marking {
            continue;
        }
        let queue_pairs = flow.peer.map(|peer| (peer.qp, flow.key.id));
        let side = sides.entry((flow.hosts(), queue_pairs)).or_default();
        side.right += flow.packets().saturating_sub(cnps(flow)).saturating_sub(left_wrong(flow));
        side.wrong += left_wrong(flow);
        side.flows.push(flow);
    }
    let mut one_way: BTreeMap<(IpAddr, IpAddr), Vec<&Flow>> = BTreeMap::new();
    for (&((src, dst), queue_pairs), side) in &sides {
        let back = sides.get(&((dst, src), queue_pairs.map(|(own, peer)| (peer, own))));
        let is_back_right = back.is_some_and(|back| back.right > 0 && back.wrong == 0);
        if side.right == 0 && side.wrong > 0 && is_back_right {
            one_way.entry((src, dst)).or_default().extend(&side.flows);
        }
    }
    let finding = |((src, dst), flows): (_, Vec<&Flow>)| {
        let message = format!(
            "{dst} marks its packets to {src} as the policy says, but not the other way round"
        );
        Finding::about(KIND, Status::Fail, Entity::path(src, dst), message)
            .in_flows(&flows)
            .mistake(shared_mistake(&flows))
            .cause("the class is set on one side only, or for another library than the job uses")
            .fix(format!(
                "on {src}: {}. With NVIDIA's net plugin, NCCL's ACKs need NCCL_IB_FIFO_TC={} too",
                job_fix(scene.policy.roce.dscp),
                scene.policy.roce.dscp.with_ect()
            ))
    };
    one_way.into_iter().map(finding).collect()
}
