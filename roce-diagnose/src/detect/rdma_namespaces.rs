//! RDMA devices that may be out of view.

use roce_model::{Course, Finding, Gap, Kind, Status};

use crate::scene::Scene;

pub const KIND: &Kind = &Kind {
    id: "rdma-namespaces",
    course: Course::Persistent,
    statuses: "unknown",
    raised: "RDMA is in exclusive namespace mode, so devices may be hidden in pods.",
};

pub(super) fn detect(scene: &Scene<'_>) -> Vec<Finding> {
    Vec::from_iter(scene.window.gaps.contains(&Gap::ExclusiveNamespaces).then(finding))
}

pub fn finding() -> Finding {
    let message = "RDMA is in exclusive namespace mode: a device that was moved into a pod \
                   cannot be seen from here";
    Finding::new(KIND, Status::Unknown, "host", message)
        .fix("run rocemark in that pod's network namespace too")
}
