//! Packets that found no room in the flow table.

use roce_model::text::count;
use roce_model::{Course, Finding, Kind, Rocemark, Status, fix};

use crate::scene::Scene;

pub const KIND: &Kind = &Kind {
    id: "table-full",
    course: Course::Persistent,
    statuses: "warn",
    raised: "Packets found no room in the flow table.",
};

pub(super) fn detect(scene: &Scene<'_>) -> Vec<Finding> {
    if scene.summary.untracked_packets == 0 {
        return Vec::new();
    }
    let message = format!(
        "{} found no room in the flow table; they are in the totals, but in no flow",
        count(scene.summary.untracked_packets, "packet")
    );
    let fix = fix![
        "raise --max-flows, and any limit on memory. With no agent, ",
        Rocemark::Flows.with("--drain --format csv"),
        " prints the flows and frees the slots of the idle ones"
    ];
    vec![Finding::new(KIND, Status::Warn, "flow table", message).fix(fix)]
}
