//! Findings about sFlow that did not arrive, and from the drops that switches report through it.

use roce_model::flows::sflow::{Delivery, Discard, SflowReport, SubAgent, Victim};
use roce_model::text::count;
use roce_model::{Finding, Status};

const INCOMPLETE: &str = "capture-incomplete";
const NO_BUFFER_SPACE: u32 = 259;
const RED: u32 = 260;
/// The commoner values of `drop_reason` in sflow.org's sflow_drops.txt.
const REASONS: [(u32, &str); 13] = [
    (0, "net_unreachable"),
    (1, "host_unreachable"),
    (4, "frag_needed"),
    (6, "dst_net_unknown"),
    (256, "unknown"),
    (257, "ttl_exceeded"),
    (258, "acl"),
    (NO_BUFFER_SPACE, "no_buffer_space"),
    (RED, "red"),
    (261, "traffic_shaping"),
    (262, "pkt_too_big"),
    (269, "blackhole_route"),
    (279, "unresolved_neigh"),
];

pub fn check(report: &SflowReport) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (sender, delivery) in &report.deliveries {
        findings.extend(lost_on_the_way(sender, delivery));
        findings.extend(never_sent(sender, delivery));
    }
    let mut discards: Vec<_> = report.discards.iter().collect();
    discards.sort_by_key(|(_, packets)| std::cmp::Reverse(**packets));
    findings.extend(discards.into_iter().map(|(discard, packets)| dropped(discard, *packets)));
    if report.unfollowed > 0 {
        let message = format!(
            "{} came from more agents or ports than are followed, so losses and drops there are \
             unknown",
            count(report.unfollowed, "record")
        );
        let finding = Finding::new(INCOMPLETE, Status::Unknown, "sFlow", message);
        findings.push(finding.fix("spread the agents over several collectors"));
    }
    findings
}

fn incomplete(sender: &SubAgent, message: String) -> Finding {
    let subject = match sender.id {
        0 => format!("sFlow from {}", sender.agent),
        id => format!("sFlow from {}, sub-agent {id}", sender.agent),
    };
    Finding::new(INCOMPLETE, Status::Unknown, subject, message)
}

fn lost_on_the_way(sender: &SubAgent, delivery: &Delivery) -> Option<Finding> {
    let lost = delivery.lost_datagrams;
    if lost == 0 {
        return None;
    }
    let sent = count(delivery.datagrams + lost, "datagram");
    let mut message = format!("{lost} of {sent} did not arrive");
    if delivery.lost_samples > 0 {
        message += &format!(", and at least {} with them", count(delivery.lost_samples, "sample"));
    }
    message += ", so the estimates may be too low";
    for (number, what) in [(delivery.restarts, "restart"), (delivery.duplicates, "duplicate")] {
        if number > 0 {
            message += &format!(". Not counted as loss: {}", count(number, what));
        }
    }
    let finding = incomplete(sender, message)
        .cause("the network dropped them, or the receiver's socket or the capture did not keep up")
        .fix("sample less often, or raise net.core.rmem_default where they are received");
    Some(finding)
}

fn never_sent(sender: &SubAgent, delivery: &Delivery) -> Option<Finding> {
    let mut parts = Vec::new();
    if delivery.unsent_samples > 0 {
        parts.push(count(delivery.unsent_samples, "sample"));
    }
    if delivery.unsent_notices > 0 {
        parts.push(count(delivery.unsent_notices, "drop notice"));
    }
    if parts.is_empty() {
        return None;
    }
    let message =
        format!("the agent could not send {}, so its counts are too low", parts.join(" and "));
    let finding = incomplete(sender, message)
        .cause("the switch limits their rate, or its processor does not keep up")
        .fix("sample less often, or raise the switch's limit");
    Some(finding)
}

fn dropped(discard: &Discard, packets: u64) -> Finding {
    let Discard { victim, agent, input, output, reason } = *discard;
    let (status, packets) = match victim {
        Victim::Roce => (Status::Fail, count(packets, "RoCE packet")),
        Victim::Other => (Status::Warn, count(packets, "packet") + " other than RoCE"),
        Victim::Unknown => (Status::Unknown, count(packets, "packet") + " of unknown kind"),
    };
    let subject = match (input, output) {
        (0, 0) => agent.to_string(),
        (port, 0) | (0, port) => format!("{agent}/{port}"),
        _ => format!("{agent}/{input} > {agent}/{output}"),
    };
    let name = match REASONS.iter().find(|(number, _)| *number == reason) {
        Some((_, name)) => (*name).to_owned(),
        None => format!("sFlow's drop reason {reason}"),
    };
    let fix = match (victim, reason) {
        (Victim::Roce, NO_BUFFER_SPACE) => "check that port's PFC and headroom for RoCE's priority",
        (Victim::Roce, RED) => "make that queue mark ECN instead of dropping, and send with ECT",
        _ => "look at the switch's drop counters for that reason",
    };
    let message = format!("the switch reports that it dropped {packets}: {name}");
    Finding::new("switch-drop", status, subject, message).fix(fix)
}
