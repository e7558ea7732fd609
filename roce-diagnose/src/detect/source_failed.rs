//! A source that failed or does not answer.

use roce_model::{Course, Finding, Gap, Kind, Status};

use crate::scene::Scene;

pub const KIND: &Kind = &Kind {
    id: "source-failed",
    course: Course::Standing,
    statuses: "unknown",
    raised: "The BPF maps, the NIC or another source cannot be read, or does not answer. The \
             daemon goes on with the others, and tries again.",
};

pub(super) fn detect(scene: &Scene<'_>) -> Vec<Finding> {
    let finding = |gap: &Gap| {
        let Gap::SourceFailed { source, why } = gap else { return None };
        let message = format!("its figures are not current: {why}");
        Some(Finding::new(KIND, Status::Unknown, source, message))
    };
    scene.window.gaps.iter().filter_map(finding).collect()
}
