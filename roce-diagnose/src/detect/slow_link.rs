//! A link that is slower than its like, or than it was.

use std::collections::BTreeMap;

use roce_model::host::Port;
use roce_model::{Course, Finding, Kind, Observation, Status};

use crate::scene::Scene;
use crate::thresholds::FASTER_MAJORITY;
use crate::usual;

pub const KIND: &Kind = &Kind {
    id: "slow-link",
    course: Course::Bursts,
    statuses: "warn; fail for a rail in `check`",
    raised: "A port is slower than most of its model, than one that moves the same bytes, or than \
             it was in the last half hour; or a rail is slower than the policy's `speed_gbps`.",
};

pub const CAUSE: &str = "it lost lanes, or has a slower cable or switch port";

/// For a link that is slow: how many of its `like` are faster, and their usual speed. `like` is
/// sorted, and has its own speed too.
pub(crate) fn slower_than_its_like(speed: u64, like: &[u64]) -> Option<(usize, u64)> {
    let as_slow = like.partition_point(|other| *other <= speed);
    let faster = like.len() - as_slow;
    (faster >= FASTER_MAJORITY * as_slow).then(|| (faster, like[like.len() / 2]))
}

/// Each port that has a link, with its megabits a second.
type Rated<'a> = (&'a Observation<'a>, u64);

pub(super) fn detect(scene: &Scene<'_>) -> Vec<Finding> {
    let mut alike: BTreeMap<_, Vec<Rated<'_>>> = BTreeMap::new();
    for port in &scene.ports {
        let Port { driver, firmware, board_id, is_bond, .. } = &*port.meter.port;
        if let Some(rate @ 1..) = port.meter.port.megabits() {
            alike.entry((firmware, driver, board_id, is_bond)).or_default().push((port, rate));
        }
    }
    let mut findings = Vec::new();
    for ((firmware, ..), group) in &mut alike {
        let mut rates: Vec<u64> = group.iter().map(|&(_, rate)| rate).collect();
        rates.sort_unstable();
        group.sort_by_key(|(port, _)| &port.meter.node);
        for of_node in group.chunk_by(|(a, _), (b, _)| a.meter.node == b.meter.node) {
            for &port in of_node {
                let by_like = if firmware.is_some() { beside(port, &rates, of_node) } else { None };
                findings.extend(by_like.or_else(|| slower_than_it_was(port.0)));
            }
        }
    }
    findings
}

/// `rates` are those of all its like, and `of_node` those of them that share its node.
fn beside((port, rate): Rated<'_>, rates: &[u64], of_node: &[Rated<'_>]) -> Option<Finding> {
    let faster = match slower_than_its_like(rate, rates) {
        Some((others, usual)) => format!("{others} like it at {} Gb/s", gigabits(usual)),
        // Too few for a majority. Their work tells a rail from a NIC that is meant to be slower.
        None => {
            let is_faster_rail =
                |(other, its): &&Rated<'_>| *its > rate && usual::move_the_same_bytes(port, other);
            let (other, its) = of_node.iter().find(is_faster_rail)?;
            let name = other.meter.port.name();
            format!("{name}, which moves the same bytes, at {} Gb/s", gigabits(*its))
        }
    };
    let message = format!("it runs at {} Gb/s, and {faster}", gigabits(rate));
    let finding = Finding::about(KIND, Status::Warn, port.meter.entity(), message)
        .cause(CAUSE)
        .fix("compare `ethtool` on both; if it is meant, list it under exclude in [host]");
    Some(finding)
}

fn slower_than_it_was(port: &Observation<'_>) -> Option<Finding> {
    let (before, now @ 1..) = port.fall_in_speed()? else { return None };
    let message =
        format!("it runs at {} Gb/s, and ran at {} Gb/s", gigabits(now), gigabits(before));
    let finding = Finding::about(KIND, Status::Warn, port.meter.entity(), message)
        .cause("it came back up with fewer lanes or at a lower speed, or its bond lost a member")
        .fix("compare `ethtool` with the switch's port; reseat or replace the cable");
    Some(finding)
}

fn gigabits(megabits: u64) -> f64 {
    megabits as f64 / 1000.0
}
