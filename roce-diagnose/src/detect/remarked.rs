//! A DSCP that differs from one point to the next.

use roce_model::{Course, Finding, Kind, Status};

use crate::points::{Change, Changed};
use crate::scene::Scene;

pub const KIND: &Kind = &Kind {
    id: "remarked",
    course: Course::Standing,
    statuses: "fail if the flow ends in a wrong class; else warn",
    raised: "The DSCP of a RoCE flow, or of its CNPs, differs between [two \
             points](#two-points).",
};

pub(super) fn detect(scene: &Scene<'_>) -> Vec<Finding> {
    scene.points.changes.all().filter_map(finding).collect()
}

fn finding(changed: Changed<'_>) -> Option<Finding> {
    let Changed { before, after, .. } = changed;
    let (status, whose, from, to) = match changed.change {
        Change::Class { from, to, ends_wrong: true } => (Status::Fail, "DSCP", from, to),
        Change::Class { from, to, ends_wrong: false } => (Status::Warn, "DSCP", from, to),
        Change::CnpClass { from, to } => (Status::Warn, "the CNPs' DSCP", from, to),
        Change::EcnCleared => return None,
    };
    let what = format!("{whose} {from} at {before} is {to} at {after}");
    let cause = "a switch, tunnel or firewall between them rewrites the DSCP, or does not trust it";
    let fix =
        "have every port between them trust DSCP and leave it alone; see `rocemark check switch`";
    Some(changed.finding(KIND, status, &what, cause).fix(fix))
}
