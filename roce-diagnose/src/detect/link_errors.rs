//! Frames that arrived at a port damaged.

use roce_model::text::count;
use roce_model::{Course, Finding, Kind, Metric, Observation, Status};

use crate::place::Place;
use crate::scene::Scene;

pub const KIND: &Kind = &Kind {
    id: "link-errors",
    course: Course::Events,
    statuses: "warn",
    raised: "Between two readings, a switch port's `crc_errors` reach `loss_events`.",
};

pub(super) fn detect(scene: &Scene<'_>) -> Vec<Finding> {
    let at_port = |port| at_port(port, scene.thresholds.loss_events);
    scene.window.ports.iter().filter_map(at_port).collect()
}

fn at_port(port: &Observation<'_>, least: u64) -> Option<Finding> {
    let place = Place::Port(port);
    let frames = place.get(Metric::CrcErrors)?;
    // Plugging a cable in leaves a few, which a switch remembers for years.
    if port.time.is_none() || frames < least {
        return None;
    }
    let message = format!("{} arrived with a wrong checksum", count(frames, "frame"));
    let finding = place
        .finding(KIND, Status::Warn, &message)
        .strength(frames)
        .evidence(place.values(&[Metric::CrcErrors]))
        .cause("a bad cable or transceiver, here or before a switch that cuts through")
        .fix("look at the link's FEC counters and light levels; clean or replace its parts");
    Some(finding)
}
