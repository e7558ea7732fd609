//! Joins the two directions of a connection.
//!
//! A packet names only its destination's queue pair, so a CNP or NAK does not say which flow it is
//! about. Where no table or handshake tells, source ports and PSNs may. Both also match by chance,
//! so a match counts only if [`chance`] says that a wrong one is unlikely.

mod chance;
mod crowding;
mod end;
mod points;
mod ports;
mod psns;

use foldhash::HashMap;

use self::crowding::Crowding;
use self::end::ConnectionEnd;
use self::psns::PsnSearch;
use super::{Connections, Flow, Peer, Positions};

/// The sender's queue pair for each of `flows`.
pub fn pair_queue_pairs(flows: &[&Flow], connections: &Connections) -> Vec<Option<Peer>> {
    let mut peers = vec![None; flows.len()];
    let identity = |&at: &usize| (flows[at].hosts().0, flows[at].key.id);
    for members in between_two_hosts(flows).chunk_by(|a, b| a.0 == b.0) {
        let mut group: Vec<usize> = members.iter().map(|(_, at)| *at as usize).collect();
        group.sort_unstable_by_key(|at| (identity(at), *at));
        let sightings: Vec<&[usize]> = group.chunk_by(|a, b| identity(a) == identity(b)).collect();
        let end_of =
            |seen: &&[usize]| ConnectionEnd::of(seen.iter().map(|&at| flows[at]), connections);
        let mut ends: Vec<ConnectionEnd> = sightings.iter().map(end_of).collect();
        pair_ends(&mut ends);
        for (seen, end) in sightings.iter().zip(&ends) {
            for &at in *seen {
                peers[at] = end.peer;
            }
        }
    }
    peers
}

/// The connected flows, [grouped](Positions::grouped) by their two hosts.
fn between_two_hosts(flows: &[&Flow]) -> Vec<(u32, u32)> {
    let hosts = |at: usize| {
        let (src, dst) = flows[at].hosts();
        (src.min(dst), src.max(dst), flows[at].key.scope.vni())
    };
    Positions::grouped((0..flows.len()).filter(|&at| flows[at].is_connected()), hosts)
}

fn pair_ends(ends: &mut [ConnectionEnd]) {
    mirror_known(ends);
    let free: Vec<usize> = (0..ends.len()).filter(|&at| ends[at].peer.is_none()).collect();
    if !end::run_both_ways(ends, &free) {
        return;
    }
    end::allow_for_missed_requests(ends);
    let crowding = Crowding::of(ends, &free);
    ports::pair(ends, &free, &crowding);
    let everywhere = PsnSearch { among: &free, is_whole: false, accepted: chance::ACCEPTED };
    psns::pair(ends, &everywhere, &crowding);
}

/// What is known of one direction holds for the other.
fn mirror_known(ends: &mut [ConnectionEnd]) {
    let known = ends.iter().filter_map(|end| {
        let peer = end.peer?;
        Some(((!end.is_upward, peer.qp), Peer { qp: end.qp, ..peer }))
    });
    let known: HashMap<(bool, u32), Peer> = known.collect();
    for end in ends.iter_mut().filter(|end| end.peer.is_none()) {
        end.peer = known.get(&(end.is_upward, end.qp)).copied();
    }
}
