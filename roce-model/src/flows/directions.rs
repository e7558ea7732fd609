//! Finds each flow's opposite direction, once the queue pairs are known.

use foldhash::{HashMap, HashMapExt};
use roce_common::key::{FlowKey, Scope};

use super::Flow;

/// For each flow, the position of its opposite direction: on the same interface if it is there,
/// and otherwise where most of it was seen.
pub fn link_directions(flows: &[Flow]) -> Vec<Option<usize>> {
    let path =
        |key: &FlowKey, (src, dst), id| (src, dst, id, key.scope.has(Scope::TCP), key.scope.vni());
    let wanted = |flow: &Flow| {
        let id = if flow.is_roce() { flow.peer?.qp } else { flow.key.id.rotate_left(16) };
        let (src, dst) = flow.hosts();
        Some(path(&flow.key, (dst, src), id))
    };
    let mut best = HashMap::new();
    for (at, flow) in
        flows.iter().enumerate().filter(|(_, flow)| !flow.is_roce() || flow.peer.is_some())
    {
        for interface in [Some(flow.key.interface), None] {
            let held =
                best.entry((path(&flow.key, flow.hosts(), flow.key.id), interface)).or_insert(at);
            if flows[*held].packets() < flow.packets() {
                *held = at;
            }
        }
    }
    let opposite = |flow: &Flow| {
        let wanted = wanted(flow)?;
        best.get(&(wanted, Some(flow.key.interface))).or_else(|| best.get(&(wanted, None))).copied()
    };
    flows.iter().map(opposite).collect()
}

impl Flow {
    /// Takes from the opposite direction what it tells about this one.
    pub fn learn(flows: &mut [Self], at: usize, opposite: Option<usize>) {
        let opposite = opposite.map(|opposite| &flows[opposite]);
        let (received, negotiated) =
            (opposite.and_then(Self::carried), opposite.and_then(Self::negotiation));
        let flow = &mut flows[at];
        flow.received = received.or(flow.received);
        flow.tcp_ecn = flow.negotiation().or(negotiated).or(flow.tcp_ecn);
    }
}
