//! Findings about what steering leaves to chance.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use roce_audit::kinds;
use roce_common::verbs::steering::{MAX_UPLINKS, Outcome};
use roce_enforce::datapath::rdma::{RdmaStatus, SteeringStatus};
use roce_linux::{Root, linux, uverbs};
use roce_model::host::{Driver, FlowLabels, Port};
use roce_model::policy::Mode;
use roce_model::steering::{Sender, Unsteered};
use roce_model::text::{count, some_of};
use roce_model::{Finding, Fix, Rocemark, Status, fix};

const MORE_QUEUE_PAIRS: &str =
    "use more queue pairs for each peer instead (NCCL_IB_QPS_PER_CONNECTION)";

fn not_steered(subject: impl ToString, message: impl Into<String>) -> Finding {
    Finding::new(kinds::NOT_STEERED, Status::Warn, subject, message)
}

/// Why `port` cannot be steered, whatever the fabric does. `covered` are the ports that the verbs
/// probe acts on, if that matters.
pub fn of_port(root: &Root, port: &Port, covered: Option<&[String]>) -> Option<Finding> {
    let labels = Driver::of(port).flow_labels;
    let (cause, fix): (String, Fix) = match labels {
        FlowLabels::Ignored => (
            "its driver ignores the flow label, and chooses the source port itself".into(),
            MORE_QUEUE_PAIRS.into(),
        ),
        FlowLabels::Unknown => (
            "its driver is not known to take the source port from the flow label".into(),
            MORE_QUEUE_PAIRS.into(),
        ),
        FlowLabels::ChooseSince(first) if !labels.choose_port(linux::of(root)) => (
            format!("its driver ignores the flow label before {first}"),
            "upgrade the kernel".into(),
        ),
        _ if port.spreads_over_a_bond() => (
            "it is a bond, and a trace may leave by another member than a queue pair would".into(),
            MORE_QUEUE_PAIRS.into(),
        ),
        _ if covered.is_some_and(|covered| !covered.contains(&port.name())) => (
            "the verbs kprobe does not act on it: it is excluded, or came after the last attach"
                .into(),
            fix!["see ", Rocemark::Status],
        ),
        _ => return None,
    };
    Some(not_steered(port.name(), "this port cannot be steered").cause(cause).fix(fix))
}

/// One finding for each reason. `unrouted` are peers to which no port has a route.
pub fn of_peers(senders: &[Sender], unrouted: &[IpAddr]) -> Vec<Finding> {
    let pairs =
        || senders.iter().flat_map(|sender| sender.peers.iter().map(move |peer| (sender, peer)));
    let reached = pairs().filter(|(_, peer)| peer.routes != Err(Unsteered::Unreachable));
    let reached: BTreeSet<IpAddr> = reached.map(|(_, peer)| peer.address).collect();
    let mut reasons: BTreeMap<Unsteered, (BTreeSet<String>, BTreeSet<IpAddr>)> = BTreeMap::new();
    for (sender, peer) in pairs() {
        match peer.routes {
            // Where rails are apart, each reaches only its own.
            Err(Unsteered::Unreachable) if reached.contains(&peer.address) => {}
            Err(why) => {
                let (ports, peers) = reasons.entry(why).or_default();
                ports.insert(sender.port_name());
                peers.insert(peer.address);
            }
            Ok(_) => {}
        }
    }
    if !unrouted.is_empty() {
        reasons.entry(Unsteered::Unreachable).or_default().1.extend(unrouted);
    }
    let finding = |(why, (ports, peers)): (Unsteered, (BTreeSet<String>, BTreeSet<IpAddr>))| {
        let (cause, fix) = cause_and_fix(why)?;
        let from = if ports.is_empty() { "this host".into() } else { some_of(ports, 4) };
        let message =
            format!("queue pairs from {from} to {} are left to chance", count(peers.len(), "peer"));
        Some(not_steered(some_of(&peers, 4), message).subjects(peers).cause(cause).fix(fix))
    };
    reasons.into_iter().filter_map(finding).collect()
}

fn cause_and_fix(why: Unsteered) -> Option<(String, &'static str)> {
    let (cause, fix) = match why {
        Unsteered::SameLeaf => return None,
        Unsteered::Unreachable => (
            "no route leads there from a RoCE port, or the peer is down",
            "give the addresses of the peers' RoCE ports; a node's name is often that of another network",
        ),
        Unsteered::SilentRouters => (
            "routers do not answer traces, or a link is dead, so not every uplink can be seen",
            "let the switches send ICMP \"time exceeded\", and this host receive it",
        ),
        Unsteered::OutOfTime => (
            "the routers answer too few traces in a second, and the time ran out",
            "raise their limit on ICMP (on Linux, lower net.ipv4.icmp_ratelimit and \
             net.ipv6.icmp.ratelimit), or give a longer --timeout",
        ),
        Unsteered::AdaptiveRouting => (
            "one source port takes several paths: that is adaptive routing or a hash on the queue \
             pair, unless routes changed just then",
            "nothing, as such a fabric chooses the paths itself",
        ),
        Unsteered::OnePath => (
            "every source port takes the same routers: there is one path, the switches do not hash \
             on the port, or an overlay or a shared address hides their links",
            "if there are several paths, have the switches hash on the UDP source port",
        ),
        Unsteered::TableFull => (
            "the table has no room for so many routes",
            "name fewer peers, or give each port only those of its own rail",
        ),
        Unsteered::TooManyUplinks => {
            return Some((
                format!("there are more than the limit of {MAX_UPLINKS} uplinks"),
                MORE_QUEUE_PAIRS,
            ));
        }
    };
    Some((cause.into(), fix))
}

/// Why a pinned table gives no label at present.
pub fn obstacle(steering: &SteeringStatus, rdma: Option<&RdmaStatus>) -> Option<Finding> {
    let (cause, fix) = match rdma {
        Some(rdma) if rdma.mode == Mode::Observe => {
            ("the mode is observe", fix!["run ", Rocemark::Attach.with("--rdma --mode fill")])
        }
        Some(rdma) if !rdma.writes_labels() => (
            "the verbs kprobe is detached, or cannot write",
            fix!["run ", Rocemark::Attach.with("--rdma")],
        ),
        _ if !steering.is_armed => ("not all of its programs are in place", steer_again()),
        _ => return None,
    };
    Some(
        not_steered("steering", "a table is pinned, and no queue pair is steered")
            .cause(cause)
            .fix(fix),
    )
}

fn steer_again() -> Fix {
    fix!["run ", Rocemark::Steer.with("PEER..."), " again"]
}

/// For `status`.
pub fn check(root: &Root, steering: &SteeringStatus, rdma: Option<&RdmaStatus>) -> Vec<Finding> {
    if let Some(obstacle) = obstacle(steering, rdma) {
        return vec![obstacle];
    }
    let senders = &steering.table.senders;
    let mut findings = of_peers(senders, &[]);
    let devices = uverbs::devices(root);
    let is_void = |sender: &&Sender| {
        let rail =
            crate::sources::probe::Rail::on(root, &sender.device, sender.port, sender.address);
        !devices.iter().any(|device| device.id == sender.device_id)
            || !rail.is_ok_and(|rail| rail.gid_index == sender.gid_index)
            || rdma.is_some_and(|rdma| !rdma.ports.contains(&sender.port_name()))
    };
    let void = Vec::from_iter(senders.iter().filter(is_void).map(|sender| sender.address));
    if !void.is_empty() {
        let finding = not_steered(some_of(&void, 4), "the table of this address no longer applies");
        let cause =
            "its device or its GID has changed since it was learnt, or the port is now excluded";
        let (clear, steer) = (Rocemark::Steer.with("--clear"), Rocemark::Steer.with("PEER..."));
        let fix = fix!["run ", clear, ", and then ", steer];
        findings.push(finding.subjects(void).cause(cause).fix(fix));
    }
    let failed = steering.count(Outcome::Failed);
    if failed > 0 {
        let message =
            format!("the flow label of {} could not be written", count(failed, "request"));
        findings.push(not_steered("steering", message));
    }
    findings
}
