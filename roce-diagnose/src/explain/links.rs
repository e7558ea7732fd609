//! Links that are down, lossy or worn, by their own counters.

use std::collections::HashMap;

use roce_model::baseline::Measure;
use roce_model::text::{count, percent};
use roce_model::timeline::{NodeId, PortId};
use roce_model::{Cause, CauseId, Confidence, Finding, Metric, Place, Status};

use super::{Topology, View, course, loss, slow_links};
use crate::detect::{self, link_down, link_errors, link_flap, link_wear, slow_link};
use crate::thresholds::{CORRECTABLE_BITS, COUNTER_SKEW, FAILING_BITS, MANY_ERRORS};

pub const MEND_LINK: &str =
    "Look at both ends' logs and light levels, and replace the cable or transceiver.";

/// A link that carries no traffic slows no job, so its fault is only a finding.
pub fn find(view: &mut View<'_>) -> Vec<Cause> {
    let links: Vec<PortId> =
        view.ports().filter(|&port| view.topology.lower_end(port) == port).collect();
    let mut found = slow_links::find(view, &links);
    let has_loss = hosts_have_loss(view);
    for &link in &links {
        // Frames are cut short as a link goes down.
        let cause = down(view, link).or_else(|| lossy(view, link, has_loss));
        found.extend(cause.or_else(|| worn(view, link)).map(|cause| {
            let is_idle = is_unused(view, link, cause.id);
            (cause, is_idle)
        }));
    }
    let mut causes = Vec::new();
    for (cause, is_idle) in found {
        match cause.place {
            Place::Link(link) if is_idle => note(view, link, cause),
            _ => causes.push(cause),
        }
    }
    note_down_from_the_start(view, &links);
    causes
}

/// A host's port that was never seen to go down, and of which no neighbour or address is known. It is
/// taken for a spare if its host has another link, and few of its namesakes have one.
fn note_down_from_the_start(view: &mut View<'_>, links: &[PortId]) {
    let timeline = view.timeline;
    let began_down = |link: PortId| {
        let port = &timeline.ports[link];
        let first = port.steps.first().filter(|step| step.seconds > 0.0);
        first.is_some_and(|it| {
            it.counts.unpack().get(Metric::SpeedMbps).or(port.settings.megabits) == Some(0)
        })
    };
    let of_hosts = || links.iter().copied().filter(|&link| timeline.is_host(link));
    let mut unexplained: Vec<PortId> = of_hosts()
        .filter(|&link| view.speed(link) == Some(0.0))
        .filter(|&link| began_down(link) && down(view, link).is_none())
        .collect();
    if unexplained.is_empty() {
        return;
    }
    let is_up = |link: PortId| view.speed(link) > Some(0.0);
    let mut up_less_down: HashMap<&str, i64> = HashMap::new();
    for link in of_hosts() {
        *up_less_down.entry(&timeline.ports[link].name).or_default() +=
            if is_up(link) { 1 } else { -1 };
    }
    unexplained.retain(|&link| {
        up_less_down[&*timeline.ports[link].name] >= 0
            || !view.topology.ports_of(view.topology.node(link)).any(is_up)
    });
    for link in unexplained {
        let is = if timeline.ports[link].last_megabits() == Some(0) { "is" } else { "was" };
        let message = format!("{} {is} down.", timeline.link_label(link));
        let cause = Cause::new(CauseId::LinkDown, Place::Link(link), Confidence::Possible, message);
        note(view, link, cause.fix(MEND_LINK));
    }
}

/// Whether jobs are at work, and do without this link.
fn is_unused(view: &View<'_>, link: PortId, fault: CauseId) -> bool {
    let topology = view.topology;
    let is_idle = |link| !topology.was_in_use(link, view.span(link));
    // Traffic avoids a link that is down, and a job may miss it all the same.
    let is_missed = || {
        let mut rails = topology.ports_of(topology.node(link));
        !view.timeline.is_host(link) || rails.any(|rail| view.levels[rail].is_in_use())
    };
    view.likes[0].is_some() && is_idle(link) && !(fault == CauseId::LinkDown && is_missed())
}

/// Adds the finding for the fault of an idle link, unless a detector has made one.
fn note(view: &mut View<'_>, link: PortId, cause: Cause) {
    let (kind, speed) = match cause.id {
        CauseId::SlowLink => (slow_link::KIND, view.speed(link).unwrap_or(0.0) / 1e6),
        CauseId::LinkDown if view.finding(link, link_flap::KIND).is_none() => {
            (link_down::KIND, 0.0)
        }
        _ => return,
    };
    // A host's own settings give this finding too, where they tell its like.
    if !view.known.has_finding(link, kind) {
        let message = format!("{} It carries no traffic", cause.message);
        let finding = Finding::about(kind, Status::Warn, view.timeline.entity(link), message)
            .evidence([(Metric::SpeedMbps, speed as u64)].into_iter().collect())
            .during(view.span(link))
            .fix(cause.fix);
        view.findings.entry(link).or_default().push(finding);
    }
}

fn down(view: &View<'_>, link: PortId) -> Option<Cause> {
    let downs = view
        .topology
        .ends(link)
        .filter_map(|end| Some(view.finding(end, link_flap::KIND)?.strength))
        .max();
    let is_down = view.speed(link) == Some(0.0);
    if downs.is_none() && !is_down {
        return None;
    }
    let mut ends = view.topology.ends(link);
    let stays_down = ends.any(|end| view.timeline.ports[end].last_megabits() == Some(0));
    let has_neighbour =
        view.timeline.peer(link).is_some_and(|peer| !view.timeline.node_of(peer).name.is_empty());
    let name = view.timeline.link_label(link);
    let is = if stays_down { "is" } else { "was" };
    let (confidence, message) = match downs {
        Some(1..) if stays_down => {
            (Confidence::Sure, format!("{name} went down, and is still down."))
        }
        Some(times @ 1..) => {
            (Confidence::Sure, format!("{name} went down {}.", count(times, "time")))
        }
        // A port with no address and no neighbour may never have had a cable.
        _ if is_down && (has_neighbour || !view.timeline.ports[link].addresses.is_empty()) => {
            (Confidence::Likely, format!("{name} {is} down."))
        }
        _ => return None,
    };
    let cause = Cause::new(CauseId::LinkDown, Place::Link(link), confidence, message);
    Some(Cause { is_seen: true, ..cause }.weight(1.0).shown_by(link, Measure::Speed).fix(MEND_LINK))
}

/// Words a link that went down and came back for all of its time, and not for one slice.
pub fn count_flaps(topology: &Topology<'_>, cause: &mut Cause) {
    let timeline = topology.timeline;
    let (CauseId::LinkDown, Place::Link(link)) = (cause.id, cause.place) else { return };
    let at_end = |end| {
        let steps = course::counting(timeline, end, Measure::Speed);
        steps.iter().filter_map(|(_, it)| it.get(Metric::LinkDowns)).fold(0, u64::saturating_add)
    };
    if let Some(times @ 2..) = topology.ends(link).map(at_end).max() {
        let is_down = topology.ends(link).any(|end| timeline.ports[end].last_megabits() == Some(0));
        let now = if is_down { ", and is still down" } else { "" };
        let name = timeline.link_label(link);
        cause.reword(format!("{name} went down {times} times{now}."));
    }
}

/// `None` if none has, and some do not tell.
fn hosts_have_loss(view: &View<'_>) -> Option<bool> {
    let is_counted = |host: PortId| view.sums[host].counts.max(&detect::loss::SIGNS).is_some();
    let hosts = || view.nics();
    let mut flows = view.transfers.iter();
    if hosts().any(|host| loss::at_host(view, host).is_some()) || flows.any(|it| it.has_loss()) {
        return Some(true);
    }
    let is_in_view =
        !view.transfers.is_empty() || hosts().next().is_some() && hosts().all(is_counted);
    is_in_view.then_some(false)
}

/// Whether as many damaged frames leave a switch as enter it.
fn cuts_through(view: &View<'_>, switch: NodeId) -> bool {
    let errors_at = |port: PortId| view.damaged_frames(port).unwrap_or(0) as f64;
    let ports = || view.topology.ports_of(switch);
    let entering: f64 = ports().map(errors_at).sum();
    let leaving: f64 = ports().filter_map(|port| view.timeline.peer(port)).map(errors_at).sum();
    entering > 0.0 && (leaving - entering).abs() <= COUNTER_SKEW * entering
}

fn lossy(view: &View<'_>, link: PortId, has_loss: Option<bool>) -> Option<Cause> {
    let errors_at = |end: PortId| view.damaged_frames(end).unwrap_or(0);
    let damaged: Vec<PortId> = view.topology.ends(link).filter(|&end| errors_at(end) > 0).collect();
    let errors = damaged.iter().map(|&end| errors_at(end)).fold(0, u64::saturating_add);
    if errors == 0 {
        return None;
    }
    let mut confidence = match has_loss {
        Some(false) => Confidence::Possible,
        None if errors < MANY_ERRORS => Confidence::Possible,
        _ if errors < MANY_ERRORS => Confidence::Likely,
        _ => Confidence::Sure,
    };
    // A switch that cuts through has sent a frame on before it sees the wrong checksum.
    if let [receiver] = damaged[..]
        && let Some(sender) = view.timeline.peer(receiver)
        && !view.timeline.is_host(sender)
    {
        let others =
            || view.topology.ports_of(view.topology.node(sender)).filter(|&other| other != sender);
        let arriving: f64 = others().map(|other| errors_at(other) as f64).sum();
        if arriving >= (1.0 - COUNTER_SKEW) * errors as f64 {
            let upstream = others().filter(|&other| errors_at(other) > 0);
            let mut switches = upstream.filter_map(|other| view.topology.next_node(other));
            if cuts_through(view, view.topology.node(sender))
                || switches.any(|switch| cuts_through(view, switch))
            {
                return None;
            }
            confidence = Confidence::Possible;
        }
        let is_blind = others().next().is_none()
            || others().any(|other| view.damaged_frames(other) != Some(0));
        if is_blind {
            confidence = confidence.max(Confidence::Likely);
        }
    }
    let share_at = |end: PortId| {
        view.share_of_packets(
            view.timeline.peer(end)?,
            errors_at(end) as f64 / view.finding(end, link_errors::KIND)?.span()?.seconds(),
        )
    };
    let evidence = damaged.iter().map(|&end| {
        let share =
            share_at(end).map(|share| format!(", {} of all", percent(share))).unwrap_or_default();
        format!(
            "{} got {}{share}",
            view.timeline.label(end),
            count(errors_at(end), "damaged frame")
        )
    });
    let worst = damaged.iter().filter_map(|&end| share_at(end)).fold(1e-9, f64::max);
    let message = format!(
        "{} corrupts frames, and each one makes its sender go back.",
        view.timeline.link_label(link)
    );
    let cause = Cause::new(CauseId::LossyLink, Place::Link(link), confidence, message)
        .weight(1.0 + worst.log10() / 9.0)
        .shown_by(*damaged.iter().max_by_key(|&&end| errors_at(end))?, Measure::Damage)
        .evidence(evidence);
    Some(
        cause.fix("Take the link out of service, and clean or replace its cable and transceivers."),
    )
}

fn worn(view: &View<'_>, link: PortId) -> Option<Cause> {
    let at = |end| Some((end, view.finding(end, link_wear::KIND)?));
    let (end, finding) = view.topology.ends(link).filter_map(at).max_by_key(|it| it.1.strength)?;
    let rate = view.levels[end].get(Measure::Wear).unwrap_or(FAILING_BITS);
    let confidence = if rate >= FAILING_BITS { Confidence::Likely } else { Confidence::Possible };
    let name = view.timeline.link_label(link);
    let message = format!("{name} is wearing out: error correction still mends what it damages.");
    let cause = Cause::new(CauseId::LinkWear, Place::Link(link), confidence, message)
        .weight(rate / CORRECTABLE_BITS)
        .shown_by(end, Measure::Wear)
        .evidence([format!("at {}, {}", view.timeline.label(end), finding.message)])
        .fix("Look at its light levels, and clean or replace its parts between two jobs.");
    Some(cause)
}
