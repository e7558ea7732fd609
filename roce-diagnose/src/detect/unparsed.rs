//! Packets that could not be read.

use roce_common::parse::MAX_EXTENSION_HEADERS;
use roce_model::text::count;
use roce_model::{Course, Finding, Kind, Status};

use crate::lists::{names, those};
use crate::scene::Scene;
use crate::thresholds::PACKETS_FOR_ONE_MALFORMED;

pub const KIND: &Kind = &Kind {
    id: "unparsed",
    course: Course::Persistent,
    statuses: "unknown",
    raised: "Packets or sFlow datagrams were cut short, packets were [nested too \
             deep](limits.md) or in a tunnel that is not unwrapped, or 1% were malformed.",
};

const SNAP_LENGTH_FIX: &str = "keep 128 bytes of each packet (tcpdump -s 128), or 256 with tunnels";

fn unparsed(subject: &str, message: String) -> Finding {
    Finding::new(KIND, Status::Unknown, subject, message)
}

pub(super) fn detect(scene: &Scene<'_>) -> Vec<Finding> {
    let summary = &scene.summary;
    let mut findings = Vec::new();
    let cut = those(scene.flows, |flow| flow.reading().hides_naks);
    if !cut.is_empty() {
        let message = format!("ACKs are cut too short to tell them from NAKs, in {}", names(&cut));
        findings.push(unparsed("snap length", message).in_flows(&cut).fix(SNAP_LENGTH_FIX));
    }
    if summary.cut_packets > 0 {
        let message = format!(
            "{} ended before their headers did, and could not be classified",
            count(summary.cut_packets, "packet")
        );
        findings.push(unparsed("snap length", message).fix(SNAP_LENGTH_FIX));
    }
    if summary.malformed > 0 && summary.malformed >= summary.packets / PACKETS_FOR_ONE_MALFORMED {
        let message = format!(
            "{} contradict their own lengths, and are in no flow",
            count(summary.malformed, "packet")
        );
        let mut finding = unparsed("malformed", message);
        let trimmed = scene.window.totals.trimmed.other;
        if trimmed > 0 {
            finding = finding.cause(format!(
                "a switch seems to have trimmed {trimmed} of them, which only MRC can use: other \
                 RoCE receivers discard them"
            ));
        }
        findings.push(finding.fix("if a switch cuts its copies short, give --mirror"));
    }
    if scene.window.totals.bad_datagrams > 0 {
        let message = format!(
            "{} could not be read whole",
            count(scene.window.totals.bad_datagrams, "datagram")
        );
        let finding = unparsed("sFlow", message);
        findings.push(finding.fix("export sFlow version 5, and capture it with no snap length"));
    }
    if summary.too_deep_packets > 0 {
        let message = format!(
            "{} had more than 2 VLAN tags, 2 tunnels or {MAX_EXTENSION_HEADERS} IPv6 extension headers",
            count(summary.too_deep_packets, "packet")
        );
        findings.push(
            unparsed("nesting", message).fix("observe where the outer layers have been taken off"),
        );
    }
    if scene.window.totals.unread_tunnels > 0 {
        let message = format!(
            "{} of tunnels that are not unwrapped, so any RoCE inside is in no flow",
            count(scene.window.totals.unread_tunnels, "packet")
        );
        let fix = "observe where the tunnel has ended; for live GRE or ERSPAN, give --mirror";
        findings.push(unparsed("tunnel", message).fix(fix));
    }
    findings
}
