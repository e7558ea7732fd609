//! Checks a host's settings against the policy.

mod gpu;
mod link;
pub mod node;
pub(crate) mod pasted;
mod pcie;
mod port;
pub(crate) mod rails;
pub(crate) mod shape;
mod slowing;
mod subnets;
mod tuning;

pub use self::rails::Rails;
pub use self::slowing::{not_rails, slowing_settings};
pub mod tos_as_dscp;

pub(super) use pcie::carries as pcie_carries;
pub(super) use port::mtu;
use roce_diagnose::detect::{link_down, rdma_namespaces, rdma_ports, slow_link};
use roce_model::host::{Port, Snapshot, Tcp, wanted};
use roce_model::policy::{Policy, WantedRails, matches_any};
use roce_model::text::some_of;
use roce_model::{Finding, Fix, Kind, Rocemark, Status, fix};
pub(super) use subnets::check as shared_subnets;

use crate::kinds;

/// [`check`], for a node that is meant to carry RoCE.
pub fn check_node(host: &Snapshot, policy: &Policy) -> Vec<Finding> {
    with_no_roce_port(check(host, policy), host, policy)
}

/// For the commands that show counters, as a rail that has gone has none.
pub fn lost_rails(host: &Snapshot, policy: &Policy) -> Option<Finding> {
    let finding = shape::presence(&Rails::of(host, policy), sees_all(host), policy)?;
    (finding.status == Status::Fail).then_some(finding)
}

/// The rails that fail for their speed.
pub fn slow_rails(rails: &Rails<'_>, policy: &Policy) -> Vec<Finding> {
    let all = rails.ports.iter().filter_map(|port| shape::pace(port, rails, policy));
    all.filter(|finding| finding.status == Status::Fail).collect()
}

/// Whether `finding` is about a link's being down or slow.
pub fn is_of_a_link(finding: &Finding) -> bool {
    [link_down::KIND, slow_link::KIND].contains(&finding.kind)
}

/// Otherwise its devices may be at work in pods.
fn sees_all(host: &Snapshot) -> bool {
    host.exclusive_namespaces != Some(true)
}

fn with_no_roce_port(mut findings: Vec<Finding>, host: &Snapshot, policy: &Policy) -> Vec<Finding> {
    if let Some(finding) = no_roce_port(host, sees_all(host), policy) {
        findings.retain(|finding| finding.kind != rdma_ports::KIND);
        findings.push(finding);
    }
    findings
}

/// Unless it `sees_all` devices that matter, only ports that are down are a finding.
pub(super) fn no_roce_port(host: &Snapshot, sees_all: bool, policy: &Policy) -> Option<Finding> {
    let exclude = &policy.host.exclude;
    let ports: Vec<_> =
        host.roce_ports().filter(|port| !matches_any(exclude, &port.device)).collect();
    let may_work = |port: &&Port| port.is_active() != Some(false);
    // To exclude everything is to ask about the host's own settings alone.
    let needs_none = exclude.iter().any(|pattern| pattern == "*") || needs_no_rail(policy);
    if ports.iter().any(may_work) || needs_none {
        return None;
    }
    let others: Vec<String> =
        host.ports.iter().filter(|port| !port.is_roce()).map(Port::name).collect();
    let (why, fix) = if !ports.is_empty() {
        let names = some_of(ports.iter().map(|port| port.name()), 4);
        (
            format!("every RoCE port is down ({names})"),
            "bring a link up: see its cable and the switch's port",
        )
    } else if !sees_all {
        return None;
    } else if !others.is_empty() {
        let why = format!("the RDMA ports are InfiniBand or iWARP ({})", some_of(others, 4));
        (
            why,
            "set a port to Ethernet and RoCE with the vendor's tool, or load the RoCE NIC's driver",
        )
    } else {
        ("there is no RDMA device".into(), rdma_ports::FIX)
    };
    let apart = if exclude.is_empty() {
        String::new()
    } else {
        format!(", apart from the excluded {}", some_of(exclude, 4))
    };
    let message = format!("this node cannot carry RoCE: {why}{apart}");
    Some(Finding::new(kinds::NO_ROCE_PORT, Status::Fail, "host", message).fix(fix))
}

fn needs_no_rail(policy: &Policy) -> bool {
    policy.host.shape.rails == Some(WantedRails::Number(0))
}

/// For a setting that `apply` makes, and that `command` makes too.
fn apply_or(command: String) -> Fix {
    fix![Rocemark::Apply.bare(), ", or: ", Fix::verbatim(command)]
}

/// The settings of a host and of the RoCE ports that it has.
pub fn check(host: &Snapshot, policy: &Policy) -> Vec<Finding> {
    let rails = Rails::of(host, policy);
    let ports: Vec<_> =
        host.roce_ports().filter(|port| !matches_any(&policy.host.exclude, &port.device)).collect();
    let mut findings = of_host(host, &rails, &ports, sees_all(host), policy);
    findings.extend(ports.iter().flat_map(|port| of_port(host, port, &rails, policy)));
    findings
}

/// What is judged once, or across `ports`.
fn of_host(
    host: &Snapshot,
    rails: &Rails<'_>,
    ports: &[&Port],
    sees_all: bool,
    policy: &Policy,
) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (name, wanted) in wanted::of_host(policy) {
        findings.extend(match name {
            Tcp::ECN => sysctl(host, kinds::TCP_ECN, name, host.tcp.ecn, wanted, Tcp::DEFAULT_ECN),
            _ => sysctl(host, kinds::TCP_ECN_FALLBACK, name, host.tcp.ecn_fallback, wanted, 1),
        });
    }
    findings.extend(gpu::gpudirect(host));
    findings.push(datapath(host));
    if !sees_all {
        findings.push(rdma_namespaces::finding());
    }
    if rails.ports.is_empty() && rails.others.is_empty() && !needs_no_rail(policy) {
        let message = match host.ports.len() {
            0 => "no RDMA port is in view, so nothing about RoCE was checked".into(),
            others => format!(
                "{others} RDMA ports are InfiniBand, iWARP or excluded, so nothing about RoCE was checked"
            ),
        };
        findings.push(
            Finding::new(rdma_ports::KIND, Status::Unknown, "host", message).fix(rdma_ports::FIX),
        );
    }
    findings.extend(shape::check(rails, sees_all, policy));
    findings.extend(subnets::check(ports));
    findings.extend(tos_as_dscp::check(ports, policy));
    findings.into_iter().map(unless_unreadable).collect()
}

fn of_port<'a>(
    host: &Snapshot,
    port: &'a Port,
    rails: &Rails<'a>,
    policy: &Policy,
) -> Vec<Finding> {
    let is_rail = !rails.around(port).is_empty();
    // Nobody has set up a port that has never had a cable.
    if !is_rail && !rails::is_in_use(port) {
        return Vec::from_iter(port::state(port, Status::Warn));
    }
    let mut findings = Vec::from_iter(pcie::check(port, &host.ports));
    findings.extend(gpu::acs(port));
    findings.extend(port::check(port, policy));
    findings.extend(port::state(port, if is_rail { Status::Fail } else { Status::Warn }));
    findings.extend(tuning::check(port, rails.around(port)));
    findings.extend(link::check(port, policy));
    findings.into_iter().map(unless_unreadable).collect()
}

/// The hardware ports among `ports` that would not send RoCE's class at its priority, or may not.
/// A DSCP that is set is of no use then: the switch pauses one priority, and the NIC sends another.
pub fn check_priority<'a>(ports: impl Iterator<Item = &'a Port>, policy: &Policy) -> Vec<Finding> {
    let decides = [kinds::TRUST, kinds::DSCP_PRIORITY, kinds::VLAN_EGRESS];
    let hardware = ports.filter(|port| !port.is_software());
    let mut findings: Vec<Finding> = hardware.flat_map(|port| link::check(port, policy)).collect();
    findings.retain(|finding| {
        let is_unread = finding.kind == kinds::TRUST && finding.status == Status::Unknown;
        is_unread || decides.contains(&finding.kind) && finding.status == Status::Fail
    });
    let priorities = some_of(policy.data_priorities(), 8);
    let explain = |finding: Finding| match finding.status {
        Status::Fail => finding.cause(format!(
            "RoCE then leaves on another priority than {priorities}, whatever its DSCP, and \
             ignores the switch's pauses"
        )),
        _ => unless_unreadable(finding),
    };
    findings.into_iter().map(explain).collect()
}

/// A setting that could not be read may well be right.
fn unless_unreadable(mut finding: Finding) -> Finding {
    let is_unread =
        finding.status == Status::Unknown && finding.found.is_none() && finding.wanted.is_some();
    if is_unread && let Some(fix) = finding.fix.take() {
        let first = "check as root on the host itself, where only a driver that lacks it leaves it \
                     unknown; if it is wrong: ";
        finding.fix = Some(fix![first, fix]);
    }
    finding
}

/// One value, compared with what the policy wants.
struct Compared<'a> {
    kind: &'static Kind,
    subject: &'a str,
    what: &'a str,
    origin: &'a str,
    /// The status if it differs.
    severity: Status,
}

impl Compared<'_> {
    /// `found` is the value, and whether it will do.
    fn judge(&self, found: Option<(impl ToString, bool)>, wanted: impl ToString) -> Finding {
        let what = self.what;
        let origin = self.origin;
        let wanted = wanted.to_string();
        let found = found.map(|(value, is_right)| (value.to_string(), is_right));
        let (status, message) = match &found {
            Some((value, true)) => (Status::Pass, format!("{what} is {value} ({origin})")),
            Some((value, false)) => {
                (self.severity, format!("{what} is {value} ({origin}); wanted: {wanted}"))
            }
            None => {
                (Status::Unknown, format!("{what} cannot be read ({origin}); wanted: {wanted}"))
            }
        };
        let finding = Finding::new(self.kind, status, self.subject, message);
        let finding = Finding { setting: Some(what.into()), ..finding };
        finding.values(found.map(|(value, _)| value), origin, wanted)
    }

    fn equal<T: PartialEq + ToString>(&self, found: Option<T>, wanted: T) -> Finding {
        self.judge(found.map(|found| (found.to_string(), found == wanted)), wanted)
    }
}

fn sysctl(
    host: &Snapshot,
    kind: &'static Kind,
    name: &str,
    found: Option<u8>,
    wanted: u8,
    default: u8,
) -> [Finding; 2] {
    let key = format!("net.ipv4.{name}");
    let now = Compared {
        kind,
        subject: &key,
        what: "this network namespace's value",
        origin: &Tcp::file(name),
        severity: Status::Warn,
    }
    .equal(found, wanted);
    let now = Finding {
        message: format!(
            "{}. It governs TCP only, not RoCE, and pods do not inherit it",
            now.message
        ),
        ..now
    };
    let at_boot = host
        .tcp
        .at_boot
        .as_ref()
        .map(|set| set.get(name).cloned().unwrap_or((default, "the kernel's default".into())));
    let origin = at_boot.as_ref().map_or("/etc/sysctl.d", |(_, file)| file);
    let later = Compared {
        kind: kinds::SYSCTL_PERSISTENCE,
        subject: &key,
        what: "the value after a reboot",
        origin,
        severity: Status::Warn,
    };
    [
        now.fix(Fix::verbatim(format!("sysctl -w {key}={wanted}"))),
        later.equal(at_boot.as_ref().map(|(value, _)| *value), wanted).fix(fix![
            Rocemark::Render("sysctl").bare().into_file("/etc/sysctl.d/99-rocemark.conf"),
            " # and remove any later file that sets it"
        ]),
    ]
}

fn datapath(host: &Snapshot) -> Finding {
    let subject =
        host.kernel.release.as_ref().map_or("kernel".into(), |release| format!("Linux {release}"));
    let why = host.kernel.refusal.as_deref().unwrap_or("this is not the running kernel's tree");
    match host.kernel.runs_datapath {
        Some(true) => Finding::new(
            kinds::DATAPATH,
            Status::Pass,
            subject,
            "its verifier accepts the tc programs",
        ),
        Some(false) => Finding::new(
            kinds::DATAPATH,
            Status::Warn,
            subject,
            format!("it cannot run the datapath: {why}"),
        )
        .fix(fix![
            Rocemark::Attach.with("-i IFACE"),
            " gives the whole refusal; the commands that only read work without it"
        ]),
        None => Finding::new(
            kinds::DATAPATH,
            Status::Unknown,
            subject,
            format!("the datapath was not tried: {why}"),
        )
        .fix("run this check as root on the host"),
    }
}
