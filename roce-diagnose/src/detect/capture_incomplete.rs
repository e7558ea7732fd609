//! Packets or samples that a capture or a collector missed.

use roce_common::packet::Class;
use roce_model::flows::sflow::{Delivery, SubAgent};
use roce_model::flows::{Flow, SourceKind, Total};
use roce_model::text::{count, printable};
use roce_model::{Course, Finding, Gap, Kind, Metric, Rocemark, Status, fix};

use crate::lists::{names, sum, those};
use crate::scene::Scene;
use crate::thresholds::MISSING_SHARE;

pub const KIND: &Kind = &Kind {
    id: "capture-incomplete",
    course: Course::Persistent,
    statuses: "unknown",
    raised: "`min_marks` and 1% of a flow's request PSNs never appear in a capture, and got \
             no NAK; a pcapng file or tcpdump says that packets were dropped; an RDMA sniffer \
             gave 1% fewer than its NIC counted; a live mirror's pause \
             frames came faster than they were read; pause frames have too many senders; \
             sFlow datagrams did not arrive; or an agent could not send samples or \
             drop notices. It says how many.",
};

pub(super) fn detect(scene: &Scene<'_>) -> Vec<Finding> {
    let mut findings = Vec::from_iter(missing_requests(scene));
    findings.extend(scene.window.gaps.iter().filter_map(dropped_by_host));
    findings.extend(scene.window.gaps.iter().filter_map(dropped_by_socket));
    findings.extend(scene.window.gaps.iter().filter_map(unfollowed_pauses));
    findings.extend(scene.window.gaps.iter().filter_map(|gap| dropped_by_sniffer(gap, scene)));
    let sflow = &scene.window.totals.sflow;
    for (sender, delivery) in &sflow.deliveries {
        findings.extend(lost_on_the_way(sender, delivery));
        findings.extend(never_sent(sender, delivery));
    }
    if sflow.unfollowed > 0 {
        let message = format!(
            "{} came from more agents or ports than are followed, so losses and drops there are \
             unknown",
            count(sflow.unfollowed, "record")
        );
        let finding = Finding::new(KIND, Status::Unknown, "sFlow", message);
        findings.push(finding.fix("spread the agents over several collectors"));
    }
    findings
}

fn dropped_by_host(gap: &Gap) -> Option<Finding> {
    let Gap::CaptureDropped { file, packets } = gap else { return None };
    let message = format!(
        "the file says that {} did not get into it, so what seems absent may not be",
        count(*packets, "packet")
    );
    let finding = Finding::new(KIND, Status::Unknown, printable(file).into_owned(), message)
        .cause("the capturing host did not keep up")
        .fix("capture less of each packet, with a larger buffer: dumpcap -s 128 -B 1024");
    Some(finding)
}

fn dropped_by_sniffer(gap: &Gap, scene: &Scene<'_>) -> Option<Finding> {
    let Gap::Sniffer { name, port, dropped } = gap else { return None };
    let captured = |total: &Total| total.origin.source == SourceKind::Capture;
    let message = match (*dropped, port) {
        (Some(0), _) | (None, None) => return None,
        (Some(dropped), _) => {
            let all = dropped + scene.window.totals.sum(captured).packets();
            format!("the sniffer dropped {}", part_of(dropped, all, "packet"))
        }
        (None, Some(port)) => {
            let is_roce = |total: &Total| matches!(total.class, Class::Roce | Class::Cnp);
            let seen = scene.window.totals.sum(|total| captured(total) && is_roce(total));
            short_of_nic(port, seen.packets(), scene)?
        }
    };
    let message = format!("{message}: rates and counts are too low, and faults can be missed");
    let finding = Finding::new(KIND, Status::Unknown, printable(name).into_owned(), message)
        .cause("every packet is copied to one process, which cannot keep up with a busy link")
        .fix(fix![
            "take totals from ",
            Rocemark::Nic,
            ", and counts per flow from ",
            Rocemark::Qps.with("--qp-counters")
        ]);
    Some(finding)
}

/// An RDMA sniffer does not count what it drops, but its NIC counts what there was.
fn short_of_nic(port: &str, seen: u64, scene: &Scene<'_>) -> Option<String> {
    let mut meters = scene.window.ports.iter().map(|port| port.meter);
    let meter = meters.find(|meter| meter.source == SourceKind::Nic && meter.port.name() == port);
    let moved = meter.and_then(|meter| meter.growth.sum(&[Metric::RxPackets, Metric::TxPackets]));
    let Some(moved) = moved else {
        return Some("the sniffer does not count what it drops, which may be most".into());
    };
    let missed = moved.saturating_sub(seen);
    if missed < scene.thresholds.min_marks || (missed as f64) < MISSING_SHARE * moved as f64 {
        return None;
    }
    Some(format!("the sniffer dropped about {}", part_of(missed, moved, "RDMA packet")))
}

fn part_of(part: u64, whole: u64, noun: &str) -> String {
    format!("{part} of {} ({:.1}%)", count(whole, noun), 100.0 * part as f64 / whole as f64)
}

fn dropped_by_socket(gap: &Gap) -> Option<Finding> {
    let Gap::MirrorDropped { frames } = gap else { return None };
    let message = format!(
        "{} of pause or LLDP could not be read, so pauses may be longer than shown",
        count(*frames, "frame")
    );
    let finding = Finding::new(KIND, Status::Unknown, "mirror", message)
        .cause("they came faster than rocemark read them")
        .fix("give rocemark more of a core, or mirror fewer ports to this one");
    Some(finding)
}

fn unfollowed_pauses(gap: &Gap) -> Option<Finding> {
    let Gap::TooManyPausers { frames } = gap else { return None };
    let message = format!(
        "{} came from more senders than are followed, so a storm can be missed",
        count(*frames, "pause frame")
    );
    let finding = Finding::new(KIND, Status::Unknown, "pause frames", message);
    Some(finding.fix("capture fewer links at once, or filter by the sender's address"))
}

fn missing_requests(scene: &Scene<'_>) -> Option<Finding> {
    let is_thin = |flow: &Flow| {
        let missing = flow.disorder().missing;
        missing >= scene.thresholds.min_marks
            && missing as f64 >= MISSING_SHARE * flow.packets() as f64
    };
    let mut thin = Vec::new();
    for path in &scene.paths {
        // What the receiver missed too was lost on the way.
        thin.extend(those(path.flows, |flow| is_thin(flow) && !path.got_nak(flow)));
    }
    if thin.is_empty() {
        return None;
    }
    let missing = sum(&thin, |flow| flow.disorder().missing);
    let share = missing as f64 / (missing + sum(&thin, Flow::packets)) as f64;
    let message = format!(
        "{} ({:.0}%) never appear, in {}: rates and counts are too low",
        count(missing, "request"),
        100.0 * share,
        names(&thin)
    );
    let finding = Finding::new(KIND, Status::Unknown, "capture", message)
        .in_flows(&thin)
        .cause("the capturing host or the mirror dropped them, or they took another path");
    Some(
        finding.fix("capture less of each packet, with a larger buffer: tcpdump -s 128 -B 1048576"),
    )
}

fn incomplete(sender: &SubAgent, message: String) -> Finding {
    let subject = match sender.id {
        0 => format!("sFlow from {}", sender.agent),
        id => format!("sFlow from {}, sub-agent {id}", sender.agent),
    };
    Finding::new(KIND, Status::Unknown, subject, message)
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
