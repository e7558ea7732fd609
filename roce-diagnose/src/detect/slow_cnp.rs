//! CNPs that come long after their marks.

use roce_model::flows::Flow;
use roce_model::{Course, Entity, Finding, Kind, Status};

use crate::scene::Scene;

pub const KIND: &Kind = &Kind {
    id: "slow-cnp",
    course: Course::Persistent,
    statuses: "warn",
    raised: "In a capture, the median delay from CE to CNP exceeds `slow_cnp`.",
};

pub(super) fn detect(scene: &Scene<'_>) -> Vec<Finding> {
    let finding = |&flow: &&Flow| {
        let delays = flow.timing.as_ref()?.incidents().ce_to_cnp.percentiles()?;
        if delays.samples < scene.thresholds.min_marks || delays.p50 <= scene.thresholds.slow_cnp {
            return None;
        }
        let message = format!(
            "CNPs follow their CE marks after {:.0?} (median of {}; the longest {:.0?})",
            delays.p50, delays.samples, delays.max
        );
        let finding = Finding::about(KIND, Status::Warn, Entity::flow(flow), message)
            .during(flow.span())
            .cause("CNPs wait in a busy queue, or the receiver holds them back")
            .fix(
                "give the CNP class a strict-priority queue, and look at min_time_between_cnps on \
                 the receiver",
            );
        Some(Finding { subject: flow.name(), ..finding })
    };
    scene.flows.iter().filter_map(finding).collect()
}
