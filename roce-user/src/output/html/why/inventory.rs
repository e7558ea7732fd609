//! What the involved ports are, and what the other hosts have.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use minijinja::{Value, context};
use roce_diagnose::explain::{Involved, Involvement};
use roce_model::host;
use roce_model::text::{bit_rate, some_of};
use roce_model::timeline::{NodeId, PortId, Role, Timeline};

use crate::output::course::{part_in_words, port_name};
use crate::output::make::{Make, TITLES, make, nic};

pub const MOST_PORTS: usize = 16;
const MOST_KINDS: usize = 8;

fn cells(make: Make<'_>) -> Value {
    make.into_iter().map(|cell| cell.map(String::from)).collect()
}

fn row(timeline: &Timeline, (port, involvement): (PortId, Involvement)) -> Value {
    let nic = nic(timeline, port);
    let peer = timeline.peer(port).filter(|&peer| !timeline.node_of(peer).name.is_empty());
    let megabits = timeline.ports[port].last_megabits().or(nic.and_then(host::Port::megabits));
    let make = make(timeline, port);
    context! {
        name => port_name(timeline, port),
        netdev => nic.and_then(|nic| nic.netdev.clone()),
        note => part_in_words(involvement),
        make => make.iter().any(Option::is_some).then(|| cells(make)),
        is_host => timeline.is_host(port),
        speed => megabits.map(|it| if it == 0 { "down".into() } else { bit_rate(1e6 * it as f64) }),
        peer => peer.map(|peer| port_name(timeline, peer)),
    }
}

pub fn values(timeline: &Timeline, involved: &Involved) -> Value {
    let shown = &involved.ports[..involved.ports.len().min(MOST_PORTS)];
    let mut kinds: BTreeMap<Make<'_>, Vec<NodeId>> = BTreeMap::new();
    for (node, host) in timeline.nodes.iter().enumerate().filter(|(_, it)| it.role == Role::Host) {
        host.ports
            .iter()
            .for_each(|&port| kinds.entry(make(timeline, port)).or_default().push(node));
    }
    let mut unknown = kinds.remove(&Make::default()).unwrap_or_default();
    if !involved.nodes.is_empty() {
        unknown.retain(|node| involved.nodes.contains_key(node));
    }
    let hosts = |nodes: &[NodeId]| {
        some_of(nodes.chunk_by(|a, b| a == b).map(|same| &timeline.nodes[same[0]].name), 3)
    };
    let mut kinds: Vec<_> = kinds.into_iter().collect();
    kinds.sort_by_key(|(_, nodes)| Reverse(nodes.len()));
    let known: usize = kinds.iter().map(|(_, nodes)| nodes.len()).sum();
    let is_all_shown =
        known == shown.iter().filter(|it| make(timeline, it.0) != Make::default()).count();
    let kind = |(make, nodes): &(Make<'_>, Vec<NodeId>)| {
        context! { ports => nodes.len(), hosts => hosts(nodes), make => cells(*make) }
    };
    let listed = kinds.iter().take(if is_all_shown { 0 } else { MOST_KINDS });
    context! {
        ports => Value::from_iter(shown.iter().map(|&port| row(timeline, port))),
        titles => TITLES,
        more_ports => involved.ports.len() - shown.len(),
        kinds => Value::from_iter(listed.map(kind)),
        more_kinds => kinds.len().saturating_sub(MOST_KINDS),
        has_any => known > 0,
        unknown_hosts => hosts(&unknown),
        has_switches => shown.iter().any(|(port, _)| !timeline.is_host(*port)),
    }
}
