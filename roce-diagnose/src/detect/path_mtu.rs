//! A hop that passes small packets and drops large ones.

use roce_model::flows::Flow;
use roce_model::text::count;
use roce_model::{Course, Finding, Kind, Status};

use crate::lists::{names, sum, those};
use crate::oversize::first_large;
use crate::path::HostPair;
use crate::probed::{self, ProbedDirection, Shows};
use crate::scene::Scene;
use crate::thresholds::UNDER_WAY_NS;

pub const KIND: &Kind = &Kind {
    id: "path-mtu",
    course: Course::Persistent,
    statuses: "fail",
    raised: "In a capture, a flow's first request of over 1,500 bytes was resent 3 times and \
             never acknowledged, while between the same hosts small ones were, and no large one. \
             It replaces `loss` for that flow. Or large [probes](probe.md) all vanish on a path where \
             small ones arrive.",
};

pub(super) fn detect(scene: &Scene<'_>) -> Vec<Finding> {
    let directions = probed::directions(scene);
    scene.paths.iter().filter_map(on_path).chain(directions.iter().filter_map(of_probes)).collect()
}

fn of_probes(direction: &ProbedDirection<'_>) -> Option<Finding> {
    let bad = direction.too_large();
    let what = format!("small probes arrive, and those of {} bytes never,", bad.first()?.size);
    let finding = direction.finding(KIND, &what, &bad, Shows::Always);
    Some(
        finding
            .cause("a hop's MTU is too small for the RoCE MTU of these hosts")
            .fix("raise the MTU on both ends of that hop's links, or lower that of both hosts"),
    )
}

fn on_path(path: &HostPair<'_>) -> Option<Finding> {
    let flows = those(path.flows, |flow| path.is_blocked(flow));
    let shortest =
        flows.iter().filter_map(|flow| first_large(flow)).map(|large| large.frame_len).min()?;
    let resent = sum(&flows, |flow| flow.retransmits().unwrap_or(0));
    let message = format!(
        "small requests are acknowledged, and frames of {shortest} bytes never: {}, in {}",
        count(resent, "retransmitted packet"),
        names(&flows)
    );
    let last_back_ns = path.last_back_ns();
    let cause = if flows.iter().any(|flow| peer_outlived(flow, last_back_ns)) {
        "a hop's MTU is too small for the RoCE MTU of these hosts"
    } else {
        "a hop's MTU is too small for the RoCE MTU of these hosts; or, as nothing has come back \
         since, the peer stopped just then"
    };
    let fix = format!(
        "find the hop with `tracepath {}` and raise its MTU, or lower that of both hosts",
        path.hosts().1
    );
    let finding = Finding::about(KIND, Status::Fail, path.entity(), message);
    Some(finding.in_flows(&flows).strength(resent).cause(cause).fix(fix))
}

/// Whether the peer was heard from after the flow's large request.
fn peer_outlived(flow: &Flow, last_back_ns: u64) -> bool {
    let Some(large) = first_large(flow) else { return false };
    large.has_small_behind || last_back_ns > large.sent_ns.saturating_add(UNDER_WAY_NS)
}
