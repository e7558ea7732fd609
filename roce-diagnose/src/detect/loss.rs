//! Packets that were lost, by NAKs, resending, timeouts, discards, or two captures.

use roce_model::flows::{Flow, Signal, SourceKind};
use roce_model::policy::Policy;
use roce_model::text::count;
use roce_model::{
    Course, Finding, Fix, Kind, Metric, Observation, Rocemark, Status, Values, fix, stretch,
};

use super::{link_errors, link_flap, reordering};
use crate::lists::{counted, in_flows, sum};
use crate::path::HostPair;
use crate::place::PortOrPair;
use crate::points::Missing;
use crate::scene::Scene;
use crate::thresholds::{RESENT_AS_IF_MIRRORED, STRAY_TIMEOUTS};
use crate::usual;

pub const KIND: &Kind = &Kind {
    id: "loss",
    course: Course::Bursts,
    statuses: "fail; warn for discards of any traffic, or adaptive retransmits alone; unknown if a capture may have missed the packets",
    raised: "Sequence NAKs, lost READ responses, retransmissions, timeouts or discards reach \
             `loss_events`, and are [more than one in a million packets](#busy-is-not-sick). \
             Resending is no loss in a flow that got RNR NAKs and no others. [Two \
             points](#two-points) give the number lost between them.",
};

/// Each count of these is something lost.
pub const SIGNS: [Metric; 6] = [
    Metric::OutOfSequence,
    Metric::NakReceived,
    Metric::ImpliedNaks,
    Metric::AckTimeouts,
    Metric::AdaptiveRetransmits,
    Metric::Retransmits,
];

/// What a port drops, of any traffic.
pub const DISCARDS: [Metric; 2] = [Metric::RxDiscardsAll, Metric::TxDiscards];

pub(super) fn detect(scene: &Scene<'_>) -> Vec<Finding> {
    let at = |place| {
        let finding = by_its_signs(place, scene.policy);
        let path = match place {
            PortOrPair::Path(path) => path,
            PortOrPair::Port(port) => return finding.or_else(|| discarded(port, scene.policy)),
        };
        // On a path that blocks large packets, those are what goes missing between two points, so
        // the gap is not reported as loss too.
        if path.has_blocked() {
            return finding;
        }
        match scene.points.losses.worst(path.hosts(), scene.thresholds) {
            Some(missing) => Some(between_points(path, &missing, finding, scene.policy)),
            None => finding,
        }
    };
    scene.places().filter_map(at).collect()
}

fn by_its_signs(place: PortOrPair<'_>, policy: &Policy) -> Option<Finding> {
    let mut signs = place.values(&SIGNS);
    if let PortOrPair::Port(port) = place {
        let discards = Metric::RxDiscards.at(policy.roce.priority);
        signs.set(discards, port.values.get(discards));
        if reordering::is_sprayed(port) {
            signs.set(Metric::OutOfSequence, None);
        }
    }
    if let PortOrPair::Path(path) = place {
        let naks = signs.get(Metric::NakReceived);
        signs
            .set(Metric::NakReceived, naks.map(|naks| naks.saturating_sub(path.naks_of_blocked())));
    }
    let events = signs.iter().fold(0, |sum: u64, (_, value)| sum.saturating_add(value));
    if events < policy.thresholds.loss_events {
        return None;
    }
    if are_stray(place, &signs) {
        return None;
    }
    let finding = match place {
        PortOrPair::Port(port) => in_counters(port, &signs, policy),
        PortOrPair::Path(path) => in_packets(path, &signs, policy),
    };
    Some(finding.strength(events).evidence(signs))
}

/// One lost packet makes many be sent again, so those count only where no NAK or timeout is seen.
fn are_stray(place: PortOrPair<'_>, signs: &Values) -> bool {
    let losses = signs.iter().filter(|(series, _)| series.metric != Metric::Retransmits);
    let losses = losses.fold(0, |sum: u64, (_, count)| sum.saturating_add(count));
    let losses = if losses == 0 { signs.get(Metric::Retransmits).unwrap_or(0) } else { losses };
    // A timeout stalls its queue pair for far longer than a NAK does.
    let seconds = place.seconds().unwrap_or(0.0).max(1.0);
    let timeouts = signs.get(Metric::AckTimeouts).unwrap_or(0) as f64;
    usual::are_stray(losses, place) && timeouts <= STRAY_TIMEOUTS * seconds
}

fn discarded(port: &Observation<'_>, policy: &Policy) -> Option<Finding> {
    let place = PortOrPair::Port(port);
    let packets = port.values.sum(&DISCARDS)?;
    // Nearly every port has dropped something in its life.
    if port.time.is_none()
        || packets < policy.thresholds.loss_events
        || usual::are_stray(packets, place)
    {
        return None;
    }
    let signs = place.values(&DISCARDS);
    let (who, cause, fix) = if port.meter.source == SourceKind::Nic {
        (
            "the port",
            "inbound, the host does not take packets as fast as they come; outbound, the link \
             was down or paused for long",
            fix!["look at the NIC's PCIe link, and check PFC with ", Rocemark::CheckHost],
        )
    } else {
        (
            "the switch",
            "a queue was full, or a rule such as an ACL or VLAN filter dropped them",
            "see on the switch whether it is RoCE's queue; if so, check its PFC and headroom"
                .into(),
        )
    };
    let message = format!("{who} dropped packets, RoCE or not: {}", counted(&signs));
    let finding = place.finding(KIND, Status::Warn, &message);
    Some(finding.strength(packets).evidence(signs).cause(cause).fix(fix))
}

/// Whether later packets arrived after the lost ones, so that the peer is still there.
pub(crate) fn has_sequence_errors(signs: &Values) -> bool {
    signs.max(&[Metric::OutOfSequence, Metric::NakReceived, Metric::ImpliedNaks]) > Some(0)
}

/// Whether mlx5 only resent before a timeout, which it does without any loss too.
fn is_only_adaptive(signs: &Values) -> bool {
    signs.iter().all(|(series, count)| series.metric == Metric::AdaptiveRetransmits || count == 0)
}

fn in_counters(port: &Observation<'_>, signs: &Values, policy: &Policy) -> Finding {
    let check_pfc =
        fix!["check PFC and WRED with ", Rocemark::CheckHost, " and ", Rocemark::CheckSwitch];
    let has = |metric: Metric| port.values.get(metric).is_some_and(|count| count > 0);
    let has_none = |signal| stretch(port.values, signal).is_some_and(|stretch| stretch.marks == 0);
    let is_link_bad = link_errors::blames_the_link(port, &policy.thresholds)
        || link_flap::flapped(port).is_some();
    let fails_icrc = link_errors::damaged(port, &policy.thresholds).is_some();
    let of_class = port.values.get(Metric::RxDiscards.at(policy.roce.priority));
    let overflows = of_class.or(port.values.get(Metric::RxDiscardsAll)) > Some(0);
    let is_unanswered = has(Metric::AckTimeouts)
        && signs.get(Metric::NakReceived).is_some()
        && !has_sequence_errors(signs);

    let (summary, cause, fix): (_, _, Fix) = if is_link_bad {
        (
            "loss on a bad link",
            "its link damages frames, or went down",
            "mend the link first".into(),
        )
    } else if fails_icrc {
        (
            "loss",
            "packets that fail their ICRC are dropped",
            "see link-errors for what damages them".into(),
        )
    } else if overflows && port.meter.source != SourceKind::Nic {
        (
            "loss",
            "the port's headroom overflowed: its neighbour does not stop in time when paused",
            check_pfc,
        )
    } else if overflows {
        (
            "loss",
            "this NIC's receive buffer overflowed: PFC is off for the class, or acts too late",
            fix!["check PFC with ", Rocemark::CheckHost, ", and the NIC's buffer and cable length"],
        )
    } else if is_unanswered {
        (
            "no answer from a peer",
            "no NAK came: the peer's process or link is gone, its GID or route is wrong, or \
             large packets do not pass",
            "see whether the peer's job still runs; then `ping -M do -s 4200` it from this port"
                .into(),
        )
    } else if has_none(Signal::Ce) && has_none(Signal::Cnp) {
        let cause = "a switch drops this class without marking it; any CNPs counted are the \
                     NIC's own, after timeouts";
        ("loss, no sign of ECN", cause, check_pfc)
    } else {
        ("loss", "lossless is not end to end, or a link failed", check_pfc)
    };
    let (status, cause) = if is_only_adaptive(signs) && !is_link_bad {
        (Status::Warn, "ACKs came late or were lost; the NIC resends early, also without loss")
    } else {
        (Status::Fail, cause)
    };
    let message = format!("{summary}: {}", counted(signs));
    PortOrPair::Port(port).finding(KIND, status, &message).cause(cause).fix(fix)
}

fn in_packets(path: &HostPair<'_>, signs: &Values, policy: &Policy) -> Finding {
    let has_lost = |flow: &Flow| {
        let got_nak = flow.received().is_some_and(|received| received.nak > 0);
        path.resent(flow) > 0 || (got_nak && !path.is_blocked(flow))
    };
    let flows = PortOrPair::Path(path).flows(has_lost);
    let naks = signs.get(Metric::NakReceived);
    let retransmits = signs.get(Metric::Retransmits);
    let nak_text = count(naks.unwrap_or(0), "sequence NAK");
    let resent_text = count(retransmits.unwrap_or(0), "retransmitted packet");
    let place = in_flows(&flows);
    let message = match (naks, retransmits) {
        (None, _) => format!("{resent_text}{place}; NAKs are not in view"),
        (Some(_), _) if path.is_sampled() => format!("{nak_text} among the samples{place}"),
        (Some(_), None) => format!("{nak_text}{place}"),
        (Some(_), Some(_)) => format!("{nak_text} and {resent_text}{place}"),
    };
    let fix = fix![
        format!(
            "look at link errors on the path, and check PFC on priority {} with ",
            policy.roce.priority
        ),
        Rocemark::CheckHost,
        " and ",
        Rocemark::CheckSwitch
    ];
    Finding::about(KIND, Status::Fail, path.entity(), message)
        .in_flows(&flows)
        .cause(likely_cause(path, naks, retransmits.unwrap_or(0)))
        .fix(fix)
}

fn likely_cause(path: &HostPair<'_>, naks: Option<u64>, retransmits: u64) -> &'static str {
    match naks {
        Some(1..) => {
            "lossless is not end to end: some hop drops this class, or a link corrupts frames"
        }
        _ if retransmits as f64
            >= RESENT_AS_IF_MIRRORED * sum(path.flows, Flow::packets) as f64 =>
        {
            "if the mirror or capture shows each packet twice, nothing was lost; otherwise a \
             link is down"
        }
        Some(0) if path.flows.iter().all(|flow| !flow.knows_disorder()) => {
            "the sender timed out, as when a link fails; or packets only came late, which a \
             capture would tell"
        }
        Some(0) => {
            "the sender timed out: a link failed or flapped, or ACKs are lost on the way back"
        }
        None => "a hop drops this class, a link failed, or the receiver was not ready",
    }
}

/// Adds what two captures show to what NAKs and resending gave.
fn between_points(
    path: &HostPair<'_>,
    missing: &Missing<'_>,
    by_signs: Option<Finding>,
    policy: &Policy,
) -> Finding {
    let Missing { before, after, .. } = missing;
    let share = format!("{} of {}", missing.requests, count(missing.of, "request"));
    if missing.status == Status::Unknown {
        let message = format!("{share} at {before} are not in {after}, and were not all resent");
        let finding = Finding::about(KIND, Status::Unknown, path.entity(), message)
            .cause("the second capture missed them, or the first ended before they were resent")
            .fix("capture both directions for longer, and see that tcpdump drops nothing");
        return by_signs.unwrap_or(finding);
    }
    let message = format!("{share} lost between {before} and {after}");
    let finding = match by_signs {
        Some(finding) => Finding { message: format!("{message}; {}", finding.message), ..finding },
        None => Finding::about(KIND, Status::Fail, path.entity(), message),
    };
    let fix = fix![
        format!(
            "look at link errors between the two points, and check PFC on priority {} there with ",
            policy.roce.priority
        ),
        Rocemark::CheckSwitch
    ];
    finding
        .cause("a hop between the two points drops this class, or a link corrupts frames")
        .fix(fix)
}
