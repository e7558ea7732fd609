//! A time that the history does not cover, or covers by a clock that was set.

use std::time::Duration;

use roce_model::{Course, Finding, Gap, Kind, Span, Status};

use crate::scene::Scene;

pub const KIND: &Kind = &Kind {
    id: "history-incomplete",
    course: Course::Persistent,
    statuses: "unknown",
    raised: "Some of the time that `--since` asks for was not recorded, for the node or for one \
             port, or has been dropped, or the clock was set in it.",
};

pub(super) fn detect(scene: &Scene<'_>) -> Vec<Finding> {
    scene.window.gaps.iter().filter_map(finding).collect()
}

fn finding(gap: &Gap) -> Option<Finding> {
    let unknown = |message: String, span| {
        Finding::new(KIND, Status::Unknown, "history", message).during(Some(span))
    };
    let finding = match *gap {
        Gap::NotRecorded(span) => {
            unknown(format!("nothing was recorded for {}", length(span.end - span.start)), span)
                .cause("the agent was not running, could not write, or is still in that interval")
        }
        Gap::PortNotRecorded { ref port, seconds } => {
            let message = format!("{} of this time was not recorded for it", length(seconds));
            Finding::about(KIND, Status::Unknown, port.clone(), message)
                .cause("the port was not there, was left out, or its driver did not answer")
        }
        Gap::Dropped { records, span } => {
            unknown(format!("its {records} of this time have been dropped"), span)
                .fix("to keep more, raise --history-size")
        }
        Gap::ClockStep { to, seconds } => {
            let (direction, effect) = if seconds < 0.0 {
                ("back", "some times occur twice, and both are counted")
            } else {
                ("forward", "some times never occurred")
            };
            let message =
                format!("the clock was set {direction} by {}, so {effect}", length(seconds.abs()));
            unknown(message, Span { start: to, end: to })
        }
        _ => return None,
    };
    Some(finding)
}

fn length(seconds: f64) -> String {
    roce_model::text::duration(Duration::try_from_secs_f64(seconds).unwrap_or_default())
}
