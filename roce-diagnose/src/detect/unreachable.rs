//! A peer that no probe reaches.

use roce_model::probe::Path;
use roce_model::{Course, Entity, Finding, Fix, Kind, Rocemark, Status, fix};

use crate::probed::{self, ProbedDirection};
use crate::scene::Scene;

pub const KIND: &Kind = &Kind {
    id: "unreachable",
    course: Course::Events,
    statuses: "fail; unknown if the responder ended during the probe",
    raised: "A peer's responder does not answer, or no [probe](probe.md) arrives in one direction.",
};

pub(super) fn detect(scene: &Scene<'_>) -> Vec<Finding> {
    let directions = probed::directions(scene);
    let dead = directions.iter().filter(|way| way.is_dead()).map(without_arrivals);
    scene.window.probed.iter().copied().filter_map(not_probed).chain(dead).collect()
}

fn not_probed(path: &Path) -> Option<Finding> {
    let (status, fix): (_, Fix) = if path.is_interrupted {
        (Status::Unknown, "see why the peer's responder ends, and probe again".into())
    } else {
        let fix = fix![
            "see that both ports are up and have routes, and that the peer runs ",
            Rocemark::Probe.with("serve")
        ];
        (Status::Fail, fix)
    };
    Some(
        Finding::about(KIND, status, Entity::path(path.src, path.dst), path.failure.clone()?)
            .fix(fix),
    )
}

fn without_arrivals(direction: &ProbedDirection<'_>) -> Finding {
    let sent: u64 = direction.paths.iter().map(|path| u64::from(path.sent)).sum();
    let message = if direction.paths.iter().any(|path| path.is_round_trip) {
        format!("none of {sent} probes is answered, and the peer no longer says what it got")
    } else {
        format!("none of {sent} probes arrives, though ordinary UDP does")
    };
    Finding::about(KIND, Status::Fail, Entity::path(direction.src, direction.dst), message)
        .cause("an ACL drops UDP port 4791, the class's queue is stuck, or a NIC does not take RoCE v2")
        .fix(fix!["look at the switches' ACLs and PFC watchdogs, and run ", Rocemark::CheckHost, " at both ends"])
}
