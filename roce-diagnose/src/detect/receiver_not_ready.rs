//! A receiving application that has no buffer posted.

use roce_model::text::count;
use roce_model::{Course, Finding, Kind, Metric, Status};

use crate::lists::in_flows;
use crate::place::PortOrPair;
use crate::scene::Scene;

pub const KIND: &Kind = &Kind {
    id: "receiver-not-ready",
    course: Course::Events,
    statuses: "warn",
    raised: "RNR NAKs, or a port's packets that found no buffer, reach `rnr_naks`.",
};

pub(super) fn detect(scene: &Scene<'_>) -> Vec<Finding> {
    let at = |place: PortOrPair<'_>| {
        let naks = place.get(Metric::RnrNakReceived)?;
        if naks < scene.thresholds.rnr_naks {
            return None;
        }
        let flows =
            place.flows(|flow| flow.received().is_some_and(|received| received.rnr_nak > 0));
        let (lead, receiver) = match place {
            PortOrPair::Port(_) => ("it received ", "among its peers"),
            PortOrPair::Path(_) => ("", "on the receiver"),
        };
        let message = format!("{lead}{}{}", count(naks, "RNR NAK"), in_flows(&flows));
        let finding = place
            .finding(KIND, Status::Warn, &message)
            .in_flows(&flows)
            .strength(naks)
            .evidence(place.values(&[Metric::RnrNakReceived]))
            .cause("the receiving application has no buffer posted; the network is not at fault")
            .fix(format!(
                "look for a stalled or overloaded process {receiver}, or post more receive buffers"
            ));
        Some(finding)
    };
    let either = |place| out_of_buffer(place, scene.thresholds.rnr_naks).or_else(|| at(place));
    scene.places().filter_map(either).collect()
}

/// The same, as the receiver's own port counts it.
fn out_of_buffer(place: PortOrPair<'_>, least: u64) -> Option<Finding> {
    let packets = place.get(Metric::OutOfBuffer)?;
    if packets < least {
        return None;
    }
    let mut message = format!("{} found no receive buffer", count(packets, "packet"));
    if let Some(naks @ 1..) = place.get(Metric::RnrNakReceived) {
        message += &format!(", and it received {}", count(naks, "RNR NAK"));
    }
    let finding = place
        .finding(KIND, Status::Warn, &message)
        .strength(packets)
        .evidence(place.values(&[Metric::OutOfBuffer, Metric::RnrNakReceived]))
        .cause("an application on this node has no buffer posted; the network is not at fault")
        .fix("look for a stalled or overloaded process here, or post more receive buffers");
    Some(finding)
}
