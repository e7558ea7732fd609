//! CNPs whose marks are not in view.

use roce_model::text::count;
use roce_model::{Course, Finding, Kind, Metric, Status};

use crate::path::HostPair;
use crate::scene::Scene;

pub const KIND: &Kind = &Kind {
    id: "cnp-without-ce",
    course: Course::Persistent,
    statuses: "unknown",
    raised: "`min_marks` CNPs follow no CE mark in view: Fast CNP, or marks further on. It is \
             no error.",
};

pub(super) fn detect(scene: &Scene<'_>) -> Vec<Finding> {
    let finding = |path: &HostPair<'_>| {
        let cnps = path.get(Metric::CnpHandled)?;
        let has_any_mark = path.flows.iter().any(|flow| flow.counts().ce() > 0);
        // A NIC never sees the marks on what it has sent.
        let could_show_marks = !path.has_samples() && !path.has_nic_counts();
        if cnps < scene.thresholds.min_marks || has_any_mark || !could_show_marks {
            return None;
        }
        let message =
            format!("{} and no CE mark in view; this is not an error", count(cnps, "CNP"));
        let finding = Finding::about(KIND, Status::Unknown, path.entity(), message)
            .cause("the marks are set after this point, or a switch sends Fast CNPs itself")
            .fix("observe at the receiver to see the marks");
        Some(finding)
    };
    scene.paths.iter().filter_map(finding).collect()
}
