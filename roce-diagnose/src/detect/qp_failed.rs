//! A connection that a NAK has ended.

use roce_model::flows::{FatalNak, Flow};
use roce_model::{Course, Entity, Finding, Kind, Status};

use crate::scene::Scene;

pub const KIND: &Kind = &Kind {
    id: "qp-failed",
    course: Course::Events,
    statuses: "fail",
    raised: "A responder sent a NAK for an invalid request, or an access or operational \
             error.",
};

pub(super) fn detect(scene: &Scene<'_>) -> Vec<Finding> {
    scene.flows.iter().filter_map(|flow| refused(flow)).collect()
}

/// `flow` runs from the responder back to the requester.
fn refused(flow: &Flow) -> Option<Finding> {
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
    let (dst, src) = flow.known_hosts();
    let requests = Entity::Flow { src, dst, dest_qp: flow.peer.map(|peer| peer.qp) };
    let finding = Finding::about(KIND, Status::Fail, requests, message)
        .in_flows(&[flow])
        .cause(cause)
        .fix(fix);
    Some(Finding { subject: format!("{requester} > {responder}"), ..finding })
}
