//! Estimates what a fault costs that was there all the time, so that no other time is in view.
//!
//! A job waits for the link that is busy longest. If the faulty one is busy for 40% of the time and
//! the busiest sound one for 25%, then 15% of the time is lost to the fault.

use roce_model::baseline::{Levels, Measure};
use roce_model::timeline::PortId;
use roce_model::{Cause, CauseId, Impact, ImpactBasis};

use super::onset::Presence;
use super::{Topology, course, jobs};
use crate::thresholds::{FASTER_MAJORITY, LEAST_IMPACT, SAME_BYTES};
use crate::usual;

/// The mean levels of `port` in the time of a fault.
fn during(topology: &Topology<'_>, port: PortId, fault: &Presence) -> Option<Levels> {
    let mut blocks = course::blocks(topology.timeline, port);
    blocks.retain(|block| fault.within(block.span) > 0.0);
    course::mean(&blocks)
}

/// The share of the time in which the busier direction sends, or waits to.
fn busy_share(levels: &Levels) -> Option<f64> {
    let speed = levels.get(Measure::Speed).filter(|speed| *speed > 0.0)?;
    let way =
        |bits, wait| Some(levels.get(bits)? / speed * (1.0 + levels.get(wait).unwrap_or(0.0)));
    Some(way(Measure::Sent, Measure::Paused)?.max(way(Measure::Received, Measure::Pausing)?))
}

pub fn estimate(topology: &Topology<'_>, cause: &Cause, fault: &Presence) -> Option<Impact> {
    let timeline = topology.timeline;
    let port = cause.place.port()?;
    if !matches!(cause.id, CauseId::SlowReceiver | CauseId::SlowLink | CauseId::EcmpCollision) {
        return None;
    }
    let link = topology.lower_end(port);
    let own = during(topology, link, fault)?;
    let near: Vec<PortId> = if timeline.is_host(link) {
        timeline.hosts().collect()
    } else {
        topology.inputs_of(topology.node(link)).filter(|&it| timeline.is_host(it)).collect()
    };
    // The ranks of a collective send as much as they receive, and as much as each other.
    let ranks = near.into_iter().filter_map(|host| Some((host, during(topology, host, fault)?)));
    let mut ranks: Vec<(PortId, Levels)> = ranks.filter(|(_, it)| usual::is_two_way(it)).collect();
    let sent = if timeline.is_host(link) { &own } else { &ranks.first()?.1 }.get(Measure::Sent)?;
    let sends_alike = |(_, levels): &(PortId, Levels)| {
        levels.get(Measure::Sent).is_some_and(|it| (it / sent - 1.0).abs() <= SAME_BYTES)
    };
    // Jobs that share an uplink use it at different moments, so its time says nothing of either.
    if !timeline.is_host(link) && !ranks.iter().all(sends_alike) {
        return None;
    }
    ranks.retain(sends_alike);
    let others = ranks.iter().filter(|(host, _)| *host != link);
    let mut sound: Vec<f64> = others.filter_map(|(_, levels)| busy_share(levels)).collect();
    if sound.len() < FASTER_MAJORITY {
        return None;
    }
    sound.sort_by(f64::total_cmp);
    // Not the very busiest, which may have a fault of its own.
    let share = busy_share(&own)?.min(1.0) - sound[sound.len() - 1 - sound.len() / 10];
    let ports: Vec<PortId> = ranks.into_iter().map(|(host, _)| host).collect();
    let jobs = jobs::on(timeline, &ports, fault.whole());
    (share >= 2.0 * LEAST_IMPACT).then_some(Impact {
        share,
        basis: ImpactBasis::LinkTime,
        ports,
        jobs,
    })
}
