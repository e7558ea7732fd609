//! Flows and ports that are being slowed.

use std::cell::LazyCell;
use std::net::IpAddr;

use roce_model::baseline::Measure;
use roce_model::flows::{Flow, Marks, QueuePairIndex, Signal, Stretch};
use roce_model::host::{Driver, Owner};
use roce_model::policy::Thresholds;
use roce_model::text::{count, percent, some_of};
use roce_model::{
    Course, Entity, Finding, Kind, Metric, Observation, Rocemark, Span, Status, Values, fix,
    stretch,
};

use crate::lists::sum;
use crate::place::PortOrPair;
use crate::scene::Scene;
use crate::slowed::{MarkSign, Marked, Receiver, Slowed, Victim};
use crate::thresholds::{IDLE_LOAD, OVERRUN_MARKS, STOPPED};
use crate::usual;

pub const KIND: &Kind = &Kind {
    id: "congestion",
    course: Course::Bursts,
    statuses: "warn",
    raised: "CE marks or CNPs are [dense or lasting](#congestion) in a flow or between two \
             hosts. On a port they must [do harm](#busy-is-not-sick).",
};

pub(super) fn detect(scene: &Scene<'_>) -> Vec<Finding> {
    let owners = LazyCell::new(|| QueuePairIndex::new(scene.window.queue_pairs.iter().copied()));
    let at_receivers = scene.slowed_receivers().iter().map(|it| at_receiver(it, &owners));
    let at_ports = scene.ports.iter().filter_map(|port| at_port(port, scene.thresholds));
    at_receivers.chain(at_ports).collect()
}

fn noun(signal: Signal) -> &'static str {
    match signal {
        Signal::Ce => "CE mark",
        Signal::Cnp => "CNP",
    }
}

fn at_receiver(receiver: &Receiver<'_>, owners: &QueuePairIndex<'_>) -> Finding {
    let host = Entity::host(receiver.address);
    let described = receiver.slowed.iter().map(|slowed| describe(slowed, receiver.address, owners));
    let message = format!("being slowed: {}", some_of(described, 3));
    let victims = receiver.slowed.iter().map(|slowed| match slowed.victim {
        Victim::Flow(flow) => Entity::flow(flow),
        _ => Entity::path(slowed.sender, receiver.address),
    });
    let marks = |signal| Some(Marked(&receiver.flows).whole(signal)?.marks);
    let mut evidence = Values::default();
    evidence.set(Metric::CeReceived, marks(Signal::Ce));
    evidence.set(Metric::CnpSent, marks(Signal::Cnp));
    Finding::about(KIND, Status::Warn, host.clone(), message)
        .involving(victims)
        .during(receiver.slowed.iter().filter_map(time_of).reduce(Span::join))
        .strength(marks(Signal::Ce).max(marks(Signal::Cnp)).unwrap_or(0))
        .evidence(evidence)
        .cause(format!("a queue on the way to {host} is over its ECN threshold"))
        .fix(
            "find the switch port that marks; spread the load, or raise its threshold if the link \
             is not full",
        )
}

/// From the first mark to the last, if a capture tells.
fn time_of(slowed: &Slowed<'_>) -> Option<Span> {
    let of_flow = |flow: &Flow| flow.marks(slowed.sign.signal).map(Marks::span).or(flow.span());
    match &slowed.victim {
        Victim::Flow(flow) => of_flow(flow),
        Victim::Together(flows) => flows.iter().filter_map(|flow| of_flow(flow)).reduce(Span::join),
        Victim::Untraced => None,
    }
}

fn describe(slowed: &Slowed<'_>, receiver: IpAddr, owners: &QueuePairIndex<'_>) -> String {
    let path = Entity::path(slowed.sender, receiver);
    match &slowed.victim {
        Victim::Flow(flow) => {
            let job = owners.of(flow).and_then(Owner::job_name);
            let whose = job.map(|job| format!(" of {job}")).unwrap_or_default();
            format!("{}{whose} ({})", flow.name(), in_flows(slowed.sign, &[flow]))
        }
        Victim::Together(flows) => {
            let queue_pairs = count(sum(flows, |flow| flow.merged().max(1).into()), "queue pair");
            format!("{path} ({} over {queue_pairs})", in_flows(slowed.sign, flows))
        }
        Victim::Untraced => {
            let cnps = count(slowed.sign.whole.marks, "CNP");
            format!("{path} ({cnps} for queue pairs not seen or not paired)")
        }
    }
}

fn in_flows(MarkSign { signal, whole, burst }: MarkSign, flows: &[&Flow]) -> String {
    if let Some(burst) = burst {
        // The burst begins with its first mark, so that packet is one more.
        let packets = count(burst.packets + 1, "packet");
        return format!("{} within {packets}", count(burst.marks, noun(signal)));
    }
    let marks = count(whole.marks, noun(signal));
    if flows.iter().any(|flow| flow.uncounted().packets) {
        return marks;
    }
    if signal == Signal::Cnp {
        return format!("{marks} for {}", count(whole.packets, "packet"));
    }
    match Marked(flows).whole(Signal::Cnp) {
        Some(cnps) => format!("{:.1}% CE, {}", whole.percent(), count(cnps.marks, "CNP")),
        None => format!("{:.1}% CE", whole.percent()),
    }
}

fn at_port(port: &Observation<'_>, thresholds: &Thresholds) -> Option<Finding> {
    let place = PortOrPair::Port(port);
    let finding = match overrun(port, thresholds) {
        Some(message) => place.finding(KIND, Status::Warn, &message),
        // It tells of the port's past, and not of this window alone.
        None => {
            Finding::about(KIND, Status::Warn, port.meter.entity(), slowed_since(port, thresholds)?)
        }
    };
    let finding = finding
        .strength(port.values.sum(&[Metric::CeReceived, Metric::CnpHandled]).unwrap_or(0))
        .evidence(place.values(&[
            Metric::CeReceived,
            Metric::RxPackets,
            Metric::CnpHandled,
            Metric::TxPackets,
        ]))
        .cause("a switch queue is over its ECN threshold")
        .fix(if Driver::of(&port.meter.port).counter_sets.is_some() {
            fix![
                "see which queue pairs with ",
                Rocemark::Qps.with("--qp-counters auto"),
                ", or from a mirror"
            ]
        } else {
            fix![
                "see the busiest queue pairs with ",
                Rocemark::Qps,
                ", and their marks from a mirror"
            ]
        });
    Some(finding)
}

/// The senders are told to slow down, and yet most packets have `signal`.
fn is_overrun(port: &Observation<'_>, signal: Signal, thresholds: &Thresholds) -> bool {
    let levels = port.levels();
    let (measure, packets) = match signal {
        Signal::Ce => (Measure::Marks, Metric::RxPackets),
        Signal::Cnp => (Measure::Cnps, Metric::TxPackets),
    };
    let Some(Stretch { marks, .. }) = stretch(port.values, signal) else { return false };
    let least = OVERRUN_MARKS.max(thresholds.congestion_ratio);
    let is_most = match port.values.get(packets) {
        Some(packets) => marks as f64 >= least * packets as f64,
        None => levels.get(measure) >= Some(least),
    };
    // Counters are read one after the other, so the edge of a burst can have marks and no packets.
    let is_an_edge = || match levels.load() {
        Some(load) => load < IDLE_LOAD,
        None => {
            levels.get(Measure::Packets)
                < port.baseline.of_past(Measure::Packets).map(|it| STOPPED * it)
        }
    };
    // Without DCQCN, a queue that is in use stands above its threshold as a matter of course.
    let is_answered = signal == Signal::Cnp || port.values.get(Metric::CnpSent) != Some(0);
    marks >= thresholds.min_marks && is_most && is_answered && !is_an_edge()
}

fn overrun(port: &Observation<'_>, thresholds: &Thresholds) -> Option<String> {
    let signs = [(Signal::Cnp, "its senders were slowed by"), (Signal::Ce, "it received")];
    let parts = signs.into_iter().filter(|(signal, _)| is_overrun(port, *signal, thresholds));
    let words = |(signal, lead)| {
        let whole = stretch(port.values, signal)?;
        let marks = count(whole.marks, noun(signal));
        Some(if whole.marks > whole.packets {
            format!("{lead} {marks}")
        } else {
            format!("{lead} {marks} ({:.1}% of the packets)", whole.percent())
        })
    };
    parts.filter_map(words).reduce(|first, second| format!("{first}, and {second}"))
}

/// The port's throughput fell when its marks rose.
fn slowed_since(port: &Observation<'_>, thresholds: &Thresholds) -> Option<String> {
    let past = port.baseline.past?;
    let mut signals = [Signal::Ce, Signal::Cnp].into_iter();
    let (signal, (before, now)) =
        signals.find_map(|it| Some((it, usual::rise_of_marks(past, it, thresholds)?)))?;
    let fall = percent(usual::fall(past)?);
    if !usual::fell_as_it_rose(past, usual::measure_of(signal), before.midpoint(now)) {
        return None;
    }
    let (before, now) = (percent(before), percent(now));
    Some(format!(
        "its throughput fell by {fall}, and its {}s rose from {before} to {now} of the packets",
        noun(signal)
    ))
}
