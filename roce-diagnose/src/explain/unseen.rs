//! What the evidence could not have shown.

use roce_model::text::some_of;
use roce_model::timeline::{Counter, Node, Port, Role, Timeline};

use super::slices::Slices;

pub fn of(timeline: &Timeline, slices: &Slices) -> Vec<String> {
    let mut unseen = timeline.unseen.clone();
    if slices.are_of_different_times {
        unseen.push(
            "The readings are not all of one time, so they may tell of different events.".into(),
        );
    }
    let with =
        |role| timeline.nodes.iter().filter(move |node| node.role == role && !node.name.is_empty());
    let counts = |node: &Node, counters: &[Counter]| {
        let mut steps = node.ports.iter().flat_map(|&port| &timeline.ports[port].steps);
        steps.any(|step| counters.iter().any(|&counter| step.counts.get(counter).is_some()))
    };
    let traffic = [Counter::TxBytes, Counter::RxBytes, Counter::CeReceived, Counter::EcnMarked];
    let pauses = [Counter::RxPause, Counter::RxPauseUs, Counter::TxPause, Counter::TxPauseUs];
    for (role, nodes, marks) in
        [(Role::Host, "Hosts", Counter::CeReceived), (Role::Switch, "Switches", Counter::EcnMarked)]
    {
        let (counted, silent): (Vec<&Node>, Vec<&Node>) =
            with(role).partition(|node| counts(node, &traffic));
        let names = |nodes: &[&Node]| some_of(nodes.iter().map(|node| &node.name), 3);
        if counted.is_empty() {
            unseen.push(format!("{nodes}' counters."));
            continue;
        }
        if !silent.is_empty() {
            unseen.push(format!("The counters of {}.", names(&silent)));
        }
        for (what, counters) in [
            ("ECN marks", &[marks][..]),
            ("Pauses", &pauses),
            ("CRC errors", &[Counter::CrcErrors]),
        ] {
            let lacking: Vec<&Node> =
                counted.iter().copied().filter(|node| !counts(node, counters)).collect();
            if !lacking.is_empty() {
                unseen.push(format!("{what} at {}.", names(&lacking)));
            }
        }
    }
    unseen.extend(of_single_ports(timeline));
    if timeline.nodes.iter().any(|node| node.name.is_empty()) {
        unseen.push("Which switch port some hosts are on.".into());
    }
    let has_speed = |port: &Port| {
        port.settings.megabits.is_some()
            || port.steps.iter().any(|step| step.counts.get(Counter::SpeedMbps).is_some())
    };
    if timeline.nodes.iter().any(|node| counts(node, &traffic))
        && !timeline.ports.iter().any(has_speed)
    {
        unseen.push("The speeds of the links, and so their loads.".into());
    }
    if timeline.transfers.is_empty() {
        let late =
            if timeline.job.collectives.is_empty() { ", and ranks that start late" } else { "" };
        unseen.push(format!("Single flows{late}."));
    }
    unseen
}

/// Linked ports that lack a counter which their node has for others, and their peers do not make up for.
fn of_single_ports(timeline: &Timeline) -> Vec<String> {
    const RECEIVED: &[Counter] = &[Counter::RxPause, Counter::RxPauseUs];
    const SENT: &[Counter] = &[Counter::TxPause, Counter::TxPauseUs];
    let has = |port: usize, counters: &[Counter]| {
        let mut steps = timeline.ports[port].steps.iter();
        steps.any(|step| counters.iter().any(|&counter| step.counts.get(counter).is_some()))
    };
    let kinds: [(&str, &[Counter], &[Counter]); 5] = [
        ("ECN marks", &[Counter::EcnMarked], &[Counter::CeReceived]),
        ("CE marks received", &[Counter::CeReceived], &[Counter::EcnMarked]),
        ("Pauses received", RECEIVED, SENT),
        ("Pauses sent", SENT, RECEIVED),
        ("CRC errors", &[Counter::CrcErrors], &[]),
    ];
    let sentence = |(what, own, of_peer): (&str, &[Counter], &[Counter])| {
        let nodes =
            timeline.nodes.iter().filter(|node| node.ports.iter().any(|&port| has(port, own)));
        let lacks = |&port: &usize| {
            !timeline.ports[port].steps.is_empty()
                && !has(port, own)
                && timeline.peer(port).is_some_and(|peer| !has(peer, of_peer))
        };
        let name = |port| format!("{} {}", timeline.node_of(port).name, timeline.ports[port].name);
        let ports: Vec<String> =
            nodes.flat_map(|node| node.ports.iter().copied().filter(lacks)).map(name).collect();
        (!ports.is_empty()).then(|| format!("{what} at {}.", some_of(ports, 3)))
    };
    kinds.into_iter().filter_map(sentence).collect()
}
