//! A host with no RDMA port in view.

use roce_model::{Course, Finding, Gap, Kind, Status};

use crate::scene::Scene;

pub const KIND: &Kind = &Kind {
    id: "rdma-ports",
    course: Course::Persistent,
    statuses: "unknown",
    raised: "No RoCE port is in view.",
};

pub const FIX: &str =
    "load the NIC's RDMA driver; in a container, mount the host's /sys and give --root";

pub(super) fn detect(scene: &Scene<'_>) -> Vec<Finding> {
    if !scene.window.gaps.contains(&Gap::NoPorts) {
        return Vec::new();
    }
    vec![Finding::new(KIND, Status::Unknown, "host", "no RDMA port is in view").fix(FIX)]
}
