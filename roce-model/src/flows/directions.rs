//! Finds each flow's opposite direction, once the queue pairs are known.

use std::hash::Hash;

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
    let mut opposites = vec![None; flows.len()];
    for is_here in [true, false] {
        let place = |flow: &Flow| if is_here { flow.key.interface } else { 0 };
        let own = |at: usize| {
            let flow = &flows[at];
            (path(&flow.key, flow.hosts(), flow.key.id), place(flow))
        };
        // Most flows find theirs in the first round, and then the second needs no table.
        let mut fullest = None;
        for (flow, opposite) in flows.iter().zip(&mut opposites) {
            if let (None, Some(wanted)) = (&opposite, wanted(flow)) {
                let fullest = fullest.get_or_insert_with(|| fullest_by(flows, own));
                *opposite = fullest.find(&(wanted, place(flow)), own).map(|at| at as u32);
            }
        }
    }
    opposites
}

/// For each key, the flow with the most packets among those that can be another's opposite.
fn fullest_by<K: Hash + Eq>(flows: &[Flow], key_at: impl Fn(usize) -> K) -> Positions {
    let mut fullest = Positions::default();
    for (at, flow) in flows.iter().enumerate() {
        let is_fuller = |held: usize| flows[held].packets() < flow.packets();
        let is_identified = !flow.is_roce() || flow.peer.is_some();
        if is_identified && fullest.find(&key_at(at), &key_at).is_none_or(is_fuller) {
            fullest.insert(at, &key_at);
        }
    }
    fullest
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
