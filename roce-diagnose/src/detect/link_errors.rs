//! Frames that arrived at a port damaged, and a link that is slower than its like or than it was.

use std::collections::BTreeMap;

use roce_model::baseline::Measure;
use roce_model::flows::SourceKind;
use roce_model::host::Port;
use roce_model::policy::Thresholds;
use roce_model::text::count;
use roce_model::{Course, Finding, Kind, Metric, Observation, Rocemark, Status, Values, fix};

use crate::lists::counted;
use crate::place::PortOrPair;
use crate::scene::Scene;
use crate::thresholds::{ERRORS_IN_A_LIFE, FASTER_MAJORITY};
use crate::usual;

pub const KIND: &Kind = &Kind {
    id: "link-errors",
    course: Course::Bursts,
    statuses: "warn",
    raised: "Between two readings, a port's CRC, symbol, FEC or ICRC errors reach `loss_events`, \
             and are [more than a sound link has](#busy-is-not-sick); in a NIC's life, it takes \
             100. Or its rate is below that of most ports with its firmware, of one such that \
             moves the same bytes, or its own in the last half hour.",
};

const SIGNS: [Metric; 4] =
    [Metric::CrcErrors, Metric::SymbolErrors, Metric::FecErrors, Metric::IcrcErrors];

pub(super) fn detect(scene: &Scene<'_>) -> Vec<Finding> {
    let ports = &scene.ports;
    let mut findings: Vec<Finding> =
        ports.iter().filter_map(|port| damaged(port, scene.thresholds)).collect();
    findings.extend(slow_links(ports));
    findings
}

pub(super) fn damaged(port: &Observation<'_>, thresholds: &Thresholds) -> Option<Finding> {
    let place = PortOrPair::Port(port);
    let mut signs = place.values(&SIGNS);
    if port.meter.source == SourceKind::Nic {
        // A switch counts runts and giants there too.
        signs.set(Metric::RxErrors, place.get(Metric::RxErrors));
    }
    // One damaged frame can be in several of the counters.
    let errors = signs.iter().map(|(_, errors)| errors).max()?;
    let least = match (port.time, port.meter.source) {
        (Some(_), _) => thresholds.loss_events,
        (None, SourceKind::Nic) => ERRORS_IN_A_LIFE,
        // A switch's totals can span years, so without an interval they say nothing about now.
        (None, _) => return None,
    };
    if errors < least || usual::are_stray(errors, PortOrPair::Port(port)) {
        return None;
    }
    let has_only = |metric| signs.iter().all(|(series, n)| series.metric == metric || n == 0);
    let message = if has_only(Metric::CrcErrors) {
        format!("{} arrived with a wrong checksum", count(errors, "frame"))
    } else {
        format!("frames arrived damaged: {}", counted(&signs))
    };
    let (cause, fix) = if has_only(Metric::IcrcErrors) && !reads_its_link(&signs) {
        (
            "this link damages frames, or a switch or the sender changes their contents; the \
             link's CRC and symbol errors, which are not in view, would decide",
            fix!["read them with `ethtool -S`, or run ", Rocemark::Nic, " on that node"],
        )
    } else if has_only(Metric::IcrcErrors) {
        (
            "the frames are sound on this link, so a switch or the sender changes their contents",
            "look for a hop that rewrites addresses or ports, or reports parity errors".into(),
        )
    } else {
        (
            "a bad cable or transceiver, here or before a switch that cuts through",
            "look at the link's FEC counters and light levels; clean or replace its parts".into(),
        )
    };
    let finding = place.finding(KIND, Status::Warn, &message);
    Some(finding.strength(errors).evidence(signs).cause(cause).fix(fix))
}

/// A RoCE port's symbol errors can stay at 0 while frames fail their checksum.
fn reads_its_link(signs: &Values) -> bool {
    signs.get(Metric::CrcErrors).is_some()
}

/// Whether a finding of [`damaged`] rests on the link's own counters, and not on ICRC errors alone.
pub(super) fn blames_the_link(port: &Observation<'_>, thresholds: &Thresholds) -> bool {
    damaged(port, thresholds).and_then(|finding| damaged_on_the_link(&finding)).is_some()
}

/// How many frames a finding of this kind says that the link itself has damaged, if any.
pub(crate) fn damaged_on_the_link(finding: &Finding) -> Option<u64> {
    let of_link = [Metric::CrcErrors, Metric::SymbolErrors, Metric::FecErrors, Metric::RxErrors];
    finding.evidence.as_ref()?.max(&of_link).filter(|frames| *frames > 0)
}

/// For a link that is slow: how many of its `like` are faster, and their usual speed. `like` is
/// sorted, and has its own speed too.
pub(crate) fn slower_than_its_like(speed: u64, like: &[u64]) -> Option<(usize, u64)> {
    let as_slow = like.partition_point(|other| *other <= speed);
    let faster = like.len() - as_slow;
    (faster >= FASTER_MAJORITY * as_slow).then(|| (faster, like[like.len() / 2]))
}

/// Each port that has a link, with its megabits a second.
type Rated<'a> = (&'a Observation<'a>, u64);

fn slow_links(ports: &[Observation<'_>]) -> Vec<Finding> {
    let mut alike: BTreeMap<_, Vec<Rated<'_>>> = BTreeMap::new();
    for port in ports {
        let Port { driver, firmware, is_bond, .. } = &*port.meter.port;
        if let Some(rate @ 1..) = port.meter.port.megabits() {
            alike.entry((firmware, driver, is_bond)).or_default().push((port, rate));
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
        .cause("it lost lanes, or has another cable or switch port than they have")
        .fix("compare `ethtool` on both; if it is meant, list it under exclude in [host]");
    Some(finding)
}

fn slower_than_it_was(port: &Observation<'_>) -> Option<Finding> {
    let megabits = |bits: f64| (bits / 1e6).round() as u64;
    let before = megabits(port.baseline.past?.top_speed()?);
    let now = megabits(port.levels().get(Measure::Speed)?);
    if now == 0 || now >= before {
        return None;
    }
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
