//! The checks of a host, for the part of it that pasted text shows.

use std::collections::HashSet;

use roce_diagnose::detect::{link_down, rdma_ports};
use roce_model::host::pasted::{Card, Downgrade, PastedHost};
use roce_model::host::{Port, Snapshot};
use roce_model::policy::{Policy, Shape, matches_any};
use roce_model::text::some_of;
use roce_model::{Entity, Finding, Rocemark, Status, fix};

use super::{Rails, gpu, link, no_roce_port, pcie, port, shape, subnets};
use crate::job::locked_memory;
use crate::kinds;

pub fn check(host: &PastedHost, policy: &Policy) -> Vec<Finding> {
    let is_judged =
        |port: &&Port| port.is_roce() && !matches_any(&policy.host.exclude, &port.device);
    let ports: Vec<&Port> = host.ports.iter().filter(is_judged).collect();
    let mut findings = Vec::from_iter(without_roce(host, policy));
    // A paste tells too little of its NICs to judge their shape by anything but the policy.
    let shown = Snapshot {
        ports: host.ports.clone(),
        lacks_ports: !host.has_every_port,
        ..Snapshot::default()
    };
    let has_shape = policy.host.shape != Shape::default() && !ports.is_empty();
    let rails = has_shape.then(|| Rails::of(&shown, policy));
    findings.extend(rails.iter().flat_map(|rails| shape::check(rails, true, policy)));
    let names: HashSet<String> =
        rails.iter().flat_map(|it| &it.ports).map(|it| it.name()).collect();
    for &port in &ports {
        let is_rail = names.contains(&port.name());
        let mut own = port::check(port, policy);
        own.extend(port::state(port, if is_rail { Status::Fail } else { Status::Warn }));
        own.extend(of_links(port, policy));
        // A port with no link has no address, and nobody has set it up.
        if port.is_down() {
            own.retain(|finding| finding.kind == link_down::KIND);
        }
        findings.extend(own);
        findings.extend(pcie::check(port, &host.ports));
        findings.extend(gpu::acs(port));
    }
    for interface in host.interfaces.iter().filter(is_judged) {
        findings.extend(of_links(interface, policy));
    }
    findings.extend(host.cards.iter().flat_map(of_card));
    findings.extend(gpu::acs_anywhere(&host.bridges));
    findings.extend(host.locked_memory.map(|limit| locked_memory(Some(limit))));
    for finding in findings.iter_mut().filter(|finding| finding.status == Status::Unknown) {
        finding.fix = Some(fix!["the text does not show it: run ", Rocemark::CheckHost, " there"]);
    }
    findings.extend(subnets::by_addresses(&ports));
    findings
}

fn of_links(port: &Port, policy: &Policy) -> Vec<Finding> {
    if port.links.iter().any(|link| link.dcb.is_some()) {
        return link::check(port, policy);
    }
    let message = "its trust, PFC, ETS and DCQCN are unknown";
    vec![Finding::new(kinds::NETDEV, Status::Unknown, port.name(), message)]
}

fn without_roce(host: &PastedHost, policy: &Policy) -> Option<Finding> {
    if host.has_no_gid && host.ports.iter().all(|port| port.gids.is_none()) {
        let message = "no RDMA device has a GID here, so no queue pair can be connected";
        let finding = Finding::new(kinds::GID, Status::Fail, "host", message)
            .cause(
                "no interface of an RDMA NIC is up in this network namespace, as in a container \
                 that has only a veth; or the NIC's RDMA driver is not loaded",
            )
            .fix(
                "give a container the host's network, a VF, or a macvlan on the RDMA NIC; on a host, \
                 load the driver and bring the interface up",
            );
        return Some(finding);
    }
    if host.has_every_port {
        let whole = Snapshot { ports: host.ports.clone(), ..Snapshot::default() };
        return no_roce_port(&whole, true, policy);
    }
    if host.ports.is_empty() || host.ports.iter().any(Port::is_roce) {
        return None;
    }
    let names = some_of(host.ports.iter().map(Port::name), 4);
    let message = format!("the ports that are shown are InfiniBand or iWARP ({names})");
    Some(Finding::new(rdma_ports::KIND, Status::Unknown, "host", message))
}

/// Its port's rate is not known.
fn of_card(Card { port, downgrade, .. }: &Card) -> Vec<Finding> {
    let mut findings = Vec::from_iter(pcie::check(port, &[]).into_iter().chain(gpu::acs(port)));
    if let Some(Downgrade { lanes, speed, .. }) = downgrade {
        let message = format!("its PCIe link is downgraded to x{lanes} at {speed} GT/s");
        let finding = Finding::new(kinds::PCIE_LINK, Status::Warn, &port.device, message);
        findings.push(finding.fix(pcie::FIX));
    } else if port.pcie.is_none() {
        let message = "its PCIe link is not shown: that takes `sudo lspci -vvv`";
        findings.push(Finding::new(kinds::PCIE_LINK, Status::Unknown, &port.device, message));
    }
    for finding in &mut findings {
        finding.subject.clone_from(&port.device);
        finding.subjects = vec![Entity::named(&port.device)];
    }
    findings
}
