//! Packets that came late, and were not lost.

use roce_model::text::count;
use roce_model::{Course, Finding, Kind, Status};

use crate::lists::{names, sum, those};
use crate::path::HostPair;
use crate::scene::Scene;

pub const KIND: &Kind = &Kind {
    id: "reordering",
    course: Course::Persistent,
    statuses: "unknown",
    raised: "Requests filled a gap within 1 ms in a capture, or 40 ms live, with no NAK and none \
             twice. It is no error. There are [limits](limits.md#late-resent-or-new).",
};

pub(super) fn detect(scene: &Scene<'_>) -> Vec<Finding> {
    scene.paths.iter().filter_map(on_path).collect()
}

fn on_path(path: &HostPair<'_>) -> Option<Finding> {
    let flows = those(&path.flows, |flow| path.reordered(flow) > 0);
    if flows.is_empty() {
        return None;
    }
    let late = count(sum(&flows, |flow| path.reordered(flow)), "packet");
    let evidence = format!("{late} came late and none twice, in {}", names(&flows));
    let finding = if path.feedback.is_none_or(|feedback| feedback.hides_naks) {
        let message = format!("{evidence}; NAKs are not in view");
        Finding::about(KIND, Status::Unknown, path.entity(), message)
            .cause("they took another path, or were lost and resent one by one")
            .fix("mirror or capture both directions, with 128 bytes of each packet")
    } else {
        let message = format!("{evidence}, with no NAK; this is not an error");
        // No pass, as a NIC that resends single packets at once would look the same.
        Finding::about(KIND, Status::Unknown, path.entity(), message)
            .cause("adaptive routing or packet spraying; or this host's queues merged out of order")
            .fix("nothing, if that is meant; otherwise hash each queue pair to one path")
    };
    Some(finding.in_flows(&flows))
}
