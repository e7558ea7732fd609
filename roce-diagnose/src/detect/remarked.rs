//! A DSCP that differs from one point to the next.

use std::collections::BTreeSet;

use roce_model::probe::Path;
use roce_model::text::some_of;
use roce_model::{Course, Finding, Fix, Kind, Rocemark, Status, fix};

use crate::points::{Change, Changed};
use crate::probed::{self, ProbedDirection, Shows};
use crate::scene::Scene;

pub const KIND: &Kind = &Kind {
    id: "remarked",
    course: Course::Persistent,
    statuses: "fail if the flow ends in a wrong class; else warn",
    raised: "The DSCP of a RoCE flow, or of its CNPs, differs between [two \
             points](#two-points); or a [probe](probe.md) arrives with another, which fails.",
};

const CAUSE: &str =
    "a switch, tunnel or firewall between them rewrites the DSCP, or does not trust it";

fn advice() -> Fix {
    fix!["have every port between them trust DSCP and leave it alone; see ", Rocemark::CheckSwitch]
}

pub(super) fn detect(scene: &Scene<'_>) -> Vec<Finding> {
    let directions = probed::directions(scene);
    let captured = scene.points.changes.all().filter_map(finding);
    captured.chain(directions.iter().filter_map(of_probes)).collect()
}

fn of_probes(direction: &ProbedDirection<'_>) -> Option<Finding> {
    let bad = direction.those(Path::is_remarked);
    let changes: BTreeSet<String> = bad
        .iter()
        .filter_map(|path| Some(format!("DSCP {} arrives as {}", path.dscp, path.dscp_arrived?)))
        .collect();
    changes.first()?;
    Some(
        direction
            .finding(KIND, &some_of(changes, 3), &bad, Shows::Always)
            .cause(CAUSE)
            .fix(advice()),
    )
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
    Some(changed.finding(KIND, status, &what, CAUSE).fix(advice()))
}
