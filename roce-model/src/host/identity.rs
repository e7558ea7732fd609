//! Tells machines with one host name apart, by the addresses in their GIDs.

use std::collections::BTreeMap;
use std::net::IpAddr;

use foldhash::HashMap;

use super::Port;

/// The addresses of the RoCE ports among `ports`: sorted, and each once.
pub fn addresses<'a>(ports: impl Iterator<Item = &'a Port>) -> Vec<IpAddr> {
    let gids = ports.filter(|port| port.is_roce()).flat_map(|port| port.gids.iter().flatten());
    let mut addresses: Vec<IpAddr> = gids.map(|gid| gid.address).collect();
    addresses.sort_unstable();
    addresses.dedup();
    addresses
}

/// Groups the `sightings` of one host name that have an address in common, directly or through
/// others. Each group is a machine.
pub fn machines<T>(sightings: Vec<T>, addresses: impl Fn(&T) -> &[IpAddr]) -> Vec<Vec<T>> {
    let (blank, known): (Vec<T>, Vec<T>) =
        sightings.into_iter().partition(|sighting| addresses(sighting).is_empty());
    let mut sets = DisjointSets::new(known.len());
    let mut holders = HashMap::default();
    for (at, sighting) in known.iter().enumerate() {
        for &address in addresses(sighting) {
            if let Some(other) = holders.insert(address, at) {
                sets.join(at, other);
            }
        }
    }
    let mut groups: BTreeMap<usize, Vec<T>> = BTreeMap::new();
    for (at, sighting) in known.into_iter().enumerate() {
        groups.entry(sets.leader(at)).or_default().push(sighting);
    }
    let mut groups: Vec<Vec<T>> = groups.into_values().collect();
    match &mut groups[..] {
        // A node whose driver did not load has no address, and its ports are to be missed.
        [only] => only.extend(blank),
        [] => groups.push(blank),
        _ => groups.extend(blank.into_iter().map(|sighting| vec![sighting])),
    }
    groups
}

/// Each member points towards the one that stands for its set.
struct DisjointSets(Vec<usize>);

impl DisjointSets {
    fn new(members: usize) -> Self {
        Self((0..members).collect())
    }

    fn leader(&mut self, mut member: usize) -> usize {
        while self.0[member] != member {
            self.0[member] = self.0[self.0[member]];
            member = self.0[member];
        }
        member
    }

    fn join(&mut self, one: usize, other: usize) {
        let leader = self.leader(one);
        self.0[leader] = self.leader(other);
    }
}
