//! Which IPv4 subnets a port is on, and how ARP behaves there.

use std::net::Ipv4Addr;

use roce_model::host::{Port, Subnet};

use crate::Root;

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
        is_subnet.then(|| Subnet { address, length, has_strict_arp: has_strict_arp(root, netdev) })
    };
    routes.lines().filter_map(subnet).take(MOST).collect()
}

/// The kernel takes the higher of an interface's value and that of `all` (Linux 6.12,
/// include/linux/inetdevice.h).
fn has_strict_arp(root: &Root, netdev: &str) -> Option<bool> {
    let value = |name: &str| {
        let of = |conf: &str| root.number::<u8>(&format!("/proc/sys/net/ipv4/conf/{conf}/{name}"));
        Some(of("all")?.max(of(netdev)?))
    };
    let ignores = matches!(value("arp_ignore")?, 1 | 2);
    let announces = value("arp_announce")? == 2;
    // `arp_filter` works only with routes by source address, which are not read.
    if announces && !ignores && value("arp_filter") > Some(0) {
        return None;
    }
    Some(ignores && announces)
}
