//! Which flows are being slowed, and whether the loop from CE mark to CNP works.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use roce_model::flows::{Flow, Signal, Stretch};
use roce_model::policy::Thresholds;
use roce_model::text::{count, some_of};
use roce_model::{Entity, Finding, Status};

use super::incast::incast;
use super::paths::{Path, Paths};
use super::sum;

/// All of the signal in these flows. `None` for CNPs if none of them has its way back in view.
fn whole(flows: &[&Flow], signal: Signal) -> Option<Stretch> {
    let marks = flows.iter().filter_map(|flow| match signal {
        Signal::Ce => Some(flow.reading.counts.ce()),
        Signal::Cnp => flow.received.map(|received| received.cnp),
    });
    Some(Stretch { marks: marks.reduce(u64::saturating_add)?, packets: sum(flows, Flow::packets) })
}

/// The evidence, if the flows as a whole are being slowed.
fn slowed_throughout(flows: &[&Flow], thresholds: &Thresholds) -> Option<String> {
    let ce = whole(flows, Signal::Ce)?;
    let cnps = whole(flows, Signal::Cnp);
    if ce.is_congested(Signal::Ce, thresholds) {
        let answers = cnps.map(|cnps| format!(", {}", count(cnps.marks, "CNP")));
        return Some(format!("{:.1}% CE{}", ce.percent(), answers.unwrap_or_default()));
    }
    let cnps = cnps.filter(|cnps| cnps.is_congested(Signal::Cnp, thresholds))?;
    Some(format!("{} for {}", count(cnps.marks, "CNP"), count(cnps.packets, "packet")))
}

/// The evidence, if the flow was slowed for a part of its life.
fn slowed_for_a_while(flow: &Flow, thresholds: &Thresholds) -> Option<String> {
    [(Signal::Ce, "CE mark"), (Signal::Cnp, "CNP")].into_iter().find_map(|(signal, noun)| {
        let stretch = flow.marks(signal)?.densest();
        if !stretch.is_lasting(signal, thresholds) {
            return None;
        }
        // The stretch begins with its first mark, so that packet is one more.
        let packets = count(stretch.packets + 1, "packet");
        Some(format!("{} within {packets}", count(stretch.marks, noun)))
    })
}

fn slowed_flow(flow: &Flow, thresholds: &Thresholds) -> Option<String> {
    let evidence = slowed_throughout(&[flow], thresholds);
    let evidence = evidence.or_else(|| slowed_for_a_while(flow, thresholds))?;
    Some(format!("{} ({evidence})", flow.name()))
}

/// Marks can be spread too thinly over queue pairs for any one to show, and CNPs go untraced.
fn slowed_path(path: &Path<'_>, thresholds: &Thresholds) -> Option<String> {
    let stray = Stretch { marks: path.stray_cnps, packets: sum(&path.flows, Flow::packets) };
    if stray.is_congested(Signal::Cnp, thresholds) {
        let cnps = count(stray.marks, "CNP");
        return Some(format!("{cnps} for queue pairs not seen or not paired"));
    }
    let flows = with_data(&path.flows);
    if flows.iter().any(|flow| slowed_flow(flow, thresholds).is_some()) {
        return None;
    }
    let evidence = slowed_throughout(&flows, thresholds)?;
    Some(format!("{evidence} over {}", count(flows.len(), "queue pair")))
}

fn with_data<'a>(flows: &[&'a Flow]) -> Vec<&'a Flow> {
    flows.iter().copied().filter(|flow| !flow.is_feedback_only()).collect()
}

/// What is known of the traffic to one host.
#[derive(Default)]
struct Receiver<'a> {
    flows: Vec<&'a Flow>,
    slowed_senders: BTreeSet<IpAddr>,
    slowed: Vec<Entity>,
    evidence: Vec<String>,
}

pub fn at_receivers(flows: &[&Flow], paths: &Paths<'_>, thresholds: &Thresholds) -> Vec<Finding> {
    let flows = with_data(flows);
    let in_flows = flows.iter().filter_map(|flow| {
        Some((flow.hosts(), Entity::flow(flow), slowed_flow(flow, thresholds)?))
    });
    let on_paths = paths.iter().filter_map(|(&(src, dst), path)| {
        let evidence = format!("{src} > {dst} ({})", slowed_path(path, thresholds)?);
        Some(((src, dst), Entity::path(src, dst), evidence))
    });
    let mut receivers: BTreeMap<IpAddr, Receiver<'_>> = BTreeMap::new();
    for ((src, dst), slowed, evidence) in in_flows.chain(on_paths) {
        let receiver = receivers.entry(dst).or_default();
        receiver.slowed_senders.insert(src);
        receiver.slowed.push(slowed);
        receiver.evidence.push(evidence);
    }
    for &flow in &flows {
        if let Some(receiver) = receivers.get_mut(&flow.hosts().1) {
            receiver.flows.push(flow);
        }
    }
    let mut receivers: Vec<_> = receivers.into_iter().collect();
    receivers.sort_by_key(|(_, receiver)| std::cmp::Reverse(receiver.evidence.len()));
    let mut findings = Vec::new();
    for (address, receiver) in receivers {
        let message = format!("being slowed: {}", some_of(&receiver.evidence, 3));
        let signals = [Signal::Ce, Signal::Cnp].map(|signal| whole(&receiver.flows, signal));
        let marks = signals.into_iter().flatten().map(|stretch| stretch.marks).max();
        let finding = Finding::new("congestion", Status::Warn, address, message)
            .flows(receiver.slowed)
            .strength(marks.unwrap_or(0))
            .cause(format!("a queue on the way to {address} is over its ECN threshold"));
        findings.push(finding.fix(
            "find the switch port that marks; spread the load, or raise its threshold if the \
             link is not full",
        ));
        findings.extend(incast(address, &receiver.flows, &receiver.slowed_senders, thresholds));
    }
    findings
}

pub fn feedback_loop(subject: &str, path: &Path<'_>, thresholds: &Thresholds) -> Option<Finding> {
    // Samples miss most packets, so they cannot show that something is absent.
    if path.is_sampled || path.flows.iter().any(|flow| flow.sampling.is_some()) {
        return None;
    }
    let ce = sum(&with_data(&path.flows), |flow| flow.reading.counts.ce());
    let has_any_mark = path.flows.iter().any(|flow| flow.reading.counts.ce() > 0);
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
        Some(cnps) if !has_any_mark && cnps >= thresholds.min_marks => Finding::new(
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
