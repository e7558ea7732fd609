//! What PSNs and NAK codes tell apart from loss: late packets, missed ones, and dead queue pairs.

use roce_model::flows::{FatalNak, Flow};
use roce_model::policy::Thresholds;
use roce_model::text::count;
use roce_model::{Finding, Status};

use super::paths::{Path, Paths};
use super::{names, sum};

/// A few PSNs can be missing because they were about to be resent when the capture ended.
const MISSING_SHARE: f64 = 0.01;

fn got_nak(flow: &Flow, path: &Path<'_>) -> bool {
    flow.received.or(path.feedback).is_some_and(|feedback| feedback.nak > 0)
}

/// How many of the flow's packets only came late. A receiver that minds sends a NAK, and a sender
/// that goes back repeats others too; then they were lost.
pub fn reordered(flow: &Flow, path: &Path<'_>) -> u64 {
    let late = flow.disorder().late;
    if !got_nak(flow, path) && flow.retransmits() == Some(late) { late } else { 0 }
}

pub fn reordering(subject: &str, path: &Path<'_>) -> Option<Finding> {
    let flows: Vec<&Flow> =
        path.flows.iter().copied().filter(|flow| reordered(flow, path) > 0).collect();
    if flows.is_empty() {
        return None;
    }
    let late = count(sum(&flows, |flow| reordered(flow, path)), "packet");
    let evidence = format!("{late} came late and none twice, in {}", names(&flows));
    if path.feedback.is_none_or(|feedback| feedback.hides_naks) {
        let message = format!("{evidence}; NAKs are not in view");
        let finding = Finding::new("reordering", Status::Unknown, subject, message)
            .cause("they took another path, or were lost and resent one by one");
        return Some(finding.fix("capture both directions, with 128 bytes of each packet"));
    }
    let message = format!("{evidence}, with no NAK");
    let finding = Finding::new("reordering", Status::Warn, subject, message)
        .cause("adaptive routing or packet spraying; or the capture's queues merged out of order");
    Some(finding.fix("nothing, if that is meant; otherwise hash each queue pair to one path"))
}

pub fn capture_incomplete(paths: &Paths<'_>, thresholds: &Thresholds) -> Option<Finding> {
    let is_thin = |flow: &&Flow| {
        let missing = flow.disorder().missing;
        missing >= thresholds.min_marks && missing as f64 >= MISSING_SHARE * flow.packets() as f64
    };
    let mut thin = Vec::new();
    for path in paths.values() {
        // What the receiver missed too was lost on the way.
        thin.extend(path.flows.iter().copied().filter(is_thin).filter(|flow| !got_nak(flow, path)));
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
    let finding = Finding::new("capture-incomplete", Status::Unknown, "capture", message)
        .cause("the capturing host or the mirror dropped them, or they took another path");
    Some(
        finding.fix("capture less of each packet, with a larger buffer: tcpdump -s 128 -B 1048576"),
    )
}

/// `flow` runs from the responder back to the requester.
pub fn qp_failed(flow: &Flow) -> Option<Finding> {
    let nak = flow.reading.fatal_nak?;
    let (responder, requester) = flow.ends();
    let (cause, fix) = match nak {
        FatalNak::InvalidRequest => (
            "the message is longer than its receive buffer, or the two sides' MTUs or READ limits differ",
            "compare both sides' path MTU, max_rd_atomic and buffer sizes",
        ),
        FatalNak::RemoteAccess => (
            "the key, address range or access rights do not fit the responder's memory",
            "see if the responder freed that memory or ended first; with GPUs, check GPUDirect there",
        ),
        FatalNak::RemoteOperational => (
            "the responder could not complete a valid request",
            "see dmesg and the job's log on the responder",
        ),
    };
    let message = format!(
        "{responder} refused a request with the NAK \"{}\", which ends the connection",
        nak.name()
    );
    let finding =
        Finding::new("qp-failed", Status::Fail, format!("{requester} > {responder}"), message);
    Some(finding.cause(cause).fix(fix))
}
