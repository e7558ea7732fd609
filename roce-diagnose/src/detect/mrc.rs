//! Multipath Reliable Connection, which is counted and for the most part not judged.

use roce_model::flows::Flow;
use roce_model::text::count;
use roce_model::{Course, Finding, Kind, Status};

use crate::lists::{names, sum, those};
use crate::scene::Scene;

pub const KIND: &Kind = &Kind {
    id: "mrc",
    course: Course::Persistent,
    statuses: "unknown; warn if the BPF programs changed or dropped its packets",
    raised: "Flows have the opcodes of [MRC](#mrc). Their classes, loss and answer to CE marks are \
             not judged.",
};

pub(super) fn detect(scene: &Scene<'_>) -> Vec<Finding> {
    let flows = those(scene.flows, Flow::is_mrc);
    if flows.is_empty() {
        return Vec::new();
    }
    let mut message =
        format!("{}, in {}", count(sum(&flows, Flow::packets), "packet"), names(&flows));
    let trimmed = scene.window.totals.trimmed.mrc;
    if trimmed > 0 {
        message += &format!("; a switch trimmed {trimmed}");
    }
    message += ". Its classes, its loss and its answer to CE marks are not judged";
    let enforced = |flow: &Flow| flow.counts().rewritten() + flow.counts().dropped();
    let finding = match sum(&those(&scene.window.flows, Flow::is_mrc), enforced) {
        0 => Finding::new(KIND, Status::Unknown, "MRC", message)
            .cause("MRC uses several DSCPs, and reports marks and loss in its own SACKs and NACKs"),
        packets => {
            message += &format!(", but the policy rewrote or dropped {packets}");
            Finding::new(KIND, Status::Warn, "MRC", message)
                .cause("the BPF programs hold MRC to RoCE's class, and it needs several")
                .fix("list MRC's DSCPs under allow in [roce]")
        }
    };
    vec![finding.in_flows(&flows)]
}
