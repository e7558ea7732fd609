//! A source that failed or does not answer.

use roce_model::{Course, Finding, Gap, Kind, Status};

use crate::scene::Scene;

pub const KIND: &Kind = &Kind {
    id: "source-failed",
    course: Course::Persistent,
    statuses: "unknown",
    raised: "The BPF maps, the NIC or another source cannot be read, or does not answer. The \
             daemon goes on with the others, and tries again. Also `run --mirror` without a \
             packet socket.",
};

pub(super) fn detect(scene: &Scene<'_>) -> Vec<Finding> {
    scene.window.gaps.iter().filter_map(finding).collect()
}

fn finding(gap: &Gap) -> Option<Finding> {
    match gap {
        Gap::SourceFailed { source, why } => {
            let message = format!("its figures are not current: {why}");
            Some(Finding::new(KIND, Status::Unknown, source, message))
        }
        Gap::NoPacketSocket { why } => {
            let message = format!(
                "pause frames and DCBX are not read, and the port is not made promiscuous, as \
                 there is no packet socket: {why}"
            );
            let fix = "run as root or grant CAP_NET_RAW; under systemd, also add AF_PACKET to \
                       RestrictAddressFamilies";
            Some(Finding::new(KIND, Status::Unknown, "mirror", message).fix(fix))
        }
        _ => None,
    }
}
