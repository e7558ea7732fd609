//! Follows pauses to where they start, and from there to all that they reach.

use std::collections::{BTreeSet, HashMap, HashSet};

use roce_model::baseline::Measure;
use roce_model::text::{bit_rate, count, percent, some_of};
use roce_model::timeline::{NodeId, PortId};
use roce_model::{Cause, CauseId, Confidence, Metric, Place, Rocemark, fix};

use super::View;
use super::spread::{self, Reached};
use crate::detect::pause_storm::Paused;
use crate::thresholds::{MOST_PAUSE_GROWTH, PASSED_ON_PAUSE, STUCK_LOAD, STUCK_PAUSE};

pub fn find(view: &View<'_>) -> Vec<Cause> {
    let mut causes: Vec<Cause> =
        view.timeline.hosts().filter_map(|host| slow_receiver(view, host)).collect();
    let mut worst_first: Vec<&mut Cause> = causes.iter_mut().collect();
    worst_first.sort_by(|a, b| super::by_rank(a, b));
    for cause in worst_first {
        cause.spread.extend(spread::from(view, cause.spread[0]));
    }
    causes.extend(deadlock(view));
    causes
}

fn slow_receiver(view: &View<'_>, host: PortId) -> Option<Cause> {
    let edge = view
        .timeline
        .peer(host)
        .filter(|&edge| view.is_paused(edge) || view.has_new_frames(edge))?;
    // A switch of which nothing but one link is known looks the same.
    let is_host = view.timeline.node_of(host).is_role_known
        || !view.timeline.ports[host].addresses.is_empty();
    let confidence = match view.paused(edge)? {
        _ if !is_host => Confidence::Possible,
        Paused::Frames(_) => Confidence::Likely,
        Paused::Share(_) | Paused::Stalled => Confidence::Sure,
    };
    let name = view.timeline.label(host);
    let paused = view.timeline.label(edge);
    let paused =
        if view.timeline.node_of(edge).name.is_empty() { "its switch port" } else { &paused };
    let captured =
        || view.transfers_over(&[edge]).iter().filter_map(|it| it.rate).reduce(|a, b| a + b);
    let drains = view.drain_rate(edge).or_else(captured);
    let drains = drains.map(|rate| format!("drains at {} and ", bit_rate(rate)));
    let message =
        format!("{name} {}pauses {paused} {}.", drains.unwrap_or_default(), view.pause_words(edge));
    let cause = Cause::new(CauseId::SlowReceiver, Place::Port(host), confidence, message)
        .weight(0.5 + view.pause_level(edge) / 2.0)
        .shown_by(host, Measure::Pausing);
    let frames = view.count(edge, Metric::RxPause).max(view.count(edge, Metric::RxLinkPause));
    let frames =
        frames.or(view.count(host, Metric::TxPause).max(view.count(host, Metric::TxLinkPause)));
    let cause =
        cause.evidence(frames.map(|frames| format!("it sent {}", count(frames, "PFC frame"))));
    let cause = cause
        .evidence(view.load(edge).map(|load| format!("its link is only {} used", percent(load))));
    let mut cause = match view.known.handicap(host) {
        Some(handicap) => {
            cause.evidence([handicap.message.clone()]).fix(handicap.fix.clone().unwrap_or_default())
        }
        None => cause.fix(fix![
            format!("Check the PCIe link, ACS and memory load of {name}: run "),
            Rocemark::CheckHost,
            " there."
        ]),
    };
    cause.spread = vec![edge];
    cause.needs_impact = !view.is_paused(edge);
    Some(cause)
}

/// The neighbour's port that a switch pauses most, if it is not just passing pauses on.
pub fn starts_at(view: &View<'_>, switch: NodeId) -> Option<PortId> {
    let by_level = |a: &PortId, b: &PortId| view.pause_level(*a).total_cmp(&view.pause_level(*b));
    let worst =
        view.topology.inputs_of(switch).max_by(by_level).filter(|&input| view.is_paused(input))?;
    let enough = (view.pause_level(worst) / MOST_PAUSE_GROWTH).max(PASSED_ON_PAUSE);
    let passes_on = view.topology.ports_of(switch).any(|port| view.pause_level(port) >= enough);
    (!passes_on).then_some(worst)
}

fn is_stuck(view: &View<'_>, port: PortId) -> bool {
    let stands_still = view.load(port).is_some_and(|load| load < STUCK_LOAD)
        || view.count(port, Metric::TxBytes) == Some(0);
    match view.paused(port) {
        Some(Paused::Share(share)) => share >= STUCK_PAUSE && stands_still,
        Some(Paused::Frames(_)) => view.is_paused(port) && stands_still,
        Some(Paused::Stalled) => true,
        None => false,
    }
}

fn deadlock(view: &View<'_>) -> Option<Cause> {
    let topology = view.topology;
    let stuck: Vec<PortId> = view.switch_ports().filter(|&port| is_stuck(view, port)).collect();
    // A host that has stopped taking packets stalls its tree without any cycle.
    let at_hosts = stuck.iter().copied().filter(|&port| topology.host_behind(port).is_some());
    let mut reached = Reached::default();
    let explained: HashSet<PortId> =
        at_hosts.flat_map(|edge| [vec![edge], reached.follow(view, edge)].concat()).collect();
    let mut waits: HashMap<NodeId, Vec<PortId>> = HashMap::new();
    for port in stuck.into_iter().filter(|port| !explained.contains(port)) {
        waits.entry(topology.node(port)).or_default().push(port);
    }
    // Whatever leads only to a dead end is no part of a cycle.
    let mut dead_ends: Vec<NodeId> = waits
        .values()
        .flatten()
        .filter_map(|&port| topology.next_node(port))
        .filter(|next| !waits.contains_key(next))
        .collect();
    waits.values_mut().for_each(|ports| ports.retain(|&port| view.timeline.peer(port).is_some()));
    dead_ends.extend(waits.extract_if(|_, ports| ports.is_empty()).map(|(node, _)| node));
    while let Some(end) = dead_ends.pop() {
        for input in topology.inputs_of(end) {
            let node = topology.node(input);
            let Some(ports) = waits.get_mut(&node) else { continue };
            ports.retain(|&port| port != input);
            if ports.is_empty() {
                waits.remove(&node);
                dead_ends.push(node);
            }
        }
    }
    let mut walk = vec![waits.values().flatten().copied().min()?];
    let cycle = loop {
        let last = *walk.last()?;
        let onward = waits.get(&topology.next_node(last)?)?;
        let next =
            onward.iter().copied().min_by_key(|&port| Some(port) == view.timeline.peer(last))?;
        if let Some(at) = walk.iter().position(|&port| port == next) {
            break walk.split_off(at);
        }
        walk.push(next);
    };
    Some(deadlock_in(view, cycle))
}

fn deadlock_in(view: &View<'_>, cycle: Vec<PortId>) -> Cause {
    // Two switches also pause each other if each has a stuck host that is out of view.
    let is_timed = cycle.iter().all(|&port| matches!(view.paused(port), Some(Paused::Share(_))));
    let confidence =
        if is_timed && cycle.len() > 2 { Confidence::Sure } else { Confidence::Likely };
    let members = some_of(cycle.iter().map(|&port| view.timeline.label(port)), 8);
    let message = format!(
        "{} wait for each other in a cycle, and send nothing: {members}.",
        count(cycle.len(), "paused queue")
    );
    let evidence = cycle
        .iter()
        .take(2)
        .map(|&port| format!("{} is paused {}", view.timeline.label(port), view.pause_words(port)));
    let mut cause = Cause::new(CauseId::PauseDeadlock, Place::Link(cycle[0]), confidence, message)
        .weight(1.0)
        .shown_by(cycle[0], Measure::Paused)
        .evidence(evidence)
        .fix("Flap one of these links, turn the PFC watchdog on, and find the route that leads down and up again.");
    let mut seen = HashSet::new();
    let mut reached = Reached::default();
    let behind = cycle.iter().flat_map(|&port| reached.follow(view, port));
    cause.spread = cycle.iter().copied().chain(behind).filter(|port| seen.insert(*port)).collect();
    cause
}

/// Pauses that none of the `known` causes can have started.
pub fn from_out_of_view(view: &View<'_>, known: &[Cause]) -> Option<Cause> {
    if known.iter().any(can_pause) {
        return None;
    }
    let paused: Vec<PortId> = view.ports().filter(|&port| view.is_paused(port)).collect();
    let worst = paused
        .iter()
        .copied()
        .max_by(|a, b| view.pause_level(*a).total_cmp(&view.pause_level(*b)))?;
    let is_last = |node: &NodeId| !view.topology.ports_of(*node).any(|port| view.is_paused(port));
    let last: BTreeSet<NodeId> =
        paused.iter().filter_map(|&port| view.topology.next_node(port)).filter(is_last).collect();
    let message = format!(
        "{} is paused {}, and where the pauses start is out of view.",
        view.timeline.label(worst),
        view.pause_words(worst)
    );
    let mut cause = Cause::new(CauseId::PauseStorm, Place::Unknown, Confidence::Possible, message)
        .weight(view.pause_level(worst))
        .shown_by(worst, Measure::Paused)
        .undecided(last.into_iter().map(Place::Node), "The PFC frames that this switch receives: the port that gets them leads to the origin. If none does, its fullest queue is the origin.")
        .fix(fix!["Give ", Rocemark::Why, " the switches' counters, or snapshots from the job's other nodes."]);
    cause.span = view.span(worst);
    cause.spread = paused;
    Some(cause)
}

pub fn can_pause(cause: &Cause) -> bool {
    !cause.spread.is_empty() || matches!(cause.id, CauseId::SlowLink | CauseId::EcnTooLate)
}
