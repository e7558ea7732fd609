//! Rails that share a subnet, where ARP would lead traffic to the wrong one.

use std::collections::BTreeMap;

use roce_model::host::Port;
use roce_model::text::some_of;
use roce_model::{Finding, Status};

use crate::audit::kinds;

const FIX: &str = "give each rail its own subnet; or set arp_ignore=1 and arp_announce=2 in \
                   net.ipv4.conf.all, and route by source address";

pub fn check(ports: &[&Port]) -> Vec<Finding> {
    let mut subnets: BTreeMap<_, BTreeMap<_, _>> = BTreeMap::new();
    for port in ports {
        for subnet in &port.subnets {
            // Two devices on one interface are one rail.
            let rails = subnets.entry((subnet.address, subnet.length)).or_default();
            rails.insert(&port.netdev, (port.name(), subnet.has_strict_arp));
        }
    }
    subnets.retain(|_, rails| rails.len() > 1);
    let mut findings = Vec::new();
    for ((address, length), rails) in subnets {
        let has = |strictness| rails.values().any(|(_, is_strict)| *is_strict == strictness);
        let (status, arp) = if has(Some(false)) {
            (Status::Warn, "any of them answers ARP for the others")
        } else if has(None) {
            (Status::Unknown, "their ARP settings cannot be read")
        } else {
            (Status::Pass, "each answers ARP only for itself; routing by source was not checked")
        };
        let names = some_of(rails.values().map(|(name, _)| name), 8);
        let message = format!("{names} share this subnet, and {arp}");
        let finding =
            Finding::new(kinds::SHARED_SUBNET, status, format!("{address}/{length}"), message);
        findings.push(if status == Status::Pass { finding } else { finding.fix(FIX) });
    }
    findings
}
