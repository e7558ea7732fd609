//! A peer that no probe reaches.

use roce_model::{Course, Entity, Finding, Kind, Status};

use crate::probed::{self, Direction};
use crate::scene::Scene;

pub const KIND: &Kind = &Kind {
    id: "unreachable",
    course: Course::Events,
    statuses: "fail",
    raised: "A peer's responder does not answer, or no [probe](probe.md) arrives in one direction.",
};

pub(super) fn detect(scene: &Scene<'_>) -> Vec<Finding> {
    probed::directions(scene).iter().filter(|way| way.is_dead()).map(finding).collect()
}

fn finding(direction: &Direction<'_>) -> Finding {
    let about = |message| {
        Finding::about(KIND, Status::Fail, Entity::path(direction.src, direction.dst), message)
    };
    if let Some(failure) = direction.paths.iter().find_map(|path| path.failure.clone()) {
        return about(failure).fix(format!(
            "run `rocemark probe serve --listen {}` there, and see that this port has a route to it",
            direction.dst
        ));
    }
    let sent: u64 = direction.paths.iter().map(|path| u64::from(path.sent)).sum();
    about(format!("none of {sent} probes arrives, though ordinary UDP does"))
        .cause("an ACL drops UDP port 4791, the class's queue is stuck, or a NIC does not take RoCE v2")
        .fix("look at the switches' ACLs and PFC watchdogs, and run `rocemark check host` at both ends")
}
