//! Connections whose two queue pairs are known for certain, from the host's QP table or a CM
//! handshake.

use std::net::IpAddr;

use foldhash::HashMap;
use roce_common::cm::Message;

use super::{PairedBy, Peer};

/// When this many are known, the older half is forgotten.
const MAX_HANDSHAKES: usize = 1 << 18;

/// A sender, a receiver and the receiver's queue pair: what a flow's key holds.
type FlowAddress = (IpAddr, IpAddr, u32);

/// A queue pair, and the remote address of its connection if that is known.
type RemoteEnd = (u32, Option<IpAddr>);

/// The known pairs of queue pairs.
#[derive(Debug, Default)]
pub struct Connections {
    requests: Recent,
    handshakes: Recent,
    /// A local address and queue pair, to its peer.
    local: HashMap<(IpAddr, u32), RemoteEnd>,
    /// A local address and a peer's queue pair, to the local ones connected to such a number.
    remote: HashMap<(IpAddr, u32), Vec<RemoteEnd>>,
}

impl Connections {
    /// Notes a REQ or REP, and tells whether it completed a handshake.
    pub fn note_message(&mut self, (src, dst): (IpAddr, IpAddr), message: Message) -> bool {
        if !message.is_reply {
            self.requests.insert((src, dst, message.connection), message.qp);
            return false;
        }
        let Some(requester) = self.requests.get(&(dst, src, message.connection)) else {
            return false;
        };
        self.handshakes.insert((dst, src, message.qp), requester);
        self.handshakes.insert((src, dst, requester), message.qp);
        true
    }

    /// Whether any REQ has been noted.
    pub fn has_handshakes(&self) -> bool {
        !self.requests.newer.is_empty()
    }

    /// Replaces the host's table: each local address and queue pair, with its peer's.
    pub fn set_local(
        &mut self,
        queue_pairs: impl Iterator<Item = (IpAddr, u32, u32, Option<IpAddr>)>,
    ) {
        self.local.clear();
        self.remote.clear();
        for (address, qp, peer_qp, peer) in queue_pairs {
            self.local.insert((address, qp), (peer_qp, peer));
            self.remote.entry((address, peer_qp)).or_default().push((qp, peer));
        }
    }

    /// The sender's queue pair of the flow with this path.
    pub fn sender(&self, path: FlowAddress) -> Option<Peer> {
        let from_table =
            self.sender_in_table(path).map(|qp| Peer { qp, evidence: PairedBy::QpTable });
        from_table
            .or_else(|| Some(Peer { qp: self.handshakes.get(&path)?, evidence: PairedBy::Cm }))
    }

    fn sender_in_table(&self, (src, dst, dest_qp): FlowAddress) -> Option<u32> {
        if let Some(&(peer_qp, peer)) = self.local.get(&(dst, dest_qp)) {
            return peer.is_none_or(|peer| peer == src).then_some(peer_qp);
        }
        // QP numbers repeat across hosts, and the table itself has no addresses.
        let candidates = self.remote.get(&(src, dest_qp))?;
        let mut possible =
            candidates.iter().filter(|(_, peer)| peer.is_none_or(|peer| peer == dst));
        let (qp, _) = possible.next()?;
        possible.next().is_none().then_some(*qp)
    }
}

#[derive(Debug, Default)]
struct Recent {
    newer: HashMap<FlowAddress, u32>,
    older: HashMap<FlowAddress, u32>,
}

impl Recent {
    fn insert(&mut self, path: FlowAddress, qp: u32) {
        if self.newer.len() >= MAX_HANDSHAKES / 2 {
            self.older = std::mem::take(&mut self.newer);
        }
        self.newer.insert(path, qp);
    }

    fn get(&self, path: &FlowAddress) -> Option<u32> {
        self.newer.get(path).or_else(|| self.older.get(path)).copied()
    }
}
