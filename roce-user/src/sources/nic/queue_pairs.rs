//! The host's queue pairs: the kernel's list, joined with what the probe saw.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use roce_model::host::{Owner, Port, QpState, QueuePair};

use super::probe::Connection;
use crate::sources::host::owner_of;
use crate::sys::Root;
use crate::sys::nldev::Rdma;

/// A queue pair that the probe saw stays listed for this long after it is gone.
const AFTERLIFE: Duration = Duration::from_secs(60);
const MAX_PROBED: usize = 1 << 17;

#[derive(Default)]
pub(super) struct Table {
    probed: HashMap<(Arc<str>, u32), (Connection, Instant)>,
}

impl Table {
    pub fn note(&mut self, connections: Vec<Connection>) {
        let room = MAX_PROBED.saturating_sub(self.probed.len());
        let now = Instant::now();
        self.probed.extend(
            connections
                .into_iter()
                .take(room)
                .map(|seen| ((seen.device.as_str().into(), seen.qp), (seen, now))),
        );
    }

    pub fn read(&mut self, root: &Root, rdma: &mut Rdma, ports: &[&Port]) -> Vec<QueuePair> {
        let now = Instant::now();
        let mut owners: HashMap<u32, Arc<Owner>> = HashMap::new();
        let mut all = Vec::new();
        for ports in ports.chunk_by(|a, b| a.device == b.device) {
            let Some(link) = rdma.link(&ports[0].device, ports[0].port) else { continue };
            let device: Arc<str> = ports[0].device.as_str().into();
            let peers: HashMap<u32, IpAddr> =
                rdma.peers(link.device).unwrap_or_default().into_iter().collect();
            for listed in rdma.queue_pairs(link.device).unwrap_or_default() {
                let Some(port) =
                    ports.iter().find(|port| listed.port.is_none_or(|number| number == port.port))
                else {
                    continue;
                };
                let owner = match listed.pid {
                    Some(pid) => {
                        owners.entry(pid).or_insert_with(|| Arc::new(owner_of(root, pid))).clone()
                    }
                    None => Arc::new(Owner { comm: listed.module, ..Owner::default() }),
                };
                // Numbers are reused, so what the probe saw counts only if the peer is the same.
                let seen = self
                    .probed
                    .get_mut(&(device.clone(), listed.qp))
                    .filter(|(seen, _)| Some(seen.peer_qp) == listed.peer_qp);
                let seen = seen.map(|(seen, last_listed)| {
                    *last_listed = now;
                    &*seen
                });
                all.push(QueuePair {
                    device: device.clone(),
                    port: listed.port,
                    qp: listed.qp,
                    kind: Some(listed.kind),
                    state: listed.state,
                    peer_qp: listed.peer_qp,
                    peer: seen.map(|seen| seen.peer).or(peers.get(&listed.qp).copied()),
                    owner,
                    requested_tos: seen.map(|seen| seen.tos),
                    forced_tos: port.forced_tos().filter(|_| listed.peer_qp.is_some()),
                    counters: None,
                    life: None,
                });
            }
        }
        self.probed
            .retain(|_, (_, last_listed)| now.saturating_duration_since(*last_listed) < AFTERLIFE);
        for ((device, qp), (seen, _)) in
            self.probed.iter().filter(|(_, (_, last_listed))| *last_listed != now)
        {
            let Some(port) = ports.iter().find(|port| *port.device == **device) else { continue };
            let owner = Arc::new(Owner {
                pid: Some(seen.pid),
                comm: Some(seen.comm.clone()),
                ..Owner::default()
            });
            let (peer_qp, peer, requested_tos) =
                (Some(seen.peer_qp), Some(seen.peer), Some(seen.tos));
            all.push(QueuePair {
                device: device.clone(),
                qp: *qp,
                state: QpState::Closed,
                peer_qp,
                peer,
                owner,
                requested_tos,
                forced_tos: port.forced_tos(),
                ..QueuePair::default()
            });
        }
        all.sort_by(|a, b| (&a.device, a.qp).cmp(&(&b.device, b.qp)));
        all
    }
}
