//! Packets that are dropped and not damaged: at a switch's port, or in a class that is lossy.

use std::collections::BTreeSet;

use roce_model::baseline::Measure;
use roce_model::flows::Signal;
use roce_model::text::{count, percent};
use roce_model::timeline::PortId;
use roce_model::{Cause, CauseId, Confidence, Metric, Place, Rocemark, fix};

use super::View;
use crate::detect::loss;
use crate::thresholds::{ANY_PAUSE, MINOR_DIRECTION, NAKS_FOR_A_CNP, UNUSUAL};

/// The switch ports that drop packets of RoCE's class, but for those of the `known` causes.
pub fn at_switches(view: &View<'_>, known: &[Cause]) -> Vec<Cause> {
    let places = known.iter().filter_map(|cause| cause.place.port());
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
    // Its ACKs, or another process, may still be in RoCE's class.
    let is_unslowed = |&host: &PortId| {
        let cnps = view.count(host, Metric::CnpHandled);
        cnps.is_some()
            && cnps <= view.count(host, Metric::NakReceived).map(|naks| naks / NAKS_FOR_A_CNP)
            && view.pause_level(host) < ANY_PAUSE / UNUSUAL.powi(2)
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
    let is_odd = meets_queues && slowed as f64 >= UNUSUAL * senders.len() as f64;
    let with_sign = senders.into_iter().map(|host| (host, outside_the_queue(view, host)));
    let found = with_sign.filter(|(_, outside)| is_odd || outside.is_some());
    found.map(|(host, outside)| in_another_class(view, host, outside)).collect()
}

/// The port of its leaf that sends the most outside RoCE's queue, if together they send as much
/// there as `host` does. Bytes are compared, as ACKs may be in a queue of their own.
fn outside_the_queue(view: &View<'_>, host: PortId) -> Option<(PortId, f64)> {
    let ports = view.topology.ports_of(view.topology.next_node(host)?);
    let counted = |port| Some((port, view.sent(port)?, view.rate(port, Metric::QueuePackets)?));
    let ports: Vec<(PortId, f64, f64)> = ports.filter_map(counted).collect();
    let own = view.sent(host)?;
    // The ports that carry none of it tell how large a packet of the queue is.
    let busy =
        ports.iter().filter(|(_, bits, packets)| *bits >= MINOR_DIRECTION * own && *packets > 0.0);
    let packet_bits = busy.map(|(_, bits, packets)| bits / packets).reduce(f64::min)?;
    let outside =
        ports.iter().map(|&(port, bits, packets)| (port, bits, bits - packet_bits * packets));
    let (port, bits, most) = outside.clone().max_by(|a, b| a.2.total_cmp(&b.2))?;
    (outside.map(|it| it.2).sum::<f64>() >= own / 2.0 && most / bits >= MINOR_DIRECTION)
        .then_some((port, most / bits))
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

fn in_another_class(view: &View<'_>, host: PortId, outside: Option<(PortId, f64)>) -> Cause {
    let timeline = view.timeline;
    let outside = outside.map(|(port, share)| {
        format!("{} of what {} sends is outside RoCE's queue", percent(share), timeline.label(port))
    });
    let name = timeline.label(host);
    let naks = count(view.count(host, Metric::NakReceived).unwrap_or(0), "NAK");
    let message = format!(
        "{name} sends in a lossy class: its packets are dropped where those of other NICs are marked."
    );
    let evidence = format!("it got {naks}, and hardly a CNP or a pause");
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
