//! Packets that are dropped and not damaged: at a switch's port, or in a class that is lossy.

use std::collections::BTreeSet;

use roce_model::baseline::Measure;
use roce_model::flows::Signal;
use roce_model::text::{count, percent};
use roce_model::timeline::PortId;
use roce_model::{Cause, CauseId, Confidence, Metric, Place, Rocemark, fix};

use super::View;
use crate::detect::loss;
use crate::thresholds::{MOSTLY, UNUSUAL};

/// The switch ports that drop packets of RoCE's class, but for those of the `known` causes.
pub fn at_switches(view: &View<'_>, known: &[Cause]) -> Vec<Cause> {
    let places = known.iter().filter_map(|cause| match cause.place {
        Place::Link(port) | Place::Port(port) => Some(port),
        _ => None,
    });
    // A link that goes down loses what it had queued, and a watchdog drops on purpose.
    let explained: BTreeSet<PortId> = places.flat_map(|link| view.topology.ends(link)).collect();
    let ports = view.findings.keys().copied().filter(|&port| !view.timeline.is_host(port));
    let open = ports.filter(|port| !explained.contains(port) && !view.is_paused(*port));
    open.filter_map(|port| at_port(view, port)).collect()
}

fn at_port(view: &View<'_>, port: PortId) -> Option<Cause> {
    view.finding(port, loss::KIND)?;
    let dropped = |metric| view.count(port, metric).filter(|it| *it >= view.thresholds.min_marks);
    let name = view.timeline.label(port);
    // Without a queue's own counters, the discards may be of any class.
    let is_of_queue =
        [Metric::QueuePackets, Metric::EcnMarked].iter().any(|it| view.count(port, *it).is_some());
    let (packets, confidence, message, advice) = if let Some(packets) = dropped(Metric::RxDiscards)
    {
        (
            packets,
            Confidence::Sure,
            format!(
                "{name} drops RoCE as it arrives: its neighbour does not stop in time when paused."
            ),
            "See that the neighbour has PFC on for this priority, and that the port's headroom fits its cable: run ",
        )
    } else if !is_of_queue {
        return None;
    } else {
        (
            dropped(Metric::TxDiscards)?,
            Confidence::Likely,
            format!("{name} drops packets from RoCE's queue, which should be lossless."),
            "See that PFC is on for this queue, and that its WRED profile marks and does not drop: run ",
        )
    };
    let share = view.levels[port].get(Measure::Drops);
    let of_all =
        share.map(|share| format!(", {} of all", percent(share.min(1.0)))).unwrap_or_default();
    let cause = Cause::new(CauseId::LossyLink, Place::Link(port), confidence, message)
        .weight(1.0 + share.unwrap_or(1e-9).log10() / 9.0)
        .shown_by(port, Measure::Drops)
        .evidence([format!("it dropped {}{of_all}", count(packets, "packet"))])
        .fix(fix![advice, Rocemark::CheckSwitch, " on its configuration."]);
    Some(cause)
}

/// A sender whose packets are dropped where those of its like are marked is in another class.
/// `losing` are hosts whose own links are sound, and `broken` the links that lose packets.
pub fn lossy_class(view: &View<'_>, losing: &[PortId], broken: &[PortId]) -> Vec<Cause> {
    let sent_naks =
        |host: &PortId| view.count(*host, Metric::NakReceived) >= Some(view.thresholds.min_marks);
    let senders: Vec<PortId> = losing.iter().copied().filter(sent_naks).collect();
    let has_gaps =
        |host: &PortId| view.count(*host, Metric::OutOfSequence) >= Some(view.thresholds.min_marks);
    let receivers: Vec<PortId> = view.timeline.hosts().filter(has_gaps).collect();
    let is_unslowed = |&host: &PortId| {
        view.count(host, Metric::CnpHandled) == Some(0) && view.pause_level(host) == 0.0
    };
    let (senders, others): (Vec<PortId>, Vec<PortId>) = senders.into_iter().partition(is_unslowed);
    // A bad link takes packets from all who cross it, also where it is out of view.
    let may_be_harmed = |&host: &PortId| broken.iter().any(|&link| is_near(view, link, host));
    if senders.is_empty()
        || broken.is_empty() && !others.is_empty()
        || senders.iter().any(may_be_harmed)
    {
        return Vec::new();
    }
    let floor = |signal: Signal| Some(signal.floor(view.thresholds));
    let is_marked = |&&host: &&PortId| view.levels[host].get(Measure::Marks) >= floor(Signal::Ce);
    let meets_queues = match receivers.len() {
        0 => view.baseline(senders[0]).of_like(Measure::Cnps) >= floor(Signal::Cnp),
        all => 2 * receivers.iter().filter(is_marked).count() >= all,
    };
    let is_slowed = |&host: &PortId| view.levels[host].get(Measure::Cnps) >= floor(Signal::Cnp);
    let slowed = view.timeline.hosts().filter(is_slowed).count();
    if !meets_queues || (slowed as f64) < UNUSUAL * senders.len() as f64 {
        return Vec::new();
    }
    senders.into_iter().map(|host| in_another_class(view, host, slowed)).collect()
}

/// Whether `host` may well send over `link`. On rails, traffic keeps to ports of one name.
fn is_near(view: &View<'_>, link: PortId, host: PortId) -> bool {
    let (timeline, topology) = (view.timeline, view.topology);
    let lower = topology.lower_end(link);
    let is_of_its_rail = |other: PortId| timeline.ports[other].name == timeline.ports[host].name;
    match topology.tier(topology.node(lower)) {
        0 => is_of_its_rail(lower),
        1 => topology.inputs_of(topology.node(lower)).any(is_of_its_rail),
        _ => !topology.are_apart(link, host),
    }
}

fn in_another_class(view: &View<'_>, host: PortId, slowed: usize) -> Cause {
    let (timeline, topology) = (view.timeline, view.topology);
    let in_queue = |port: PortId| {
        let share = view.rate(port, Metric::QueuePackets)? / view.rate(port, Metric::TxPackets)?;
        view.levels[port].is_in_use().then_some((port, share))
    };
    let of_leaf = topology.next_node(host).into_iter().flat_map(|leaf| topology.ports_of(leaf));
    let lowest = of_leaf.filter_map(in_queue).min_by(|a, b| a.1.total_cmp(&b.1));
    let outside = lowest.filter(|(_, share)| *share < MOSTLY).map(|(port, share)| {
        format!("only {} of what {} sends is in RoCE's queue", percent(share), timeline.label(port))
    });
    let name = timeline.label(host);
    let naks = count(view.count(host, Metric::NakReceived).unwrap_or(0), "NAK");
    let message = format!(
        "{name} sends in a lossy class: its packets are dropped where those of other NICs are marked."
    );
    let evidence = format!(
        "it got {naks}, and no CNP or pause, while CNPs slow {}",
        count(slowed, "other NIC")
    );
    Cause::new(CauseId::Mismarked, Place::Port(host), Confidence::Likely, message)
        .shown_by(host, Measure::Loss)
        .evidence([evidence].into_iter().chain(outside))
        .fix(fix![
            format!("On {name}, see its class with "),
            Rocemark::Qps,
            ", and its trust mode and PFC with ",
            Rocemark::CheckHost,
            "."
        ])
}
