//! Which flows are being slowed, and whether the loop from CE mark to CNP works.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use super::paths::{Path, Paths};
use super::sum;
use crate::checks::{Finding, Status};
use crate::flows::Flow;
use crate::policy::Thresholds;
use crate::text::{count, some_of};

pub fn at_receivers(flows: &[&Flow], paths: &Paths<'_>, thresholds: &Thresholds) -> Vec<Finding> {
    let is_much = |marks: u64, packets: u64| {
        marks >= thresholds.min_marks
            && marks as f64 >= thresholds.congestion_ratio * packets as f64
    };
    let mut receivers: BTreeMap<IpAddr, Vec<(IpAddr, String)>> = BTreeMap::new();
    for flow in flows {
        let (ce, cnps) = (flow.reading.counts.ce(), flow.received.map(|received| received.cnp));
        if is_much(ce.max(cnps.unwrap_or(0)), flow.packets()) {
            let (src, dst) = flow.hosts();
            let share = 100.0 * ce as f64 / flow.packets().max(1) as f64;
            let cnps = cnps.map_or(String::new(), |cnps| format!(", {}", count(cnps, "CNP")));
            receivers
                .entry(dst)
                .or_default()
                .push((src, format!("{} ({share:.1}% CE{cnps})", flow.name())));
        }
    }
    for (&(src, dst), path) in
        paths.iter().filter(|(_, path)| is_much(path.stray_cnps, sum(&path.flows, Flow::packets)))
    {
        receivers.entry(dst).or_default().push((
            src,
            format!(
                "{src} > {dst} ({} for queue pairs not seen or not paired)",
                count(path.stray_cnps, "CNP")
            ),
        ));
    }
    let mut receivers: Vec<_> = receivers.into_iter().collect();
    receivers.sort_by_key(|(_, slowed)| std::cmp::Reverse(slowed.len()));
    let mut findings = Vec::new();
    for (receiver, slowed) in receivers {
        let message =
            format!("being slowed: {}", some_of(slowed.iter().map(|(_, evidence)| evidence), 3));
        let finding = Finding::new("congestion", Status::Warn, receiver, message)
            .cause(format!("a queue on the way to {receiver} is over its ECN threshold"));
        findings.push(finding.fix(
            "find the switch port that marks; spread the load, or raise its threshold if the \
             link is not full",
        ));
        let senders: BTreeSet<IpAddr> = slowed.iter().map(|(sender, _)| *sender).collect();
        if senders.len() as u64 >= thresholds.incast_senders {
            let message = format!(
                "{} senders are slowed on their way to this one receiver: {}",
                senders.len(),
                some_of(senders, 4)
            );
            let finding = Finding::new("incast", Status::Warn, receiver, message)
                .cause("together they send more than the receiver's link carries");
            findings.push(finding.fix(
                "stagger the senders or use a ring or tree collective; check the receiver's \
                 link speed",
            ));
        }
    }
    findings
}

pub fn feedback_loop(subject: &str, path: &Path<'_>, thresholds: &Thresholds) -> Option<Finding> {
    // Samples miss most packets, so they cannot show that something is absent.
    if path.is_sampled || path.flows.iter().any(|flow| flow.sampling.is_some()) {
        return None;
    }
    let ce = sum(&path.flows, |flow| flow.reading.counts.ce());
    let finding = match path.feedback.map(|feedback| feedback.cnp) {
        None if ce >= thresholds.min_marks => Finding::new(
            "ce-without-cnp",
            Status::Unknown,
            subject,
            format!("{}, and the way back is not in view", count(ce, "CE mark")),
        )
        .cause("only one direction passes this point")
        .fix("mirror or capture both directions"),
        Some(0) if ce >= thresholds.min_marks => Finding::new(
            "ce-without-cnp",
            Status::Warn,
            subject,
            format!("{} and no CNP back, so the sender never slows down", count(ce, "CE mark")),
        )
        .cause("DCQCN is off on the receiver, or its CNPs are dropped; Soft-RoCE never sends any")
        .fix("run `rocemark check host` on the receiver"),
        Some(cnps) if ce == 0 && cnps >= thresholds.min_marks => Finding::new(
            "cnp-without-ce",
            Status::Unknown,
            subject,
            format!("{} and no CE mark in view; this is not an error", count(cnps, "CNP")),
        )
        .cause("the marks are set after this point, or a switch sends Fast CNPs itself")
        .fix("observe at the receiver to see the marks"),
        _ => return None,
    };
    Some(finding)
}

pub fn slow_cnp(flows: &[&Flow], thresholds: &Thresholds) -> Vec<Finding> {
    let finding = |flow: &&Flow| {
        let delays = flow.timing.as_ref()?.ce_to_cnp.percentiles()?;
        (delays.samples >= thresholds.min_marks && delays.p50 > thresholds.slow_cnp).then(|| {
            let message = format!(
                "CNPs follow their CE marks after {:.0?} (median of {}; the longest {:.0?})",
                delays.p50, delays.samples, delays.max
            );
            Finding::new("slow-cnp", Status::Warn, flow.name(), message)
                .cause("CNPs wait in a busy queue, or the receiver holds them back")
                .fix(
                    "give the CNP class a strict-priority queue, and look at \
                     min_time_between_cnps on the receiver",
                )
        })
    };
    flows.iter().filter_map(finding).collect()
}
