//! Frames that arrived at a port damaged.

use roce_model::flows::SourceKind;
use roce_model::policy::Thresholds;
use roce_model::text::count;
use roce_model::{Course, Finding, Kind, Metric, Observation, Rocemark, Status, Values, fix};

use crate::lists::counted;
use crate::place::PortOrPair;
use crate::scene::Scene;
use crate::thresholds::ERRORS_IN_A_LIFE;
use crate::usual;

pub const KIND: &Kind = &Kind {
    id: "link-errors",
    course: Course::Bursts,
    statuses: "warn",
    raised: "Between two readings, a port's CRC, symbol, FEC or ICRC errors reach `loss_events`, \
             and are [more than a sound link has](#busy-is-not-sick); in a NIC's life, it takes \
             100.",
};

const SIGNS: [Metric; 4] =
    [Metric::CrcErrors, Metric::SymbolErrors, Metric::FecErrors, Metric::IcrcErrors];

pub(super) fn detect(scene: &Scene<'_>) -> Vec<Finding> {
    scene.ports.iter().filter_map(|port| damaged(port, scene.thresholds)).collect()
}

pub(super) fn damaged(port: &Observation<'_>, thresholds: &Thresholds) -> Option<Finding> {
    let place = PortOrPair::Port(port);
    let mut signs = place.values(&SIGNS);
    if port.meter.source == SourceKind::Nic {
        // A switch counts runts and giants there too.
        signs.set(Metric::RxErrors, place.get(Metric::RxErrors));
    }
    // One damaged frame can be in several of the counters.
    let errors = signs.iter().map(|(_, errors)| errors).max()?;
    let least = match (port.time, port.meter.source) {
        (Some(_), _) => thresholds.loss_events,
        (None, SourceKind::Nic) => ERRORS_IN_A_LIFE,
        // A switch's totals can span years, so without an interval they say nothing about now.
        (None, _) => return None,
    };
    if errors < least || usual::are_stray(errors, PortOrPair::Port(port)) {
        return None;
    }
    let has_only = |metric| signs.iter().all(|(series, n)| series.metric == metric || n == 0);
    let message = if has_only(Metric::CrcErrors) {
        format!("{} arrived with a wrong checksum", count(errors, "frame"))
    } else {
        format!("frames arrived damaged: {}", counted(&signs))
    };
    let (cause, fix) = if has_only(Metric::IcrcErrors) && !reads_its_link(&signs) {
        (
            "this link damages frames, or a switch or the sender changes their contents; the \
             link's CRC and symbol errors, which are not in view, would decide",
            fix!["read them with `ethtool -S`, or run ", Rocemark::Nic, " on that node"],
        )
    } else if has_only(Metric::IcrcErrors) {
        (
            "the frames are sound on this link, so a switch or the sender changes their contents",
            "look for a hop that rewrites addresses or ports, or reports parity errors".into(),
        )
    } else {
        (
            "a bad cable or transceiver, here or before a switch that cuts through",
            "look at the link's FEC counters and light levels; clean or replace its parts".into(),
        )
    };
    let finding = place.finding(KIND, Status::Warn, &message);
    Some(finding.strength(errors).evidence(signs).cause(cause).fix(fix))
}

/// A RoCE port's symbol errors can stay at 0 while frames fail their checksum.
fn reads_its_link(signs: &Values) -> bool {
    signs.get(Metric::CrcErrors).is_some()
}

/// Whether a finding of [`damaged`] rests on the link's own counters, and not on ICRC errors alone.
pub(super) fn blames_the_link(port: &Observation<'_>, thresholds: &Thresholds) -> bool {
    damaged(port, thresholds).and_then(|finding| damaged_on_the_link(&finding)).is_some()
}

/// How many frames a finding of this kind says that the link itself has damaged, if any.
pub(crate) fn damaged_on_the_link(finding: &Finding) -> Option<u64> {
    let of_link = [Metric::CrcErrors, Metric::SymbolErrors, Metric::FecErrors, Metric::RxErrors];
    finding.evidence.as_ref()?.max(&of_link).filter(|frames| *frames > 0)
}
