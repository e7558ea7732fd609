//! An RDMA port that went away.

use roce_model::{Course, Finding, Gap, Kind, Status};

use crate::scene::Scene;

pub const KIND: &Kind = &Kind {
    id: "port-vanished",
    course: Course::Persistent,
    statuses: "warn",
    raised: "An RDMA port went away while it was watched.",
};

pub(super) fn detect(scene: &Scene<'_>) -> Vec<Finding> {
    let finding = |gap: &Gap| {
        let Gap::PortVanished(port) = gap else { return None };
        let finding =
            Finding::about(KIND, Status::Warn, port.clone(), "it went away while it was watched")
                .cause("its driver was reset or unloaded")
                .fix("see dmesg");
        Some(finding)
    };
    scene.window.gaps.iter().filter_map(finding).collect()
}
