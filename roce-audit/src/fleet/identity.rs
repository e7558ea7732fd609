//! Tells which snapshots of one host name come from one node, by the addresses in their GIDs.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv6Addr};

use roce_model::host::{Snapshot, identity};

use super::NodeSnapshot;

/// A snapshot's GIDs: sorted, and each once.
#[derive(PartialEq, Eq)]
pub struct GidAddresses(Box<[IpAddr]>);

impl GidAddresses {
    pub fn of(snapshot: &Snapshot) -> Self {
        Self(identity::addresses(snapshot.ports.iter()).into())
    }

    fn of_cards(&self) -> impl Iterator<Item = &IpAddr> {
        self.0.iter().filter(|address| match address {
            IpAddr::V4(_) => false,
            IpAddr::V6(address) => holds_factory_mac(address),
        })
    }

    /// Half is enough, as a card may have been replaced or lost.
    fn has_the_cards_of(&self, other: &Self) -> bool {
        let shared = self.of_cards().filter(|card| other.0.binary_search(card).is_ok()).count();
        let most = self.of_cards().count().max(other.of_cards().count());
        shared > 0 && shared * 2 >= most
    }
}

/// A RoCE port's default GID is fe80:: and its MAC as a modified EUI-64 (RFC 4291, appendix A).
/// A MAC that software chose proves nothing, as cloned guests share theirs.
fn holds_factory_mac(address: &Ipv6Addr) -> bool {
    const UNIVERSAL: u8 = 0x02;
    let [.., first, second, third, 0xff, 0xfe, _, _, _] = address.octets() else { return false };
    let has_maker = [first, second, third] != [UNIVERSAL, 0, 0];
    address.is_unicast_link_local() && first & UNIVERSAL != 0 && has_maker
}

/// Snapshots that may be of one node, in the order of time.
pub struct NodeHistory {
    pub name: String,
    pub snapshots: Vec<NodeSnapshot>,
    is_one_node: bool,
}

impl NodeHistory {
    /// The snapshots to judge, and their names. In doubt that is all, lest a bad node be hidden.
    pub fn current(&self) -> Vec<(&str, &NodeSnapshot)> {
        match self.snapshots.last() {
            Some(newest) if self.is_one_node => vec![(&self.name, newest)],
            _ => self.snapshots.iter().map(|node| (node.file.as_str(), node)).collect(),
        }
    }
}

/// Nodes that share a host name go by the names of their files.
pub fn histories(hosts: BTreeMap<String, Vec<NodeSnapshot>>) -> Vec<NodeHistory> {
    let mut histories = Vec::new();
    for (host, snapshots) in hosts {
        let groups = identity::machines(snapshots, |node| &node.addresses.0);
        let is_shared = groups.len() > 1;
        for mut snapshots in groups {
            snapshots.sort_by_key(|node| node.time);
            let name = match snapshots.last() {
                Some(newest) if is_shared => newest.file.clone(),
                _ => host.clone(),
            };
            histories.push(NodeHistory { name, is_one_node: is_one_node(&snapshots), snapshots });
        }
    }
    histories
}

/// Whether each snapshot is known to replace the one before it.
fn is_one_node(snapshots: &[NodeSnapshot]) -> bool {
    snapshots.array_windows().all(|[before, after]| {
        // Addresses that many snapshots share may come from a cloned image. If exactly two share
        // them, they are taken for one node before and after a change.
        let is_a_pair = snapshots.len() == 2
            && !before.addresses.0.is_empty()
            && before.addresses == after.addresses;
        let is_same = is_a_pair || after.addresses.has_the_cards_of(&before.addresses);
        is_same && before.time < after.time
    })
}
