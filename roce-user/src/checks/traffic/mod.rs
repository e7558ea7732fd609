//! Findings from traffic, whether live, captured or sampled.

mod congestion;
mod incast;
mod link;
mod marking;
mod paths;
mod pauses;
mod points;
mod sequence;
mod sightings;

use std::collections::BTreeMap;

use roce_model::flows::{Dcbx, Flow, Pause, Totals, Traffic};
use roce_model::policy::Policy;
use roce_model::text::count;
use roce_model::{Finding, Status, worst_first};

pub use link::dcbx_faults;

const SNAP_LENGTH_FIX: &str = "keep 128 bytes of each packet (tcpdump -s 128), or 256 with tunnels";

pub fn check_capture(traffic: &Traffic, policy: &Policy) -> Vec<Finding> {
    check(&traffic.flows, &traffic.totals, &traffic.pauses, &traffic.dcbx, policy)
}

pub fn check<'a>(
    flows: impl IntoIterator<Item = &'a Flow>,
    totals: &Totals,
    pauses: &[Pause],
    dcbx: &[Dcbx],
    policy: &Policy,
) -> Vec<Finding> {
    let everywhere: Vec<&Flow> = flows.into_iter().collect();
    let points = points::compare(&everywhere, policy);
    let sightings = sightings::distinct(everywhere.iter().copied());
    let flows: Vec<&Flow> = sightings.iter().map(|flow| &**flow).collect();
    let paths = paths::between_hosts(&flows);
    let mut findings = points.changes();
    let (altered, as_sent): (Vec<&Flow>, Vec<&Flow>) =
        everywhere.iter().partition(|flow| points.is_altered(flow));
    if altered.is_empty() {
        findings.extend(of_senders(&flows, totals, 0, policy));
    } else {
        let remarked = sum(&altered, |flow| flow.reading.counts.mismarked());
        let sightings = sightings::distinct(as_sent);
        let as_sent: Vec<&Flow> = sightings.iter().map(|flow| &**flow).collect();
        findings.extend(of_senders(&as_sent, totals, remarked, policy));
    }
    findings.extend(marking::tcp_in_lossless_class(&flows, policy));
    findings.extend(marking::tcp_ecn_off(&flows, policy));
    findings.extend(congestion::at_receivers(&flows, &paths, &policy.thresholds));
    findings.extend(congestion::slow_cnp(&flows, &policy.thresholds));
    for (&(src, dst), path) in &paths {
        let subject = format!("{src} > {dst}");
        findings.extend(congestion::feedback_loop(&subject, path, &policy.thresholds));
        findings.extend(sequence::reordering(&subject, path));
        let loss = paths::loss(&subject, path, policy);
        findings.extend(points.losses.locate((src, dst), loss, policy));
        findings.extend(paths::receiver_not_ready(&subject, path, &policy.thresholds));
        findings.extend(paths::port_entropy(&subject, path, &policy.thresholds));
    }
    findings.extend(pauses::storms(pauses, totals, &policy.thresholds));
    findings.extend(dcbx.iter().filter_map(|dcbx| link::dcbx_mismatch(dcbx, policy)));
    findings.extend(link::roce_v1(totals));
    findings.extend(flows.iter().filter_map(|flow| sequence::qp_failed(flow)));
    findings.extend(sequence::capture_incomplete(&paths, &policy.thresholds));
    findings.extend(paths::hidden_naks(&flows));
    findings.extend(gaps(totals));
    worst_first(findings)
}

/// What senders get wrong in marking their packets.
fn of_senders(flows: &[&Flow], totals: &Totals, remarked: u64, policy: &Policy) -> Vec<Finding> {
    let mut findings = marking::mismarked(flows, totals, remarked, policy);
    findings.extend(marking::one_way(flows, policy));
    findings.extend(marking::not_ect(flows, policy));
    findings.extend(marking::cnp_class(flows, policy));
    findings
}

/// The flows for which `key` has an answer, grouped by it. The most troubled group comes first.
fn grouped<'a, K: Ord>(
    flows: &[&'a Flow],
    key: impl Fn(&Flow) -> Option<K>,
) -> Vec<(K, Vec<&'a Flow>)> {
    let mut groups: BTreeMap<K, Vec<&Flow>> = BTreeMap::new();
    for &flow in flows {
        if let Some(key) = key(flow) {
            groups.entry(key).or_default().push(flow);
        }
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_key(|(_, flows)| std::cmp::Reverse(flows[0].trouble()));
    groups
}

fn sum(flows: &[&Flow], each: impl Fn(&Flow) -> u64) -> u64 {
    flows.iter().fold(0, |sum, flow| sum.saturating_add(each(flow)))
}

fn names(flows: &[&Flow]) -> String {
    match flows {
        [] => String::new(),
        [only] => only.name(),
        [first, rest @ ..] => format!("{} and {}", first.name(), count(rest.len(), "other flow")),
    }
}

/// What was not looked at is never taken to be fine.
pub fn gaps(totals: &Totals) -> Vec<Finding> {
    let summary = totals.summary();
    let mut findings = super::sflow::check(&totals.sflow);
    if summary.untracked_packets > 0 {
        let message = format!(
            "{} found no room in the flow table; they are in the totals, but in no flow",
            count(summary.untracked_packets, "packet")
        );
        findings.push(Finding::new("table-full", Status::Warn, "flow table", message).fix(
            "raise --max-flows. With no daemon, `rocemark flows --format csv` prints the idle \
                 flows and frees their slots",
        ));
    }
    if summary.cut_packets > 0 {
        let message = format!(
            "{} ended before their headers did, and could not be classified",
            count(summary.cut_packets, "packet")
        );
        findings.push(
            Finding::new("unparsed", Status::Unknown, "snap length", message).fix(SNAP_LENGTH_FIX),
        );
    }
    if summary.malformed > 0 && summary.malformed >= summary.packets / 100 {
        let message = format!(
            "{} contradict their own lengths, and are in no flow",
            count(summary.malformed, "packet")
        );
        let finding = Finding::new("unparsed", Status::Unknown, "malformed", message);
        findings.push(finding.fix("if a switch cuts its copies short, give --mirror"));
    }
    if totals.bad_datagrams > 0 {
        let message =
            format!("{} could not be read whole", count(totals.bad_datagrams, "datagram"));
        let finding = Finding::new("unparsed", Status::Unknown, "sFlow", message);
        findings.push(finding.fix("export sFlow version 5, and capture it with no snap length"));
    }
    if summary.too_deep_packets > 0 {
        let message = format!(
            "{} had more than 2 VLAN tags, 2 tunnels or {} IPv6 extension headers",
            count(summary.too_deep_packets, "packet"),
            roce_common::parse::MAX_EXTENSION_HEADERS
        );
        findings.push(
            Finding::new("unparsed", Status::Unknown, "nesting", message)
                .fix("observe where the outer layers have been taken off"),
        );
    }
    findings
}
