//! Finds the queue pair of this host that a flow of packets belongs to.

use std::collections::BTreeMap;

use roce_common::key::Direction;

use super::Flow;
use crate::host::{Owner, QueuePair};

/// Queue pairs by their own number and their peer's.
pub struct QueuePairIndex<'a>(BTreeMap<(u32, u32), Vec<&'a QueuePair>>);

impl<'a> QueuePairIndex<'a> {
    pub fn new(queue_pairs: impl IntoIterator<Item = &'a QueuePair>) -> Self {
        let mut by_numbers: BTreeMap<_, Vec<&QueuePair>> = BTreeMap::new();
        for qp in queue_pairs {
            if let Some(peer_qp) = qp.peer_qp {
                by_numbers.entry((qp.qp, peer_qp)).or_default().push(qp);
            }
        }
        Self(by_numbers)
    }

    /// Like NICs number their queue pairs alike, so it is `None` unless one owner alone fits.
    pub fn of(&self, flow: &Flow) -> Option<&'a Owner> {
        let (sender, receiver) = (flow.peer?.qp, flow.dest_qp()?);
        let (src, dst) = flow.known_hosts();
        let ends = [
            (Direction::Egress, (sender, receiver), dst),
            (Direction::Ingress, (receiver, sender), src),
        ];
        let is_on_its_port = |qp: &QueuePair| {
            let Some((names, interface)) =
                qp.port_names.as_ref().zip(flow.origin.interface.as_ref())
            else {
                return true;
            };
            names.own.contains(interface) || names.upper.contains(interface)
        };
        let mut fitting = Vec::new();
        for (direction, numbers, peer) in ends {
            if flow.key.scope.direction().is_some_and(|own| own != direction) {
                continue;
            }
            let has_that_peer = |qp: &QueuePair| qp.peer.is_none() || qp.peer == peer;
            let alike = self.0.get(&numbers).into_iter().flatten();
            fitting.extend(
                alike.filter(|qp| has_that_peer(qp) && is_on_its_port(qp)).map(|qp| &*qp.owner),
            );
        }
        let first = *fitting.first()?;
        fitting.iter().all(|owner| *owner == first).then_some(first)
    }
}
