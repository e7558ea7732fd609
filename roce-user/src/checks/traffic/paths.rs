//! What happens to RoCE between one host and another.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use roce_model::flows::{Feedback, Flow, Transport};
use roce_model::policy::{Policy, Thresholds};
use roce_model::text::count;
use roce_model::{Entity, Finding, Status};

use super::sequence::reordered;
use super::{names, sum};

#[derive(Default)]
pub struct Path<'a> {
    pub flows: Vec<&'a Flow>,
    /// All that came back; `None` if the way back was not seen.
    pub feedback: Option<Feedback>,
    /// The CNPs in it that could not be traced to a flow that was seen.
    pub stray_cnps: u64,
    pub is_sampled: bool,
}

pub type Paths<'a> = BTreeMap<(IpAddr, IpAddr), Path<'a>>;

pub fn between_hosts<'a>(flows: &[&'a Flow]) -> Paths<'a> {
    let mut paths = Paths::new();
    for &flow in flows {
        let Some(carried) = flow.carried() else { continue };
        let (src, dst) = flow.hosts();
        paths.entry((src, dst)).or_default().flows.push(flow);
        let back = paths.entry((dst, src)).or_default();
        back.feedback =
            Some(back.feedback.unwrap_or_default().combine(carried, u64::saturating_add));
        back.stray_cnps += if flow.received.is_none() { carried.cnp } else { 0 };
        back.is_sampled |= flow.sampling.is_some();
    }
    paths
}

/// Names the flows that `has` picks, if pairing could tell.
fn in_flows(path: &Path<'_>, has: impl Fn(&Flow) -> bool) -> String {
    let flows: Vec<&Flow> = path.flows.iter().copied().filter(|flow| has(flow)).collect();
    if flows.is_empty() { String::new() } else { format!(", in {}", names(&flows)) }
}

pub fn loss(subject: &str, path: &Path<'_>, policy: &Policy) -> Option<Finding> {
    let feedback = path.feedback.unwrap_or_default();
    // A sender also resends after an RNR NAK, and nothing was lost then.
    let is_excused = |flow: &Flow| {
        flow.received
            .map_or(feedback.rnr_nak > 0, |received| received.rnr_nak > 0 && received.nak == 0)
    };
    let resent = |flow: &Flow| {
        if is_excused(flow) { 0 } else { flow.retransmits().unwrap_or(0) - reordered(flow, path) }
    };
    let retransmits = sum(&path.flows, resent);
    if feedback.nak + retransmits < policy.thresholds.loss_events {
        return None;
    }
    let has_lost =
        |flow: &Flow| resent(flow) > 0 || flow.received.is_some_and(|received| received.nak > 0);
    let flows = in_flows(path, has_lost);
    let evidence = format!("{}{flows}", count(retransmits, "retransmitted packet"));
    let naks = path.feedback.and_then(Feedback::naks).map(|(naks, _)| naks);
    let message = match naks {
        Some(naks) if path.is_sampled => {
            format!("{} among the samples{flows}", count(naks, "sequence NAK"))
        }
        Some(naks) => format!("{} and {evidence}", count(naks, "sequence NAK")),
        None => format!("{evidence}; NAKs are not in view"),
    };
    let cause = match naks {
        Some(1..) => {
            "lossless is not end to end: some hop drops this class, or a link corrupts frames"
        }
        _ if 5 * retransmits >= 2 * sum(&path.flows, Flow::packets) => {
            "if the mirror or capture shows each packet twice, nothing was lost; otherwise a \
             link is down"
        }
        Some(0) if path.flows.iter().all(|flow| flow.timing.is_none()) => {
            "the sender timed out, as when a link fails; or packets only came late, which a \
             capture would tell"
        }
        Some(0) => {
            "the sender timed out: a link failed or flapped, or ACKs are lost on the way back"
        }
        None => "a hop drops this class, a link failed, or the receiver was not ready",
    };
    let fix = format!(
        "look at link errors on the path, and check PFC on priority {} with `rocemark check \
         host` and `rocemark check switch`",
        policy.roce.priority
    );
    let finding = Finding::new("loss", Status::Fail, subject, message)
        .flows(path.flows.iter().filter(|flow| has_lost(flow)).map(|flow| Entity::flow(flow)));
    Some(finding.strength(feedback.nak + retransmits).cause(cause).fix(fix))
}

pub fn hidden_naks(flows: &[&Flow]) -> Option<Finding> {
    let cut: Vec<&Flow> = flows.iter().copied().filter(|flow| flow.reading.hides_naks).collect();
    let message = format!("ACKs are cut too short to tell them from NAKs, in {}", names(&cut));
    let finding = Finding::new("unparsed", Status::Unknown, "snap length", message);
    (!cut.is_empty()).then(|| finding.fix(super::SNAP_LENGTH_FIX))
}

pub fn receiver_not_ready(
    subject: &str,
    path: &Path<'_>,
    thresholds: &Thresholds,
) -> Option<Finding> {
    let naks = path
        .feedback
        .map(|feedback| feedback.rnr_nak)
        .filter(|naks| *naks >= thresholds.rnr_naks)?;
    let flows = in_flows(path, |flow| flow.received.is_some_and(|received| received.rnr_nak > 0));
    let finding = Finding::new(
        "receiver-not-ready",
        Status::Warn,
        subject,
        format!("{}{flows}", count(naks, "RNR NAK")),
    );
    Some(
        finding
            .strength(naks)
            .cause("the receiving application has no buffer posted; the network is not at fault")
            .fix(
                "look for a stalled or overloaded process on the receiver, or post more receive \
                 buffers",
            ),
    )
}

pub fn port_entropy(subject: &str, path: &Path<'_>, thresholds: &Thresholds) -> Option<Finding> {
    let sends_data =
        |flow: &&&Flow| flow.reading.requests.is_some() || flow.transport() == Some(Transport::Uc);
    let senders = path.flows.iter().filter(sends_data);
    let ports: Vec<u16> = senders.filter_map(|flow| flow.src_port()).collect();
    let distinct = ports.iter().collect::<BTreeSet<_>>().len();
    (ports.len() as u64 >= thresholds.entropy_qps
        && (distinct as f64) < thresholds.entropy_ratio * ports.len() as f64)
        .then(|| {
            let message = format!(
                "{} queue pairs share {}, so ECMP and bonds put them on as few paths",
                ports.len(),
                count(distinct, "UDP source port")
            );
            Finding::new("low-port-entropy", Status::Warn, subject, message)
                .cause("the library gives its queue pairs one source port or flow label")
                .fix(
                    "let it vary them (UCX_IB_NUM_PATHS), or have the switches hash on the \
                     destination QP too",
                )
        })
}
