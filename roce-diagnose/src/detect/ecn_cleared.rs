//! An ECN field that is gone at the next point.

use roce_model::{Course, Finding, Kind, Status};

use crate::points::{Change, Changed};
use crate::scene::Scene;

pub const KIND: &Kind = &Kind {
    id: "ecn-cleared",
    course: Course::Standing,
    statuses: "warn",
    raised: "A RoCE data flow has ECN at one point and is Not-ECT at the next.",
};

pub(super) fn detect(scene: &Scene<'_>) -> Vec<Finding> {
    let changes = scene.points.changes.all();
    changes.filter(|changed| changed.change == Change::EcnCleared).map(finding).collect()
}

fn finding(changed: Changed<'_>) -> Finding {
    let what = format!("ECN is on at {} and off at {}", changed.before, changed.after);
    let cause = "a switch, tunnel or firewall between them clears the ECN field, so a congested \
                 switch further on must drop instead of marking";
    changed
        .finding(KIND, Status::Warn, &what, cause)
        .fix("find the hop between them that rewrites the whole ToS byte, and have it keep ECN")
}
