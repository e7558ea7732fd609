//! What a flow's first packet tells about the way it came, and so about who sends pause frames.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use roce_common::key::Scope;
use roce_model::flows::{Flow, LastHop, Mac, Origin, Pause, Pauser};

use super::link::LinkType;

/// The TTLs that hosts start with.
pub const FIRST_TTLS: [u8; 3] = [64, 128, 255];
const MOST_ROUTERS: u8 = 15;
/// Linux's second cooked header, and two VLAN tags.
const LONGEST_LINK_HEADER: u32 = 20 + 2 * 4;
/// A switch numbers its ports up from its own address, so they share this many bytes or more.
const SHARED_BYTES: usize = 4;

/// Reads a frame whose IP header starts at `network_offset`.
#[inline(always)]
pub fn read(link: LinkType, bytes: &[u8], network_offset: u32, scope: Scope) -> Option<LastHop> {
    let ttl_at = if scope.has(Scope::IPV6) { 7 } else { 8 };
    let ttl = *bytes.get(network_offset as usize + ttl_at)?;
    // In a tunnel or a mirror's copy, the frame's own address is somebody else's.
    let is_wrapped = scope.has(Scope::TUNNELLED) || network_offset > LONGEST_LINK_HEADER;
    let has_sender = link != LinkType::RawIp && !is_wrapped;
    Some(LastHop { ttl, sender: if has_sender { link.sender(bytes) } else { None } })
}

/// The stations that sent IP on one link.
#[derive(Default)]
struct Stations {
    hosts: BTreeMap<Mac, IpAddr>,
    routers: BTreeSet<Mac>,
}

impl Stations {
    fn note(&mut self, flow: &Flow) {
        let Some(LastHop { ttl, sender: Some(sender) }) = flow.last_hop else { return };
        let (src, _) = flow.hosts();
        if FIRST_TTLS.contains(&ttl) {
            let address = self.hosts.entry(sender).or_insert(src);
            *address = src.min(*address);
        } else if FIRST_TTLS.iter().any(|first| (first - MOST_ROUTERS..*first).contains(&ttl)) {
            self.routers.insert(sender);
        }
    }

    fn pauser(&self, sender: Mac) -> Pauser {
        match (self.hosts.get(&sender), self.routers.contains(&sender)) {
            (Some(&address), false) => Pauser::Host(address),
            // A host that routes for its pods looks like a switch that speaks for itself.
            (Some(_), true) => Pauser::Unknown,
            (None, _) if self.is_switch_port(sender) => {
                let first = self.hosts.values().next().copied();
                Pauser::Switch { facing: if self.hosts.len() == 1 { first } else { None } }
            }
            (None, _) => Pauser::Unknown,
        }
    }

    /// Sending no IP is not enough: a NIC may pause under another address than its traffic has.
    fn is_switch_port(&self, sender: Mac) -> bool {
        let routers =
            [self.routers.range(..sender).next_back(), self.routers.range(sender..).next()];
        let hosts = [self.hosts.range(..sender).next_back(), self.hosts.range(sender..).next()];
        let shared =
            |other: &Mac| sender.0.iter().zip(other.0).take_while(|(a, b)| *a == b).count();
        let with_router = routers.into_iter().flatten().map(shared).max().unwrap_or(0);
        let with_host = hosts.into_iter().flatten().map(|(mac, _)| shared(mac)).max().unwrap_or(0);
        with_router >= SHARED_BYTES && with_router > with_host
    }
}

/// Tells hosts from switches, by the flows that were seen where the pause frames were.
pub fn name_pausers(pauses: &mut [Pause], flows: &[Flow]) {
    let mut links: BTreeMap<&Origin, Stations> =
        pauses.iter().map(|pause| (&*pause.origin, Stations::default())).collect();
    for flow in flows {
        if let Some(stations) = links.get_mut(&*flow.origin) {
            stations.note(flow);
        }
    }
    let pausers: Vec<Pauser> =
        pauses.iter().map(|pause| links[&*pause.origin].pauser(pause.sender)).collect();
    for (pause, pauser) in pauses.iter_mut().zip(pausers) {
        pause.pauser = pauser;
    }
}

/// Whether `flow`, which was seen where `pause` was, leaves the host that a switch pauses there.
pub fn is_stopped_by(pause: &Pause, flow: &Flow) -> bool {
    let is_from_host = |hop: LastHop| hop.sender.is_some() && FIRST_TTLS.contains(&hop.ttl);
    // A switch faces a host only where there is one host on the link.
    matches!(pause.pauser, Pauser::Switch { facing: Some(_) })
        && flow.last_hop.is_some_and(is_from_host)
}
