//! Probes that do not arrive.

use std::collections::BTreeSet;

use roce_model::text::percent;
use roce_model::{Course, Finding, Kind, Rocemark, Status, fix};

use crate::probed::{self, ProbedDirection, Shows};
use crate::scene::Scene;
use crate::thresholds::LOST_PROBES_TO_FAIL;

pub const KIND: &Kind = &Kind {
    id: "path-loss",
    course: Course::Events,
    statuses: "fail; warn for one or two probes",
    raised: "[Probes](probe.md) were lost in one direction, and not for their size.",
};

pub(super) fn detect(scene: &Scene<'_>) -> Vec<Finding> {
    probed::directions(scene).iter().filter(|way| !way.is_dead()).filter_map(finding).collect()
}

fn finding(direction: &ProbedDirection<'_>) -> Option<Finding> {
    let too_large: BTreeSet<_> =
        direction.too_large().iter().map(|path| (path.path, path.dscp, path.size)).collect();
    let judged = direction.those(|path| !too_large.contains(&(path.path, path.dscp, path.size)));
    let lossy: Vec<_> = judged.iter().copied().filter(|path| path.lost > 0).collect();
    let lost: u64 = lossy.iter().map(|path| u64::from(path.lost)).sum();
    let sent: u64 = judged.iter().map(|path| u64::from(path.sent)).sum();
    let is_round_trip = lossy.first()?.is_round_trip;
    let or_replies = if is_round_trip { ", or their replies," } else { "" };
    let what = format!(
        "{lost} of {sent} probes ({}){or_replies} are lost",
        percent(lost as f64 / sent.max(1) as f64)
    );
    let status = if lost >= LOST_PROBES_TO_FAIL { Status::Fail } else { Status::Warn };
    let finding = Finding { status, ..direction.finding(KIND, &what, &lossy, Shows::ByChance) };
    Some(
        finding
            .cause("a link on those paths corrupts frames, or a queue there drops this class")
            .fix(fix![
                "read the CRC errors and discards of the switches on them; ",
                Rocemark::Why,
                " takes their counters"
            ]),
    )
}
