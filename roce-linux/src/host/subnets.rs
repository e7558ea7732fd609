//! Which IPv4 subnets a port is on, and how ARP behaves there.

use std::net::{IpAddr, Ipv4Addr};

use roce_model::host::{Port, ReversePath, Subnet};

use super::interface::Interface;
use crate::{Root, routes};

/// A stored snapshot may have no more for one port.
const MOST: usize = 64;

/// `routes` is /proc/net/route.
pub(super) fn of(root: &Root, routes: &str, port: &Port) -> Vec<Subnet> {
    let subnet = |line: &str| {
        // Linux 6.12, net/ipv4/fib_trie.c, `fib_route_seq_show`.
        let fields: Vec<&str> = line.split_whitespace().collect();
        let [netdev, destination, "00000000", _, _, _, _, mask, ..] = fields[..] else {
            return None;
        };
        if !port.interfaces().any(|name| name == netdev) {
            return None;
        }
        let word = |hex| u32::from_str_radix(hex, 16).ok();
        let address = Ipv4Addr::from(word(destination)?.to_ne_bytes());
        let length = word(mask)?.count_ones() as u8;
        let is_subnet = (1..32).contains(&length) && !address.is_link_local();
        is_subnet.then(|| Subnet {
            address,
            length,
            has_strict_arp: has_strict_arp(root, netdev),
            reverse_path: Some(reverse_path(root, port, netdev, (address, length))),
        })
    };
    routes.lines().filter_map(subnet).take(MOST).collect()
}

/// The kernel takes the higher of an interface's value and that of `all` (Linux 6.12,
/// include/linux/inetdevice.h).
fn sysctl(root: &Root, netdev: &str, name: &str) -> Option<u8> {
    let of = |conf: &str| root.number::<u8>(&format!("/proc/sys/net/ipv4/conf/{conf}/{name}"));
    Some(of("all")?.max(of(netdev)?))
}

/// ARP requests pass this filter too (Linux 6.12, net/ipv4/arp.c, `arp_process`, and
/// fib_frontend.c, `__fib_validate_source`).
fn reverse_path(root: &Root, port: &Port, netdev: &str, subnet: (Ipv4Addr, u8)) -> ReversePath {
    const STRICT: u8 = 1;
    match sysctl(root, netdev, "rp_filter") {
        None => ReversePath::Unknown,
        Some(STRICT) => match is_routed_back(root, port, netdev, subnet) {
            Some(true) => ReversePath::StrictAndRouted,
            Some(false) => ReversePath::StrictAndMisrouted,
            None => ReversePath::Strict,
        },
        Some(_) => ReversePath::Accepts,
    }
}

/// Whether what the port's own address sends to a neighbour leaves by `netdev`.
fn is_routed_back(
    root: &Root,
    port: &Port,
    netdev: &str,
    (network, length): (Ipv4Addr, u8),
) -> Option<bool> {
    /// Enough addresses that one of them is no rail's of this node.
    const TRIED: usize = 64;
    if !Interface::new(root, netdev).is_within_reach() {
        return None;
    }
    let first = network.to_bits();
    let members = first..=first | u32::MAX >> length;
    let is_inside =
        |address: &IpAddr| matches!(address, IpAddr::V4(v4) if members.contains(&v4.to_bits()));
    let own = port.gids.iter().flatten().map(|gid| gid.address).find(is_inside)?;
    let mut neighbours = members.clone().skip(1).take(TRIED).map(Ipv4Addr::from_bits);
    neighbours.find_map(|neighbour| routes::leaves_by(own, neighbour.into(), netdev).ok()?)
}

fn has_strict_arp(root: &Root, netdev: &str) -> Option<bool> {
    let value = |name| sysctl(root, netdev, name);
    let ignores = matches!(value("arp_ignore")?, 1 | 2);
    let announces = value("arp_announce")? == 2;
    // `arp_filter` works only with routes by source address, which are not read.
    if announces && !ignores && value("arp_filter") > Some(0) {
        return None;
    }
    Some(ignores && announces)
}
