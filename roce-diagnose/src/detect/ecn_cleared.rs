//! An ECN field that is gone at the next point.

use roce_model::{Course, Finding, Kind, Status};

use crate::points::{Change, Changed};
use crate::probed::{self, ProbedDirection, Shows};
use crate::scene::Scene;

pub const KIND: &Kind = &Kind {
    id: "ecn-cleared",
    course: Course::Persistent,
    statuses: "warn; fail for a probe",
    raised: "A RoCE data flow has ECN at one point and is Not-ECT at the next; or a [probe](probe.md) arrives so.",
};

const CAUSE: &str = "a switch, tunnel or firewall between them clears the ECN field, so a \
                     congested switch further on must drop instead of marking";
const FIX: &str =
    "find the hop between them that rewrites the whole ToS byte, and have it keep ECN";

pub(super) fn detect(scene: &Scene<'_>) -> Vec<Finding> {
    let directions = probed::directions(scene);
    let changes = scene.points.changes.all().filter(|changed| changed.change == Change::EcnCleared);
    changes.map(finding).chain(directions.iter().filter_map(of_probes)).collect()
}

fn finding(changed: Changed<'_>) -> Finding {
    let what = format!("ECN is on at {} and off at {}", changed.before, changed.after);
    changed.finding(KIND, Status::Warn, &what, CAUSE).fix(FIX)
}

fn of_probes(direction: &ProbedDirection<'_>) -> Option<Finding> {
    let bad = direction.those(|path| path.loses_ecn());
    bad.first()?;
    let what = "ECN-capable probes arrive as Not-ECT";
    Some(direction.finding(KIND, what, &bad, Shows::Always).cause(CAUSE).fix(FIX))
}
