//! A connection that has died: by its NAK, by a port's counters, or by its state.

use std::collections::BTreeMap;

use roce_model::flows::{FatalNak, Flow};
use roce_model::host::{QpState, QueuePair};
use roce_model::text::{count, some_of};
use roce_model::{Course, Entity, Finding, Kind, Metric, Observation, Rocemark, Status, fix};

use crate::lists::counted;
use crate::place::PortOrPair;
use crate::scene::Scene;

pub const KIND: &Kind = &Kind {
    id: "qp-failed",
    course: Course::Events,
    statuses: "fail; warn for a state of ERR or completion errors alone",
    raised: "A responder sent a NAK for an invalid request, or an access or operational \
             error; a port counted such an error, or a request that ran out of retries; or a \
             connected queue pair is in ERR.",
};

pub(super) fn detect(scene: &Scene<'_>) -> Vec<Finding> {
    let mut findings: Vec<Finding> = scene.flows.iter().filter_map(|flow| refused(flow)).collect();
    let mut in_error = scene.window.queue_pairs.clone();
    in_error.retain(|qp| qp.state == QpState::Err && qp.peer_qp.is_some());
    let ports = &scene.window.ports;
    findings.extend(ports.iter().filter_map(|port| in_counters(port, &in_error)));
    // A clean disconnect passes through ERR too, so counters decide wherever they are in view.
    if ports.is_empty() {
        findings.extend(by_state(&in_error));
    }
    findings
}

fn in_counters(port: &Observation<'_>, in_error: &[&QueuePair]) -> Option<Finding> {
    let place = PortOrPair::Port(port);
    let mut signs =
        place.values(&[Metric::RetriesExceeded, Metric::RnrRetriesExceeded, Metric::AccessErrors]);
    // Closing a queue pair flushes its work, which is no failure.
    let errors = place.get(Metric::CompletionErrors).zip(place.get(Metric::FlushErrors));
    signs.set(Metric::CompletionErrors, errors.map(|(all, flushed)| all.saturating_sub(flushed)));
    let has = |metric| signs.get(metric).is_some_and(|count| count > 0);
    let (status, cause, fix) = if has(Metric::RetriesExceeded) {
        (
            Status::Fail,
            "a peer stopped answering, which NCCL reports as status 12: its process or link is \
             gone, or large packets do not pass",
            "look for the first error in the peer's log, and at its link; then at the path's MTU",
        )
    } else if has(Metric::RnrRetriesExceeded) {
        (
            Status::Fail,
            "a peer posted no receive buffer in time; the network is not at fault",
            "look for a stalled process on the peer",
        )
    } else if has(Metric::AccessErrors) {
        let (cause, fix) = advice(FatalNak::RemoteAccess);
        (Status::Fail, cause, fix)
    } else if has(Metric::CompletionErrors) {
        (Status::Warn, "work ended with an error", "see the job's log for its status")
    } else {
        return None;
    };
    let own = &port.meter.port;
    let mut here = in_error.to_vec();
    here.retain(|qp| *qp.device == *own.device && qp.port.is_none_or(|port| port == own.port));
    let mut finding =
        place.finding(KIND, status, &format!("queue pairs died: {}", counted(&signs)));
    if !here.is_empty() {
        let with_job = |qp: &&QueuePair| format!("{} of {}", name(qp), Entity::job(&qp.owner));
        finding.message += &format!("; in ERR: {}", some_of(here.iter().map(with_job), 3));
    }
    let finding = finding
        .involving(here.iter().map(|qp| Entity::queue_pair(qp)))
        .strength(signs.iter().map(|(_, count)| count).max().unwrap_or(0));
    Some(finding.evidence(signs).cause(cause).fix(fix))
}

fn by_state(in_error: &[&QueuePair]) -> Vec<Finding> {
    let mut jobs: BTreeMap<Entity, Vec<&QueuePair>> = BTreeMap::new();
    for &qp in in_error {
        jobs.entry(Entity::job(&qp.owner)).or_default().push(qp);
    }
    let finding = |(job, queue_pairs): (Entity, Vec<&QueuePair>)| {
        let names = some_of(queue_pairs.iter().map(|qp| name(qp)), 3);
        let message = format!("{} in ERR: {names}", count(queue_pairs.len(), "QP"));
        Finding::about(KIND, Status::Warn, job, message)
            .involving(queue_pairs.iter().map(|qp| Entity::queue_pair(qp)))
            .cause("the connection failed, or is being closed")
            .fix(fix![Rocemark::Nic.with("--once"), " shows whether retries ran out"])
    };
    jobs.into_iter().map(finding).collect()
}

pub(super) fn name(qp: &QueuePair) -> String {
    let peer = qp.peer.map(|peer| format!(" to {peer}")).unwrap_or_default();
    format!("{} QP {:#x}{peer}", qp.device, qp.qp)
}

/// `flow` runs from the responder back to the requester.
fn refused(flow: &Flow) -> Option<Finding> {
    let nak = flow.reading().fatal_nak?;
    let (responder, requester) = flow.ends();
    let (cause, fix) = advice(nak);
    let message = format!(
        "{responder} refused a request with the NAK \"{}\", which ends the connection",
        nak.name()
    );
    let (dst, src) = flow.known_hosts();
    let requests = Entity::Flow { src, dst, dest_qp: flow.peer.map(|peer| peer.qp) };
    let finding = Finding::about(KIND, Status::Fail, requests, message)
        .in_flows(&[flow])
        .cause(cause)
        .fix(fix);
    Some(Finding { subject: format!("{requester} > {responder}"), ..finding })
}

/// The cause and the fix.
fn advice(nak: FatalNak) -> (&'static str, &'static str) {
    match nak {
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
    }
}
