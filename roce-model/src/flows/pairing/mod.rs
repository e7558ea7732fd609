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

use std::net::IpAddr;

use foldhash::HashMap;

use self::crowding::Crowding;
use self::end::End;
use self::psns::Search;
use super::{Connections, Flow, Peer};

/// The sender's queue pair for each of `flows`.
pub fn pair_queue_pairs(flows: &[&Flow], connections: &Connections) -> Vec<Option<Peer>> {
    let mut peers = vec![None; flows.len()];
    let identity = |&at: &usize| (flows[at].hosts().0, flows[at].key.id);
    for mut group in between_two_hosts(flows) {
        group.sort_unstable_by_key(|at| (identity(at), *at));
        let sightings: Vec<&[usize]> = group.chunk_by(|a, b| identity(a) == identity(b)).collect();
        let end_of = |seen: &&[usize]| End::of(seen.iter().map(|&at| flows[at]), connections);
        let mut ends: Vec<End> = sightings.iter().map(end_of).collect();
        pair_ends(&mut ends);
        for (seen, end) in sightings.iter().zip(&ends) {
            for &at in *seen {
                peers[at] = end.peer;
            }
        }
    }
    peers
}

/// The positions of the connected flows, in a group for each two hosts.
fn between_two_hosts(flows: &[&Flow]) -> impl Iterator<Item = Vec<usize>> {
    let mut groups: HashMap<(IpAddr, IpAddr, Option<u32>), Vec<usize>> = HashMap::default();
    for (at, flow) in flows.iter().enumerate().filter(|(_, flow)| flow.is_connected()) {
        let (src, dst) = flow.hosts();
        groups.entry((src.min(dst), src.max(dst), flow.key.scope.vni())).or_default().push(at);
    }
    groups.into_values()
}

fn pair_ends(ends: &mut [End]) {
    mirror_known(ends);
    let free: Vec<usize> = (0..ends.len()).filter(|&at| ends[at].peer.is_none()).collect();
    if !end::run_both_ways(ends, &free) {
        return;
    }
    end::allow_for_missed_requests(ends);
    let crowding = Crowding::of(ends, &free);
    ports::pair(ends, &free, &crowding);
    let everywhere = Search { among: &free, is_whole: false, accepted: chance::ACCEPTED };
    psns::pair(ends, &everywhere, &crowding);
}

/// What is known of one direction holds for the other.
fn mirror_known(ends: &mut [End]) {
    let known = ends.iter().filter_map(|end| {
        let peer = end.peer?;
        Some(((!end.is_upward, peer.qp), Peer { qp: end.qp, ..peer }))
    });
    let known: HashMap<(bool, u32), Peer> = known.collect();
    for end in ends.iter_mut().filter(|end| end.peer.is_none()) {
        end.peer = known.get(&(end.is_upward, end.qp)).copied();
    }
}
