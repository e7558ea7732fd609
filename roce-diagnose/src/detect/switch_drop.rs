//! The drops that switches report through sFlow.

use std::cmp::Reverse;

use roce_model::flows::sflow::{Discard, DroppedPacket};
use roce_model::text::count;
use roce_model::{Course, Entity, Finding, Kind, Status};

use crate::scene::Scene;

pub const KIND: &Kind = &Kind {
    id: "switch-drop",
    course: Course::Persistent,
    statuses: "fail for RoCE; warn for other traffic; unknown without a header",
    raised: "A switch sent sFlow drop notices. It names the ports and the reason.",
};

const NO_BUFFER_SPACE: u32 = 259;
const RED: u32 = 260;
/// The commoner values of `drop_reason` in sflow.org's sflow_drops.txt.
const REASONS: [(u32, &str); 13] = [
    (0, "net_unreachable"),
    (1, "host_unreachable"),
    (4, "frag_needed"),
    (6, "dst_net_unknown"),
    (256, "unknown"),
    (257, "ttl_exceeded"),
    (258, "acl"),
    (NO_BUFFER_SPACE, "no_buffer_space"),
    (RED, "red"),
    (261, "traffic_shaping"),
    (262, "pkt_too_big"),
    (269, "blackhole_route"),
    (279, "unresolved_neigh"),
];

pub(super) fn detect(scene: &Scene<'_>) -> Vec<Finding> {
    let mut discards: Vec<_> = scene.window.totals.sflow.discards.iter().collect();
    discards.sort_by_key(|(_, packets)| Reverse(**packets));
    discards.into_iter().map(|(discard, packets)| dropped(discard, *packets)).collect()
}

fn dropped(discard: &Discard, packets: u64) -> Finding {
    let Discard { victim, agent, input, output, reason } = *discard;
    let (status, packets) = match victim {
        DroppedPacket::Roce => (Status::Fail, count(packets, "RoCE packet")),
        DroppedPacket::Other => (Status::Warn, count(packets, "packet") + " other than RoCE"),
        DroppedPacket::Unknown => (Status::Unknown, count(packets, "packet") + " of unknown kind"),
    };
    let subject = match (input, output) {
        (0, 0) => agent.to_string(),
        (port, 0) | (0, port) => format!("{agent}/{port}"),
        _ => format!("{agent}/{input} > {agent}/{output}"),
    };
    let name = match REASONS.iter().find(|(number, _)| *number == reason) {
        Some((_, name)) => (*name).to_owned(),
        None => format!("sFlow's drop reason {reason}"),
    };
    let fix = match (victim, reason) {
        (DroppedPacket::Roce, NO_BUFFER_SPACE) => {
            "check that port's PFC and headroom for RoCE's priority"
        }
        (DroppedPacket::Roce, RED) => {
            "make that queue mark ECN instead of dropping, and send with ECT"
        }
        _ => "look at the switch's drop counters for that reason",
    };
    let message = format!("the switch reports that it dropped {packets}: {name}");
    Finding::new(KIND, status, subject, message).involving([Entity::node(agent)]).fix(fix)
}
