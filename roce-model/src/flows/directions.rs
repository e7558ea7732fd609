//! Finds each flow's opposite direction, once the queue pairs are known.

use roce_common::key::{FlowKey, Scope};

use super::{Flow, Positions};

/// For each flow, the position of its opposite direction: on the same interface if it is there,
/// and otherwise where most of it was seen.
pub fn link_directions(flows: &[Flow]) -> Vec<Option<u32>> {
    let path =
        |key: &FlowKey, (src, dst), id| (src, dst, id, key.scope.has(Scope::TCP), key.scope.vni());
    let wanted = |flow: &Flow| {
        let id = if flow.is_roce() { flow.peer?.qp } else { flow.key.id.rotate_left(16) };
        let (src, dst) = flow.hosts();
        Some(path(&flow.key, (dst, src), id))
    };
    let anywhere = |at: usize| path(&flows[at].key, flows[at].hosts(), flows[at].key.id);
    let on_interface = |at: usize| (anywhere(at), flows[at].key.interface);
    let mut fullest = Positions::default();
    let mut fullest_here = Positions::default();
    for (at, flow) in flows.iter().enumerate() {
        if flow.is_roce() && flow.peer.is_none() {
            continue;
        }
        let is_fuller = |held: usize| flows[held].packets() < flow.packets();
        if fullest.find(&anywhere(at), anywhere).is_none_or(is_fuller) {
            fullest.insert(at, anywhere);
        }
        if fullest_here.find(&on_interface(at), on_interface).is_none_or(is_fuller) {
            fullest_here.insert(at, on_interface);
        }
    }
    let opposite = |flow: &Flow| {
        let wanted = wanted(flow)?;
        let here = fullest_here.find(&(wanted, flow.key.interface), on_interface);
        here.or_else(|| fullest.find(&wanted, anywhere))
    };
    flows.iter().map(|flow| opposite(flow).map(|at| at as u32)).collect()
}

impl Flow {
    /// Takes from the opposite direction what it tells about this one.
    pub fn learn(flows: &mut [Self], at: usize, opposite: Option<usize>) {
        let opposite = opposite.map(|opposite| &flows[opposite]);
        let (received, negotiated) =
            (opposite.and_then(Self::carried), opposite.and_then(Self::negotiation));
        let flow = &mut flows[at];
        flow.set_received(received.or(flow.received()));
        flow.tcp_ecn = flow.negotiation().or(negotiated).or(flow.tcp_ecn);
    }
}
