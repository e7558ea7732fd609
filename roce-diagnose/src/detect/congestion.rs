//! Flows and ports that are being slowed.

use std::net::IpAddr;

use roce_model::flows::{Flow, Marks, Signal};
use roce_model::host::Driver;
use roce_model::policy::Thresholds;
use roce_model::text::{count, some_of};
use roce_model::{
    Course, Entity, Finding, Kind, Metric, Observation, Rocemark, Span, Status, Values, fix,
};

use crate::lists::sum;
use crate::place::PortOrPair;
use crate::scene::Scene;
use crate::slowed::{MarkSign, Marked, Receiver, Slowed, Victim};

pub const KIND: &Kind = &Kind {
    id: "congestion",
    course: Course::Bursts,
    statuses: "warn",
    raised: "CE marks or CNPs are [dense or lasting](#congestion) in a flow, between two \
             hosts or on a port.",
};

pub(super) fn detect(scene: &Scene<'_>) -> Vec<Finding> {
    let at_receivers = scene.slowed_receivers().iter().map(at_receiver);
    let at_ports = scene.window.ports.iter().filter_map(|port| at_port(port, scene.thresholds));
    at_receivers.chain(at_ports).collect()
}

fn noun(signal: Signal) -> &'static str {
    match signal {
        Signal::Ce => "CE mark",
        Signal::Cnp => "CNP",
    }
}

fn at_receiver(receiver: &Receiver<'_>) -> Finding {
    let host = Entity::host(receiver.address);
    let described = receiver.slowed.iter().map(|slowed| describe(slowed, receiver.address));
    let message = format!("being slowed: {}", some_of(described, 3));
    let victims = receiver.slowed.iter().map(|slowed| match slowed.victim {
        Victim::Flow(flow) => Entity::flow(flow),
        _ => Entity::path(slowed.sender, receiver.address),
    });
    let marks = |signal| Some(Marked::Flows(&receiver.flows).whole(signal)?.marks);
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

fn describe(slowed: &Slowed<'_>, receiver: IpAddr) -> String {
    let path = Entity::path(slowed.sender, receiver);
    match &slowed.victim {
        Victim::Flow(flow) => format!("{} ({})", flow.name(), in_flows(slowed.sign, &[flow])),
        Victim::Together(flows) => {
            let queue_pairs = count(sum(flows, |flow| flow.merged.max(1).into()), "queue pair");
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
    if flows.iter().any(|flow| flow.uncounted.packets) {
        return marks;
    }
    if signal == Signal::Cnp {
        return format!("{marks} for {}", count(whole.packets, "packet"));
    }
    match Marked::Flows(flows).whole(Signal::Cnp) {
        Some(cnps) => format!("{:.1}% CE, {}", whole.percent(), count(cnps.marks, "CNP")),
        None => format!("{:.1}% CE", whole.percent()),
    }
}

fn at_port(port: &Observation<'_>, thresholds: &Thresholds) -> Option<Finding> {
    let signs = [(Signal::Cnp, "its senders were slowed by"), (Signal::Ce, "it received")];
    let parts = signs.into_iter().filter_map(|(signal, lead)| {
        let sign = Marked::Port(port).sign(signal, thresholds)?;
        Some(format!("{lead} {}", in_counters(sign)))
    });
    let message = parts.reduce(|first, second| format!("{first}, and {second}"))?;
    let place = PortOrPair::Port(port);
    let finding = place
        .finding(KIND, Status::Warn, &message)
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

fn in_counters(MarkSign { signal, whole, burst }: MarkSign) -> String {
    let marks = count(whole.marks, noun(signal));
    match burst {
        Some(burst) => format!("{marks} ({:.1}% of the packets in one interval)", burst.percent()),
        // Counters are read one after the other, and some ports count no packets.
        None if whole.marks > whole.packets => marks,
        None => format!("{marks} ({:.1}% of the packets)", whole.percent()),
    }
}
