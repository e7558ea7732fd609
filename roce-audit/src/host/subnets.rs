//! Rails that share a subnet, where ARP would lead traffic to the wrong one.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr};

use roce_model::host::{Port, ReversePath, Subnet};
use roce_model::text::some_of;
use roce_model::{Finding, Status};

use crate::kinds;

const FIX: &str = "give each rail its own subnet; or set arp_ignore=1 and arp_announce=2 in \
                   net.ipv4.conf.all, and route by source address";

pub fn check(ports: &[&Port]) -> Vec<Finding> {
    let mut subnets: BTreeMap<_, BTreeMap<_, _>> = BTreeMap::new();
    let all: BTreeSet<(Ipv4Addr, u8)> = ports
        .iter()
        .flat_map(|port| &port.subnets)
        .map(|subnet| (subnet.address, subnet.length))
        .collect();
    for port in ports {
        for subnet in &port.subnets {
            // Nested subnets overlap, so each is filed under the widest one that contains it.
            let mut around =
                (0..=subnet.length.min(32)).map(|length| (network(subnet.address, length), length));
            let widest = around.find(|wider| all.contains(wider));
            // Two devices on one interface are one rail.
            let rails =
                subnets.entry(widest.unwrap_or((subnet.address, subnet.length))).or_default();
            rails.insert(&port.netdev, (port.name(), subnet));
        }
    }
    subnets.retain(|_, rails| rails.len() > 1);
    let mut findings = Vec::new();
    for ((address, length), rails) in subnets {
        let has = |strictness| rails.values().any(|(_, it)| it.has_strict_arp == strictness);
        let (status, arp) = if has(Some(false)) {
            (Status::Warn, "one may answer ARP for another, or ask in its name")
        } else if has(None) {
            (Status::Unknown, "their ARP settings cannot be read, or rest on routes by source")
        } else {
            (Status::Pass, "each answers ARP only for itself; routing by source was not checked")
        };
        let names = some_of(rails.values().map(|(name, _)| name), 8);
        let message = format!("{names} share this subnet, and {arp}");
        let finding =
            Finding::new(kinds::SHARED_SUBNET, status, format!("{address}/{length}"), message);
        findings.push(if status == Status::Pass { finding } else { finding.fix(FIX) });
        findings.extend(reverse_path(format!("{address}/{length}"), rails.into_values().collect()));
    }
    findings
}

/// A NIC's own packets pass no filter, but the ARP that comes before them does. Rails in subnets of
/// their own hear ARP only from there.
fn reverse_path(subnet: String, rails: Vec<(String, &Subnet)>) -> Option<Finding> {
    use ReversePath::*;
    let with = |path| {
        let having = rails.iter().filter(|(_, subnet)| subnet.reverse_path == Some(path));
        Some(some_of(having.map(|(name, _)| name), 8)).filter(|names| !names.is_empty())
    };
    let (status, found, message) = if let Some(names) = with(StrictAndMisrouted) {
        (
            Status::Warn,
            Some("strict"),
            format!("neighbours' ARP is dropped on {names}, as the route back is by another rail"),
        )
    } else if let Some(names) = with(Strict) {
        (
            Status::Warn,
            Some("strict"),
            format!(
                "neighbours' ARP is dropped on {names}, unless routes that are out of view go by source address"
            ),
        )
    } else if with(Unknown).is_some() {
        (Status::Unknown, None, "its rails' rp_filter cannot be read".into())
    } else if with(StrictAndRouted).is_some() {
        (Status::Pass, Some("strict"), "each rail's neighbours are routed back by that rail".into())
    } else {
        with(Accepts)?;
        (Status::Pass, Some("off or loose"), "rp_filter drops no neighbour's ARP".into())
    };
    let finding = Finding::new(kinds::RP_FILTER, status, subnet, message).values(
        found,
        "/proc/sys/net/ipv4/conf",
        "loose, or routes by source address",
    );
    Some(finding.fix("route by source address, or set net.ipv4.conf.all.rp_filter=2"))
}

/// For ports of which only the addresses are known. The usual subnet is a guess, and no more.
pub fn by_addresses(ports: &[&Port]) -> Vec<Finding> {
    const USUAL_LENGTH: u8 = 24;
    let mut subnets: BTreeMap<Ipv4Addr, BTreeMap<_, String>> = BTreeMap::new();
    for port in ports {
        if let Some(IpAddr::V4(address)) = port.best_gid().map(|gid| gid.address) {
            let rails = subnets.entry(network(address, USUAL_LENGTH)).or_default();
            rails.insert(address, format!("{} ({address})", port.name()));
        }
    }
    subnets.retain(|_, rails| rails.len() > 1);
    let finding = |(address, rails): (Ipv4Addr, BTreeMap<_, String>)| {
        let message = format!(
            "{} may share a subnet, where one can answer ARP for another; no mask is shown",
            some_of(rails.values(), 4)
        );
        let subject = format!("{address}/{USUAL_LENGTH}");
        Finding::new(kinds::SHARED_SUBNET, Status::Unknown, subject, message)
            .fix(format!("if `ip -4 address` shows that they do, {FIX}"))
    };
    subnets.into_iter().map(finding).collect()
}

fn network(address: Ipv4Addr, length: u8) -> Ipv4Addr {
    address & Ipv4Addr::from(!u32::MAX.unbounded_shr(length.into()))
}
