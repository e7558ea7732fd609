//! Whether a node is fit for a job. Its verdict drains nodes, so only what harms a job fails.

use roce_diagnose::detect::link_down;
use roce_model::host::{Port, Snapshot, Tcp};
use roce_model::policy::{Policy, Tos};
use roce_model::{Finding, Status};

use super::rails::{NicKind, Rails, infiniband_ports, is_beside, is_in_use};
use super::{pcie, port};
use crate::kinds;

/// The findings of `check host` about the node and its `rails`, weighed for a job.
pub fn check(host: &Snapshot, rails: &Rails<'_>, sees_all: bool, policy: &Policy) -> Vec<Finding> {
    let mut findings = super::of_host(host, rails, &rails.ports, sees_all, policy);
    findings.retain(|finding| finding.kind != kinds::DATAPATH);
    findings.iter_mut().for_each(|finding| excuse_tcp(finding, policy));
    for port in &rails.ports {
        let mut own = super::of_port(host, port, rails, policy);
        // A port with no link may have lost its address and its settings with it.
        if port.is_active() == Some(false) {
            own.retain(|finding| finding.kind == link_down::KIND);
        }
        own.iter_mut().for_each(|finding| weigh(finding, port, host, rails));
        findings.extend(own);
    }
    findings.extend(missed(rails, policy).filter_map(|port| port::state(port, Status::Warn)));
    if rails.ports.is_empty() && !rails.others.is_empty() && policy.host.shape.rails.is_none() {
        findings.extend(on_infiniband(host));
    }
    super::with_no_roce_port(findings, host, policy)
}

/// [`check`], for a snapshot.
pub fn check_saved(host: &Snapshot, policy: &Policy) -> Vec<Finding> {
    check(host, &Rails::of(host, policy), super::sees_all(host), policy)
}

/// The ports that are no rails, and that someone may miss if they are down.
pub fn missed<'a>(rails: &'a Rails<'a>, policy: &Policy) -> impl Iterator<Item = &'a Port> {
    let all = rails.ports.iter().chain(&rails.others);
    let used: Vec<&Port> = all.copied().filter(|port| is_in_use(port)).collect();
    let is_a_like_card = move |port: &Port| {
        !is_beside(port, &used) && rails.ports.iter().any(|it| NicKind::of(it) == NicKind::of(port))
    };
    // One such card may be a spare.
    let idle_cards =
        rails.others.iter().filter(|port| !is_in_use(port) && is_a_like_card(port)).count();
    let may_be_rails = idle_cards > 1 && policy.host.shape.rails.is_none();
    let is_missed = move |port: &&Port| {
        !port.is_vf() && (is_in_use(port) || may_be_rails && is_a_like_card(port))
    };
    rails.others.iter().copied().filter(is_missed)
}

fn on_infiniband(host: &Snapshot) -> Option<Finding> {
    let message = "most of its RDMA ports are InfiniBand, which is not judged";
    let finding = Finding::new(kinds::RAILS, Status::Unknown, "host", message);
    (infiniband_ports(host) > 0)
        .then(|| finding.fix("if jobs use its RoCE ports, name them under rails in [host]"))
}

/// For the `rails` on which the verbs kprobe gives RDMA CM's queue pairs their class.
pub fn allow_for_corrected(findings: &mut [Finding], rails: &[String]) {
    let is_default = |it: &&mut Finding| it.kind == kinds::DEFAULT_TOS && it.status == Status::Warn;
    for finding in findings.iter_mut().filter(is_default).filter(|it| rails.contains(&it.subject)) {
        excuse(finding, "the verbs kprobe corrects the queue pairs of processes");
    }
}

fn excuse(finding: &mut Finding, why: &str) {
    (finding.status, finding.fix) = (Status::Pass, None);
    finding.cause = Some(why.into());
}

fn excuse_tcp(finding: &mut Finding, policy: &Policy) {
    let is_of_ecn = [kinds::TCP_ECN, kinds::SYSCTL_PERSISTENCE].contains(&finding.kind)
        && finding.subject.ends_with(Tcp::ECN);
    let is_default = finding.found == Some(Tcp::DEFAULT_ECN.to_string());
    if is_of_ecn && is_default && finding.status == Status::Warn && !policy.host.names_tcp_ecn {
        excuse(finding, "it is the kernel's default, and the policy names no other");
    }
}

fn weigh(finding: &mut Finding, port: &Port, host: &Snapshot, rails: &Rails<'_>) {
    let kind = finding.kind;
    if finding.status > Status::Warn {
        return;
    }
    if kind == kinds::DCBX_MODE {
        excuse(finding, "it is the NIC's default, and what the firmware has set is judged");
    } else if kind == kinds::DEFAULT_TOS && port.default_roce_tos == Some(Tos(0)) {
        // It is the kernel's default, and NCCL does not use it.
        finding.status = Status::Warn;
    } else if kind == kinds::GID && lends_itself(port, host) {
        excuse(finding, "its VFs or the pods that get it have the addresses");
    } else if kind == kinds::GID && rails.around(port).iter().all(|rail| rail.best_gid().is_none())
    {
        // Pods on macvlan bring their own, and link-local ones work within a subnet.
        finding.status = Status::Warn;
    } else if kind == kinds::PCIE_LINK && is_held_back(port, rails) {
        finding.status = Status::Fail;
    }
}

fn lends_itself(port: &Port, host: &Snapshot) -> bool {
    host.exclusive_namespaces == Some(true)
        || host.ports.iter().any(|other| other.pf.as_ref() == Some(&port.device))
}

/// Where no rail of its kind has a better link, the node was built that way.
fn is_held_back(port: &Port, rails: &Rails<'_>) -> bool {
    let is_better = |other: &&Port| pcie::capacity(other) > pcie::capacity(port);
    rails.around(port).iter().filter(|other| NicKind::of(other) == NicKind::of(port)).any(is_better)
}
