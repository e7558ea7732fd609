//! Which flows are being slowed, and whether the loop from CE mark to CNP works.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use super::paths::{Path, Paths};
use super::sum;
use crate::checks::{Finding, Status};
use crate::flows::Flow;
use crate::policy::Thresholds;
use crate::text::{count, some_of};

/// So many times `min_marks` are a bout of congestion, however long the calm around it.
const BOUT: u64 = 20;
/// Senders that are slowed further apart than this do not compete.
const TOGETHER_NS: u64 = 60_000_000_000;

struct Slowed {
    sender: IpAddr,
    evidence: String,
    /// From the first mark to the last, where that is known.
    span: Option<(u64, u64)>,
}

impl Slowed {
    fn in_flow(flow: &Flow, thresholds: &Thresholds) -> Option<Self> {
        let (ce, cnps) = (flow.reading.counts.ce(), flow.received.map(|received| received.cnp));
        let marks = flow.timing.as_ref().and_then(|timing| timing.marks);
        let is_bout = marks.is_some_and(|(first, last)| {
            ce / BOUT >= thresholds.min_marks
                && is_much(ce, last.packets - first.packets, thresholds)
        });
        (is_bout || is_much(ce.max(cnps.unwrap_or(0)), flow.packets(), thresholds)).then(|| {
            let cnps = cnps.map_or(String::new(), |cnps| format!(", {}", count(cnps, "CNP")));
            Self {
                sender: flow.hosts().0,
                evidence: format!("{} ({:.1}% CE{cnps})", flow.name(), percent(ce, flow.packets())),
                span: marks.map(|(first, last)| {
                    (first.time_ns.min(last.time_ns), last.time_ns.max(first.time_ns))
                }),
            }
        })
    }

    /// Marks can be spread too thinly over queue pairs for any one to show, and CNPs go untraced.
    fn on_path(
        (src, dst): (IpAddr, IpAddr),
        path: &Path<'_>,
        thresholds: &Thresholds,
    ) -> Option<Self> {
        let packets = sum(&path.flows, Flow::packets);
        let ce = sum(&path.flows, |flow| flow.reading.counts.ce());
        let cnps = sum(&path.flows, |flow| flow.received.map_or(0, |received| received.cnp));
        let is_named = path.flows.iter().any(|flow| Self::in_flow(flow, thresholds).is_some());
        let evidence = if is_much(path.stray_cnps, packets, thresholds) {
            format!("{} for queue pairs not seen or not paired", count(path.stray_cnps, "CNP"))
        } else if !is_named && is_much(ce.max(cnps), packets, thresholds) {
            format!(
                "{:.1}% CE over {}",
                percent(ce, packets),
                count(path.flows.len(), "queue pair")
            )
        } else {
            return None;
        };
        Some(Self { sender: src, evidence: format!("{src} > {dst} ({evidence})"), span: None })
    }
}

fn is_much(marks: u64, packets: u64, thresholds: &Thresholds) -> bool {
    marks >= thresholds.min_marks && marks as f64 >= thresholds.congestion_ratio * packets as f64
}

fn percent(marks: u64, packets: u64) -> f64 {
    100.0 * marks as f64 / packets.max(1) as f64
}

/// The most senders that were slowed in one stretch of time. Those with no times are in every one.
fn together(slowed: &[Slowed]) -> BTreeSet<IpAddr> {
    let mut timed: Vec<_> = slowed.iter().filter_map(|one| Some((one.span?, one.sender))).collect();
    timed.sort_unstable();
    let (mut stretches, mut end) = (Vec::<BTreeSet<IpAddr>>::new(), None);
    for ((first, last), sender) in timed {
        match stretches.last_mut().filter(|_| end >= Some(first.saturating_sub(TOGETHER_NS))) {
            Some(stretch) => drop(stretch.insert(sender)),
            None => stretches.push([sender].into()),
        }
        end = end.max(Some(last));
    }
    let mut most = stretches.into_iter().max_by_key(BTreeSet::len).unwrap_or_default();
    most.extend(slowed.iter().filter(|one| one.span.is_none()).map(|one| one.sender));
    most
}

pub fn at_receivers(flows: &[&Flow], paths: &Paths<'_>, thresholds: &Thresholds) -> Vec<Finding> {
    let in_flows =
        flows.iter().filter_map(|flow| Some((flow.hosts().1, Slowed::in_flow(flow, thresholds)?)));
    let on_paths = paths
        .iter()
        .filter_map(|(&hosts, path)| Some((hosts.1, Slowed::on_path(hosts, path, thresholds)?)));
    let mut receivers: BTreeMap<IpAddr, Vec<Slowed>> = BTreeMap::new();
    for (receiver, slowed) in in_flows.chain(on_paths) {
        receivers.entry(receiver).or_default().push(slowed);
    }
    let mut receivers: Vec<_> = receivers.into_iter().collect();
    receivers.sort_by_key(|(_, slowed)| std::cmp::Reverse(slowed.len()));
    let mut findings = Vec::new();
    for (receiver, slowed) in receivers {
        let message =
            format!("being slowed: {}", some_of(slowed.iter().map(|one| &one.evidence), 3));
        let finding = Finding::new("congestion", Status::Warn, receiver, message)
            .cause(format!("a queue on the way to {receiver} is over its ECN threshold"));
        findings.push(finding.fix(
            "find the switch port that marks; spread the load, or raise its threshold if the \
             link is not full",
        ));
        let senders = together(&slowed);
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
