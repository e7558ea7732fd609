//! Storms by the counters of a NIC's or a switch's port.

use roce_model::baseline::{Measure, PausedTraffic};
use roce_model::flows::SourceKind;
use roce_model::policy::Thresholds;
use roce_model::text::count;
use roce_model::timeline::Role;
use roce_model::{Finding, Fix, Metric, Observation, PRIORITIES, Rocemark, Status, Values, fix};

use super::{KIND, Paused};
use crate::place::PortOrPair;
use crate::thresholds::SHARED_LINK;
use crate::usual;

pub fn detect(port: &Observation<'_>, thresholds: &Thresholds) -> Vec<Finding> {
    let mut findings = Vec::new();
    let sides = if port.meter.source == SourceKind::Nic {
        [(RECEIVED, LINK_RECEIVED), (SENT, LINK_SENT)]
    } else {
        AT_A_SWITCH
    };
    for (side, of_link) in sides {
        findings.extend(in_counters(port, &of_link, None, thresholds));
        // mlx5 counts link pauses in the place of priority 0, and dcbnl hands them out as that
        // (Linux 6.12, en_stats.c, `mlx5e_query_global_pause_combined`).
        let has_link_pause = port.values.get(of_link.time).is_some();
        for priority in u8::from(has_link_pause)..PRIORITIES as u8 {
            findings.extend(in_counters(port, &side, Some(priority), thresholds));
        }
    }
    findings.extend(by_watchdog(port).or_else(|| in_counters(port, &EITHER, None, thresholds)));
    findings
}

/// The pauses that a port received, or those that it sent.
struct PauseSide {
    frames: Metric,
    time: Metric,
    what: &'static str,
    cause: &'static str,
    fix: fn() -> Fix,
}

const RECEIVED: PauseSide = PauseSide {
    frames: Metric::RxPause,
    time: Metric::RxPauseUs,
    what: "the switch paused",
    cause: "a queue further on does not drain, and ECN does not slow the senders in time",
    fix: || "follow the pauses from switch to switch; set the ECN threshold below PFC's".into(),
};

const SENT: PauseSide = PauseSide {
    frames: Metric::TxPause,
    time: Metric::TxPauseUs,
    what: "it paused the switch on",
    cause: "this host does not take packets as fast as they come",
    fix: || "look at the NIC's PCIe link, and at the IOMMU and ACS settings".into(),
};

fn use_pfc() -> Fix {
    fix![
        "link pause stops every priority: use PFC in its place, as ",
        Rocemark::CheckHost,
        " shows"
    ]
}

const LINK_RECEIVED: PauseSide = PauseSide {
    frames: Metric::RxLinkPause,
    time: Metric::RxLinkPauseUs,
    what: "the switch paused the whole link",
    cause: RECEIVED.cause,
    fix: use_pfc,
};

const LINK_SENT: PauseSide = PauseSide {
    frames: Metric::TxLinkPause,
    time: Metric::TxLinkPauseUs,
    what: "it paused the switch's whole link",
    cause: SENT.cause,
    fix: use_pfc,
};

const AT_A_SWITCH: [(PauseSide, PauseSide); 2] = [
    (
        PauseSide { what: "its neighbour paused", ..RECEIVED },
        PauseSide { what: "its neighbour paused the whole link", ..LINK_RECEIVED },
    ),
    (
        PauseSide {
            frames: SENT.frames,
            time: SENT.time,
            what: "it paused its neighbour on",
            ..RECEIVED
        },
        PauseSide {
            what: "it paused its neighbour's whole link",
            cause: RECEIVED.cause,
            ..LINK_SENT
        },
    ),
];

/// sFlow's agents disagree on which of their two counts is which.
const EITHER: PauseSide = PauseSide {
    frames: Metric::PauseFrames,
    time: Metric::PauseUs,
    what: "the link was paused, one way or the other,",
    cause: "a queue at one end does not drain, and ECN does not slow the senders in time",
    fix: || {
        "see in the switch's PFC counters who pauses whom, and follow the pauses to their start"
            .into()
    },
};

fn by_watchdog(port: &Observation<'_>) -> Option<Finding> {
    let storms = port.values.get(Metric::PauseStorms)?;
    if port.time.is_none() || storms == 0 {
        return None;
    }
    let place = PortOrPair::Port(port);
    let evidence = place.values(&[Metric::PauseStorms, EITHER.frames, EITHER.time]);
    let message = format!("the PFC watchdog stepped in {}", count(storms, "time"));
    let (cause, fix) = if port.meter.source == SourceKind::Nic {
        ("this host took no packets for so long that its NIC stopped pausing", (SENT.fix)())
    } else {
        (
            "the neighbour kept a queue paused until the switch gave up on it",
            "look at the neighbour: a host that is stuck, or a switch that passes pauses on".into(),
        )
    };
    let finding = place
        .finding(KIND, Status::Fail, &message)
        .strength(evidence.get(EITHER.time).or(evidence.get(EITHER.frames)).unwrap_or(0))
        .evidence(evidence)
        .cause(cause)
        .fix(fix);
    Some(finding)
}

/// The traffic that one side's pauses hold back, if it is counted.
fn held_back(port: &Observation<'_>, side: &PauseSide, is_sent: bool) -> Option<PausedTraffic> {
    let (levels, role) = (port.levels(), port.meter.role());
    let (sent, received) = (levels.get(Measure::Sent), levels.get(Measure::Received));
    let rate = match side.frames {
        Metric::PauseFrames => sent?.max(received?),
        _ if is_sent => received?,
        _ => sent?,
    };
    // What pauses a switch's port is taken for a NIC, whose frames stand for less time.
    let pauser = if is_sent == (role == Role::Switch) { Role::Switch } else { Role::Host };
    let rate = match (role, pauser) {
        (Role::Switch, _) => SHARED_LINK * rate,
        (Role::Host, Role::Switch) => usual::leeway_for_pfc(port.baseline.like) * rate,
        (Role::Host, Role::Host) => rate,
    };
    Some(PausedTraffic { rate, speed: levels.get(Measure::Speed), pauser })
}

/// `priority` is `None` for counters that are of them all.
fn in_counters(
    port: &Observation<'_>,
    side: &PauseSide,
    priority: Option<u8>,
    thresholds: &Thresholds,
) -> Option<Finding> {
    let seconds = port.time?.as_secs_f64();
    let part = priority.unwrap_or(0);
    let frames = port.values.get(side.frames.at(part));
    let microseconds = port.values.get(side.time.at(part));
    // The members of a bond are added up.
    let links = port.meter.port.links.len().max(1) as f64;
    let paused = Paused::of(
        microseconds.map(|time| time as f64 / 1e6 / seconds / links),
        frames.filter(|frames| *frames > 0).map(|frames| frames as f64 / seconds),
    )?;
    if microseconds == Some(0) {
        return None;
    }
    let is_sent = matches!(side.frames, Metric::TxPause | Metric::TxLinkPause);
    let traffic = held_back(port, side, is_sent);
    let usual = (port.baseline, if is_sent { Measure::Pausing } else { Measure::Paused });
    if !paused.is_storm(traffic, usual, thresholds) {
        return None;
    }
    let extent = match paused {
        Paused::Share(share) => format!("for {:.1}% of the time", 100.0 * share),
        _ => format!("with {}", count(frames?, "frame")),
    };
    let mut evidence = Values::default();
    evidence.set(side.frames.at(part), frames);
    evidence.set(side.time.at(part), microseconds);
    let message = match priority {
        Some(priority) => format!("{} priority {priority} {extent}", side.what),
        None => format!("{} {extent}", side.what),
    };
    let finding = PortOrPair::Port(port)
        .finding(KIND, Status::Fail, &message)
        .strength(microseconds.or(frames).unwrap_or(0))
        .evidence(evidence)
        .cause(side.cause)
        .fix((side.fix)());
    Some(finding)
}
