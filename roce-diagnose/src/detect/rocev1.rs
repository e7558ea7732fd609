//! RoCE without an IP header.

use roce_model::text::count;
use roce_model::{Course, Finding, Kind, Rocemark, Status, fix};

use crate::scene::Scene;

pub const KIND: &Kind = &Kind {
    id: "rocev1",
    course: Course::Persistent,
    statuses: "warn",
    raised: "There are RoCEv1 frames, which have no DSCP or ECN.",
};

pub(super) fn detect(scene: &Scene<'_>) -> Vec<Finding> {
    if scene.summary.rocev1_packets == 0 {
        return Vec::new();
    }
    let message = format!(
        "{} (EtherType 0x8915): they have no IP header, so no DSCP or ECN, and cannot be routed",
        count(scene.summary.rocev1_packets, "RoCEv1 packet")
    );
    let finding = Finding::new(KIND, Status::Warn, "RoCEv1", message)
        .cause("a job uses a GID index of type RoCE v1")
        .fix(fix!["choose a RoCE v2 GID; ", Rocemark::CheckJob, " names one"]);
    vec![finding]
}
