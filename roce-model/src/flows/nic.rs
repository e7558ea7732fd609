//! Makes flows of the counters that a NIC keeps for single queue pairs.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use roce_common::key::{Addresses, Direction, FlowKey, Scope};
use roce_common::table::event;

use super::{Counts, LiveFlows, Origin, PairedBy, Peer, Reading, SourceKind};
use crate::host::{CounterSet, Port, QueuePair};
use crate::{Metric, Values};

/// Interface indexes are positive 31-bit numbers, so keys with this bit meet none of them.
const OF_A_NIC: u32 = 1 << 31;

/// What a flow's source has no counter for. Packet sources count all of these.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Uncounted {
    pub packets: bool,
    pub bytes: bool,
    pub ce: bool,
    pub cnps: bool,
    pub naks: bool,
    /// Whether packets are ECN-capable, and what the policy made of them.
    pub marking: bool,
}

/// A device, a queue pair, and its peer's. With another peer the number is a new connection.
type QpIdentity = (Arc<str>, u32, u32);

struct TrackedQueuePair {
    sent: FlowKey,
    received: FlowKey,
    origin: Arc<Origin>,
    counted: Values,
    /// See [`CounterSet::measured_packets`].
    measured_packets: u64,
}

/// The queue pairs whose counters are being turned into flows.
#[derive(Default)]
pub struct QueuePairFlows {
    followed: BTreeMap<QpIdentity, TrackedQueuePair>,
    serial: u32,
}

impl QueuePairFlows {
    /// Adds what each queue pair has counted since the last call to its two flows.
    pub fn update(&mut self, queue_pairs: &[QueuePair], ports: &[Port], flows: &mut LiveFlows) {
        let mut before = std::mem::take(&mut self.followed);
        for qp in queue_pairs {
            let Some(peer_qp) = qp.peer_qp else { continue };
            let connection = (qp.device.clone(), qp.qp, peer_qp);
            let earlier = before.remove(&connection);
            let followed = match qp.counters.as_deref().filter(|set| set.queue_pairs == 1) {
                Some(set) => {
                    let mut followed = earlier.unwrap_or_else(|| self.follow(qp, peer_qp, ports));
                    followed.count(qp, peer_qp, set, flows);
                    Some(followed)
                }
                // Its set may only be unreadable for now, and must not count twice then.
                None => earlier.inspect(|followed| followed.finish(flows)),
            };
            self.followed.extend(followed.map(|followed| (connection, followed)));
        }
        before.values().for_each(|gone| gone.finish(flows));
    }

    fn follow(&mut self, qp: &QueuePair, peer_qp: u32, ports: &[Port]) -> TrackedQueuePair {
        // Queue pairs to different peers can have all else in common, where the peers are unknown.
        self.serial = self.serial.wrapping_add(1);
        let interface = OF_A_NIC | self.serial;
        let own = own_address(qp, ports);
        let interface_name = Some(qp.device.to_string());
        TrackedQueuePair {
            sent: key(interface, Direction::Egress, (own, qp.peer), peer_qp),
            received: key(interface, Direction::Ingress, (qp.peer, own), qp.qp),
            origin: Arc::new(Origin {
                source: SourceKind::Nic,
                file: None,
                interface: interface_name,
            }),
            counted: Values::default(),
            measured_packets: 0,
        }
    }
}

impl TrackedQueuePair {
    fn finish(&self, flows: &mut LiveFlows) {
        flows.finish(&self.sent);
        flows.finish(&self.received);
    }

    fn count(&mut self, qp: &QueuePair, peer_qp: u32, set: &CounterSet, flows: &mut LiveFlows) {
        // A set that was bound anew starts from zero.
        let since = |now: u64, then: u64| now.checked_sub(then).unwrap_or(now);
        let news = |metric: Metric| {
            Some(since(set.values.get(metric)?, self.counted.get(metric).unwrap_or(0)))
        };
        let mut received_bytes = news(Metric::RxBytes);
        // A marked packet is taken to be as long as the others were.
        if let Some((measured, all)) = set.measured_packets.zip(news(Metric::RxPackets)) {
            let measured = since(measured, self.measured_packets);
            let scaled = |bytes| u128::from(bytes) * u128::from(all) / u128::from(measured.max(1));
            received_bytes = received_bytes.map(|bytes| scaled(bytes) as u64);
        }
        let sent = DirectionCounts {
            packets: news(Metric::TxPackets),
            bytes: news(Metric::TxBytes),
            cnps: news(Metric::CnpSent),
            ..DirectionCounts::default()
        };
        let received = DirectionCounts {
            packets: news(Metric::RxPackets),
            bytes: received_bytes,
            ce: news(Metric::CeReceived),
            cnps: news(Metric::CnpHandled),
            naks: news(Metric::NakReceived).zip(news(Metric::RnrNakReceived)),
        };
        for (key, side, sender) in [(self.sent, sent, qp.qp), (self.received, received, peer_qp)] {
            let flow = flows.entry(key, || self.origin.clone());
            flow.peer = Some(Peer { qp: sender, evidence: PairedBy::QpTable });
            flow.set_uncounted(side.uncounted());
            flow.absorb(&side.reading());
            if key == self.sent {
                flow.change_reading(|reading| reading.marking = qp.dscp().map(|dscp| (dscp, 0)));
            }
        }
        self.counted = set.values.clone();
        self.measured_packets = set.measured_packets.unwrap_or(0);
    }
}

/// What one direction of a queue pair carried.
#[derive(Default)]
struct DirectionCounts {
    packets: Option<u64>,
    bytes: Option<u64>,
    ce: Option<u64>,
    cnps: Option<u64>,
    /// Sequence NAKs and RNR NAKs.
    naks: Option<(u64, u64)>,
}

impl DirectionCounts {
    fn uncounted(&self) -> Uncounted {
        Uncounted {
            packets: self.packets.is_none(),
            bytes: self.bytes.is_none(),
            ce: self.ce.is_none(),
            cnps: self.cnps.is_none(),
            naks: self.naks.is_none(),
            marking: true,
        }
    }

    fn reading(&self) -> Reading {
        let counts = Counts::of_nic(
            self.packets.unwrap_or(0),
            self.bytes.unwrap_or(0),
            self.ce.unwrap_or(0),
        );
        let mut reading = Reading { counts, ..Reading::default() };
        let (naks, rnr_naks) = self.naks.unwrap_or_default();
        reading.events[event::CNP] = self.cnps.unwrap_or(0);
        reading.events[event::NAK] = naks;
        reading.events[event::RNR_NAK] = rnr_naks;
        reading
    }
}

/// The kernel does not list a queue pair's GID, so this is known only if its port has no choice.
fn own_address(qp: &QueuePair, ports: &[Port]) -> Option<IpAddr> {
    let port =
        ports.iter().find(|port| *port.device == *qp.device && Some(port.port) == qp.port)?;
    let routable = port.gids.iter().flatten().filter(|gid| !gid.is_link_local());
    let fits_peer = |own: &IpAddr| qp.peer.is_none_or(|peer| peer.is_ipv4() == own.is_ipv4());
    let mut possible = routable.map(|gid| gid.address).filter(fits_peer);
    let first = possible.next()?;
    possible.all(|other| other == first).then_some(first)
}

fn key(
    interface: u32,
    direction: Direction,
    (src, dst): (Option<IpAddr>, Option<IpAddr>),
    dest_qp: u32,
) -> FlowKey {
    let mut scope = Scope::of(Some(direction));
    let addresses = if src.or(dst).is_some_and(|address| address.is_ipv6()) {
        scope.0 |= Scope::IPV6;
        let v6 = |address| match address {
            Some(IpAddr::V6(address)) => address,
            _ => Ipv6Addr::UNSPECIFIED,
        };
        Addresses::v6(v6(src), v6(dst))
    } else {
        let v4 = |address| match address {
            Some(IpAddr::V4(address)) => address,
            _ => Ipv4Addr::UNSPECIFIED,
        };
        Addresses::v4(v4(src), v4(dst))
    };
    FlowKey { addresses, id: dest_qp, interface, scope }
}
