//! Packets that came late, and were not lost.

use roce_model::baseline::Measure;
use roce_model::text::count;
use roce_model::{Course, Finding, Kind, Metric, Observation, Status};

use crate::lists::{names, sum, those};
use crate::path::HostPair;
use crate::place::PortOrPair;
use crate::scene::Scene;
use crate::usual;

pub const KIND: &Kind = &Kind {
    id: "reordering",
    course: Course::Persistent,
    statuses: "unknown",
    raised: "Requests filled a gap within 1 ms in a capture, or 40 ms live, with no NAK and none \
             twice; or all rails get requests out of sequence, and resend none. It is no error. There are [limits](limits.md#late-resent-or-new).",
};

pub(super) fn detect(scene: &Scene<'_>) -> Vec<Finding> {
    scene.paths.iter().filter_map(on_path).chain(scene.ports.iter().filter_map(at_port)).collect()
}

/// Whether requests reach a port out of sequence as they reach its like, while none of its own is
/// sent again. Loss would hit both directions of a collective.
pub(super) fn is_sprayed(port: &Observation<'_>) -> bool {
    let place = PortOrPair::Port(port);
    let Some(late @ 1..) = place.get(Metric::OutOfSequence) else { return false };
    let resent = port.values.sum(&[Metric::NakReceived, Metric::ImpliedNaks, Metric::AckTimeouts]);
    let levels = port.levels();
    let like = port.baseline.of_like(Measure::Loss);
    let is_alone =
        like.is_some() && usual::stands_out(levels.get(Measure::Loss).unwrap_or(0.0), like);
    !usual::are_stray(late, place)
        && resent.is_some_and(|resent| usual::are_stray(resent, place))
        && usual::is_two_way(&levels)
        && !is_alone
}

fn at_port(port: &Observation<'_>) -> Option<Finding> {
    let place = PortOrPair::Port(port);
    let late = count(place.get(Metric::OutOfSequence)?, "request");
    is_sprayed(port).then(|| {
        place
            .finding(
                KIND,
                Status::Unknown,
                &format!("{late} came out of sequence, and none of its own was sent again,"),
            )
            .evidence(place.values(&[Metric::OutOfSequence, Metric::NakReceived]))
            .cause("adaptive routing or packet spraying; or loss on the way here alone")
            .fix("see whether its senders get NAKs, which only loss causes")
    })
}

fn on_path(path: &HostPair<'_>) -> Option<Finding> {
    let flows = those(path.flows, |flow| path.reordered(flow) > 0);
    if flows.is_empty() {
        return None;
    }
    let late = count(sum(&flows, |flow| path.reordered(flow)), "packet");
    let evidence = format!("{late} came late and none twice, in {}", names(&flows));
    let finding = if path.feedback().is_none_or(|feedback| feedback.hides_naks) {
        let message = format!("{evidence}; NAKs are not in view");
        Finding::about(KIND, Status::Unknown, path.entity(), message)
            .cause("they took another path, or were lost and resent one by one")
            .fix("mirror or capture both directions, with 128 bytes of each packet")
    } else {
        let message = format!("{evidence}, with no NAK; this is not an error");
        // No pass, as a NIC that resends single packets at once would look the same.
        Finding::about(KIND, Status::Unknown, path.entity(), message)
            .cause("adaptive routing or packet spraying; or this host's queues merged out of order")
            .fix("nothing, if that is meant; otherwise hash each queue pair to one path")
    };
    Some(finding.in_flows(&flows))
}
