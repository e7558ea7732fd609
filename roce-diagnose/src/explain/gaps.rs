//! What the evidence could not have shown.

use roce_model::timeline::{Node, Port, PortId, Role, Timeline};
use roce_model::{Gap, Metric, MissingCounter, is_on_wall_clock};

use super::slices::Slices;

const TRAFFIC: &[Metric] =
    &[Metric::TxBytes, Metric::RxBytes, Metric::CeReceived, Metric::EcnMarked];
const RECEIVED: &[Metric] =
    &[Metric::RxPause, Metric::RxPauseUs, Metric::RxLinkPause, Metric::RxLinkPauseUs];
const SENT: &[Metric] =
    &[Metric::TxPause, Metric::TxPauseUs, Metric::TxLinkPause, Metric::TxLinkPauseUs];
const DAMAGE: &[Metric] = &[Metric::CrcErrors, Metric::FecErrors];

pub fn of(timeline: &Timeline, slices: &Slices, has_flows: bool) -> Vec<Gap> {
    let mut gaps = timeline.gaps.clone();
    gaps.extend(super::job_errors::gaps(timeline));
    for machine in &timeline.machines {
        if machine.snapshot.as_ref().is_some_and(|host| host.roce_ports().next().is_none()) {
            gaps.push(Gap::NoRocePort { node: timeline.nodes[machine.node].name.clone() });
        }
    }
    let read_once = timeline.ports.iter().filter(|port| port.totals.is_some()).count();
    gaps.extend((read_once > 0).then_some(Gap::ReadOnce(read_once)));
    gaps.extend(slices.are_of_different_times.then_some(Gap::DifferentTimes));
    gaps.extend(slices.span.filter(|it| !is_on_wall_clock(it.start)).map(|_| Gap::NoWallClock));
    gaps.extend(slices.stretched_to.map(|seconds| Gap::Averaged { seconds }));
    gaps.extend(of_nodes(timeline, Role::Host, Metric::CeReceived));
    gaps.extend(of_nodes(timeline, Role::Switch, Metric::EcnMarked));
    gaps.extend(of_single_ports(timeline));
    if timeline.nodes.iter().any(|node| node.name.is_empty()) {
        gaps.push(Gap::NoNeighbours);
    }
    let has_speed = |port: &Port| port.last_megabits().is_some();
    if timeline.ports.iter().any(|port| port.counts(TRAFFIC))
        && !timeline.ports.iter().any(has_speed)
    {
        gaps.push(Gap::NoSpeeds);
    }
    if !has_flows {
        gaps.push(Gap::NoFlows { has_collectives: !timeline.job.collectives.is_empty() });
    }
    gaps
}

/// A paste has no links, and the counters that it shows once are not missing.
pub fn keep_those_of_pastes(timeline: &Timeline, gaps: &mut Vec<Gap>) {
    let has_totals = |role| {
        timeline.ports.iter().any(|it| it.totals.is_some() && timeline.nodes[it.node].role == role)
    };
    gaps.retain(|gap| match gap {
        Gap::NoCounters(role) => !has_totals(*role),
        other => *other != Gap::NoNeighbours,
    });
}

fn counts(timeline: &Timeline, node: &Node, metrics: &[Metric]) -> bool {
    node.ports.iter().any(|&port| timeline.ports[port].counts(metrics))
}

fn uncounted(what: MissingCounter, at: Vec<String>) -> Option<Gap> {
    (!at.is_empty()).then_some(Gap::Uncounted { what, at })
}

fn of_nodes(timeline: &Timeline, role: Role, marks: Metric) -> Vec<Gap> {
    let nodes = timeline.nodes.iter().filter(|node| node.role == role && !node.name.is_empty());
    let (counted, silent): (Vec<&Node>, Vec<&Node>) =
        nodes.partition(|node| counts(timeline, node, TRAFFIC));
    if counted.is_empty() {
        return vec![Gap::NoCounters(role)];
    }
    let lacking = |(what, nodes, metrics): (MissingCounter, &[&Node], &[Metric])| {
        let without = nodes.iter().filter(|node| !counts(timeline, node, metrics));
        uncounted(what, without.map(|node| node.name.clone()).collect())
    };
    let kinds = [
        (MissingCounter::All, &silent[..], TRAFFIC),
        (MissingCounter::EcnMarks, &counted, &[marks]),
        (MissingCounter::Pauses, &counted, &[RECEIVED, SENT].concat()),
        (MissingCounter::CrcErrors, &counted, DAMAGE),
    ];
    kinds.into_iter().filter_map(lacking).collect()
}

/// Linked ports that lack a counter which their node has for others, and their peers do not make up for.
fn of_single_ports(timeline: &Timeline) -> impl Iterator<Item = Gap> {
    let kinds: [(MissingCounter, &[Metric], &[Metric]); 5] = [
        (MissingCounter::EcnMarks, &[Metric::EcnMarked], &[Metric::CeReceived]),
        (MissingCounter::CeReceived, &[Metric::CeReceived], &[Metric::EcnMarked]),
        (MissingCounter::PausesReceived, RECEIVED, SENT),
        (MissingCounter::PausesSent, SENT, RECEIVED),
        (MissingCounter::CrcErrors, DAMAGE, &[]),
    ];
    kinds.into_iter().filter_map(|(what, own, of_peer)| {
        let nodes = timeline.nodes.iter().filter(|node| counts(timeline, node, own));
        let lacks = |&port: &PortId| {
            !timeline.ports[port].steps.is_empty()
                && !timeline.ports[port].counts(own)
                && timeline.peer(port).is_some_and(|peer| !timeline.ports[peer].counts(of_peer))
        };
        let name = |port| format!("{} {}", timeline.node_of(port).name, timeline.ports[port].name);
        uncounted(
            what,
            nodes.flat_map(|node| node.ports.iter().copied().filter(lacks)).map(name).collect(),
        )
    })
}
