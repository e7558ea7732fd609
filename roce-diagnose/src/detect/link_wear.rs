//! A link that still loses nothing, but whose error correction is running out of margin.

use roce_model::baseline::Measure;
use roce_model::{Course, Finding, Kind, Metric, Observation, Status};

use crate::place::PortOrPair;
use crate::scene::Scene;
use crate::thresholds::{CORRECTABLE_BITS, FAILING_BITS, FAST_WEAR, WEARING_BITS};

pub const KIND: &Kind = &Kind {
    id: "link-wear",
    course: Course::Bursts,
    statuses: "warn",
    raised: "Error correction mends one in 100,000 of a link's bits; or one in a million, and a \
             hundred times as many as it did before.",
};

pub(super) fn detect(scene: &Scene<'_>) -> Vec<Finding> {
    scene.ports.iter().filter_map(worn).collect()
}

fn worn(port: &Observation<'_>) -> Option<Finding> {
    let bits = port.values.get(Metric::FecCorrectedBits)?;
    let rate = port.levels().get(Measure::Wear).filter(|rate| *rate >= WEARING_BITS)?;
    // Sound links of one fabric differ by powers of ten with their length and optics, so below the
    // limit only a link's own past tells.
    let before = port.baseline.of_past(Measure::Wear);
    if rate < FAILING_BITS && before.is_none_or(|before| rate < FAST_WEAR * before) {
        return None;
    }
    let like = port.baseline.of_like(Measure::Wear).map(|it| format!(", its like have {it:.0e},"));
    let message =
        format!("its bit error rate before correction is {rate:.1e}{}", like.unwrap_or_default());
    let place = PortOrPair::Port(port);
    let finding = place
        .finding(KIND, Status::Warn, &message)
        .strength(bits)
        .evidence(place.values(&[Metric::FecCorrectedBits]))
        .cause(format!(
            "a dirty or ageing cable or transceiver; from about {CORRECTABLE_BITS:.0e} on, frames are lost"
        ))
        .fix("look at the light levels; clean or replace the link's parts between two jobs");
    Some(finding)
}
