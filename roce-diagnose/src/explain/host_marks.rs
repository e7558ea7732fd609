//! Marks that do harm, where only the hosts count them.

use std::collections::BTreeSet;

use roce_model::baseline::Measure;
use roce_model::flows::Signal;
use roce_model::text::{listed, percent};
use roce_model::timeline::{NodeId, PortId};
use roce_model::{Cause, CauseId, Confidence, Entity, Metric, Place, Rocemark, fix};

use super::queue_causes::SPREAD_SENDERS;
use super::{MOST_IN_FULL, View};
use crate::detect::congestion;
use crate::thresholds::{FULL_LOAD, HEAVY_MARKS, MOSTLY, OVERRUN_MARKS, THROTTLED_CNPS};

const READ_MARKS: &str =
    "The ECN marks of the switches' queues. On SONiC, `counterpoll wredqueue enable` counts them.";

/// `known` are the causes that have been found in this slice.
pub fn find(view: &View<'_>, known: &[Cause]) -> Vec<Cause> {
    let timeline = view.timeline;
    let places =
        known.iter().filter(|it| it.id != CauseId::LossyLink).filter_map(|it| it.place.port());
    let explained: BTreeSet<PortId> = places.flat_map(|link| view.topology.ends(link)).collect();
    let is_out_of_view = |host: &PortId| {
        let edge = timeline.peer(*host);
        !explained.contains(host)
            && edge.is_none_or(|it| view.count(it, Metric::EcnMarked).is_none())
    };
    let hosts: Vec<PortId> = timeline.hosts().filter(is_out_of_view).collect();
    let overrun = hosts.iter().copied().filter(|&host| is_overrun(view, host));
    let overrun: Vec<PortId> = overrun.collect();
    if overrun.is_empty() {
        return Vec::from_iter(
            view.has_open_fall(known).then(|| since_a_fall(view, &hosts)).flatten(),
        );
    }
    let senders = throttled(view);
    let rates = timeline.hosts().filter_map(|host| view.rate(host, Metric::CnpHandled));
    let cnps = rates.fold((0.0, 0.0), |(most, all), rate| (rate.max(most), all + rate));
    let paused: Vec<PortId> = timeline.hosts().filter(|&host| view.is_paused(host)).collect();
    // Beyond the first few, no more can be said of who feeds which.
    let cause = |(at, host)| match at {
        ..MOST_IN_FULL => at_receiver(view, host, &senders, &paused, cnps),
        _ => at_receiver(view, host, &[], &[], cnps),
    };
    overrun.into_iter().enumerate().map(cause).collect()
}

/// The senders that CNPs hold far below their links' speed.
pub fn throttled(view: &View<'_>) -> Vec<PortId> {
    let is_throttled =
        |&host: &PortId| view.levels[host].get(Measure::Cnps) >= Some(THROTTLED_CNPS);
    view.timeline.hosts().filter(is_throttled).collect()
}

/// Most of what `host` receives is marked, or much of it while its link is full.
fn is_overrun(view: &View<'_>, host: PortId) -> bool {
    let is_full = || view.timeline.peer(host).and_then(|edge| view.load(edge)) >= Some(FULL_LOAD);
    let share = view.marks_share(host);
    let is_heavy = share >= Some(OVERRUN_MARKS) && view.finding(host, congestion::KIND).is_some();
    is_heavy
        || share >= Some(2.0 * HEAVY_MARKS)
            && is_full()
            && view.count(host, Metric::CnpSent) != Some(0)
}

fn at_receiver(
    view: &View<'_>,
    host: PortId,
    throttled: &[PortId],
    paused: &[PortId],
    (most_cnps, all_cnps): (f64, f64),
) -> Cause {
    let timeline = view.timeline;
    let share = view.marks_share(host).unwrap_or(0.0);
    let evidence = format!("{} of its packets arrive marked", percent(share));
    let name = timeline.label(host);
    let senders: BTreeSet<NodeId> = throttled.iter().map(|&it| view.topology.node(it)).collect();
    // A long reading thins the senders' shares out, but no one host gets all of these CNPs.
    let answers = view.rate(host, Metric::CnpSent).map(|it| MOSTLY * it);
    let has_many_senders =
        answers.is_some_and(|answers| most_cnps < answers && answers <= all_cnps);
    let mut cause = match timeline.peer(host) {
        Some(edge) if senders.len() > 1 || has_many_senders => {
            let message = format!("Together, the senders to {name} exceed its link.");
            Cause::new(CauseId::Incast, Place::Link(edge), Confidence::Likely, message)
                .evidence([format!("it receives {}", view.load_words(edge)), evidence])
                .fix(SPREAD_SENDERS)
        }
        edge => {
            let message = format!("A queue on the way to {name} stays full, and is out of view.");
            Cause::new(CauseId::Congestion, Place::Port(host), Confidence::Possible, message)
                .evidence([evidence])
                .undecided(edge.map(Place::Link), READ_MARKS)
                .fix(read_the_switches())
        }
    };
    cause.spread = paused.to_vec();
    let load = view.levels[host].load().unwrap_or(1.0).min(1.0);
    cause.weight(share.midpoint(load)).shown_by(host, Measure::Marks)
}

fn read_the_switches() -> roce_model::Fix {
    fix!["Give ", Rocemark::Why, " the switches' counters, or a short capture from a receiver."]
}

/// The hosts whose marks or CNPs rose as throughput fell.
fn since_a_fall(view: &View<'_>, hosts: &[PortId]) -> Option<Cause> {
    let (timeline, topology) = (view.timeline, view.topology);
    let risen = |signal| {
        let rise = |&host: &PortId| Some((host, view.rise_with_a_fall(host, signal)?));
        let mut risen: Vec<(PortId, f64)> = hosts.iter().filter_map(rise).collect();
        risen.sort_by(|a, b| b.1.total_cmp(&a.1));
        risen.into_iter().map(|(host, _)| host).collect::<Vec<PortId>>()
    };
    let (receivers, senders) = (risen(Signal::Ce), risen(Signal::Cnp));
    let first = receivers.first().map(|&host| (host, Measure::Marks));
    let (port, measure) = first.or(senders.first().map(|&host| (host, Measure::Cnps)))?;
    let names = |hosts: &[PortId]| listed(hosts.iter().map(|&host| timeline.label(host)), 3);
    let mut signs = Vec::new();
    signs.extend(
        (!receivers.is_empty()).then(|| format!("marks began to arrive at {}", names(&receivers))),
    );
    signs.extend((!senders.is_empty()).then(|| format!("CNPs began to slow {}", names(&senders))));
    let message = format!(
        "Throughput fell as {}. The queue that marks is out of view.",
        signs.join(", and ")
    );
    let leaves: BTreeSet<NodeId> =
        senders.iter().filter_map(|&it| topology.next_node(it)).collect();
    let edges = receivers.iter().filter_map(|&host| timeline.peer(host));
    let suspects = edges.chain(leaves.iter().flat_map(|&leaf| topology.uplinks(leaf)));
    let place = if let [only] = receivers[..] { Place::Port(only) } else { Place::Unknown };
    let mut cause = Cause::new(CauseId::Congestion, place, Confidence::Likely, message)
        .shown_by(port, measure)
        .undecided(suspects.map(Place::Link), READ_MARKS)
        .fix(read_the_switches());
    let nodes: BTreeSet<&String> =
        senders.iter().map(|&host| &timeline.node_of(host).name).collect();
    cause.needs_impact = true;
    cause.senders = nodes.into_iter().map(Entity::node).collect();
    Some(cause)
}
