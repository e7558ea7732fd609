//! Links that are down, slow or lossy, by their own counters.

use std::collections::HashMap;

use roce_model::text::{bit_rate, count, percent};
use roce_model::timeline::{NodeId, PortId};
use roce_model::{Cause, CauseId, Confidence, Metric, Place};

use super::{View, loss};
use crate::detect::{self, link_errors, link_flap};
use crate::thresholds::{
    COUNTER_SKEW, FASTER_MAJORITY, HARDLY_USED_LOAD, IN_USE_LOAD, MANY_ERRORS,
};

pub const MEND_LINK: &str =
    "Look at both ends' logs and light levels, and replace the cable or transceiver.";

pub const MEND_SPEED: &str =
    "Compare the speed, lanes and FEC that both ends have set, and reseat or replace the cable.";

pub fn find(view: &View<'_>) -> Vec<Cause> {
    let links: Vec<PortId> =
        view.ports().filter(|&port| view.topology.lower_end(port) == port).collect();
    let mut causes = slow(view, &links);
    let has_loss = hosts_have_loss(view);
    for &link in &links {
        // Frames are cut short as a link goes down.
        causes.extend(down(view, link).or_else(|| lossy(view, link, has_loss)));
    }
    causes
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
        _ if is_down && has_neighbour => (Confidence::Likely, format!("{name} {is} down.")),
        // A port with no address and no neighbour may never have had a cable.
        _ if is_down && !view.timeline.ports[link].addresses.is_empty() => {
            (Confidence::Possible, format!("{name} {is} down."))
        }
        _ => return None,
    };
    let cause = Cause::new(CauseId::LinkDown, Place::Link(link), confidence, message);
    Some(cause.weight(1.0).fix(MEND_LINK))
}

/// `None` if no host tells.
fn hosts_have_loss(view: &View<'_>) -> Option<bool> {
    let is_counted = |host: &PortId| view.sums[*host].counts.max(&detect::loss::SIGNS).is_some();
    let of_ports =
        view.timeline.hosts().filter(is_counted).map(|host| loss::at_host(view, host).is_some());
    let of_flows = view.transfers.iter().map(|transfer| transfer.has_loss());
    of_ports.chain(of_flows).max()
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
        .evidence(evidence);
    Some(
        cause.fix("Take the link out of service, and clean or replace its cable and transceivers."),
    )
}

/// The speeds of a kind of link, in order.
type Likes<'a> = HashMap<(u8, Option<u8>, &'a str), Vec<u64>>;

fn slow(view: &View<'_>, links: &[PortId]) -> Vec<Cause> {
    // A host's port is first compared with those of its name, which are one rail.
    let kinds = |link: PortId| {
        let tiers = (
            view.topology.tier(view.topology.node(link)),
            view.topology.next_node(link).map(|next| view.topology.tier(next)),
        );
        let rail = if view.timeline.is_host(link) { &*view.timeline.ports[link].name } else { "" };
        let mut kinds = vec![(tiers.0, tiers.1, rail), (tiers.0, tiers.1, "")];
        kinds.dedup();
        kinds
    };
    let speeds: Vec<(PortId, f64)> = links
        .iter()
        .filter_map(|&link| Some((link, view.speed(link).filter(|speed| *speed > 0.0)?)))
        .collect();
    let mut likes = Likes::new();
    for &(link, speed) in &speeds {
        kinds(link).into_iter().for_each(|kind| likes.entry(kind).or_default().push(speed as u64));
    }
    likes.values_mut().for_each(|speeds| speeds.sort_unstable());
    let judge = |&(link, speed): &(PortId, f64)| {
        let like = kinds(link)
            .iter()
            .map(|kind| &likes[kind])
            .find(|like| like.len() > FASTER_MAJORITY)?;
        let (faster, usual) = link_errors::slower_than_its_like(speed as u64, like)?;
        slow_link(view, link, speed, (faster, usual as f64))
    };
    speeds.iter().filter_map(judge).collect()
}

fn slow_link(
    view: &View<'_>,
    link: PortId,
    speed: f64,
    (faster, usual): (usize, f64),
) -> Option<Cause> {
    let load_at = |end| view.load(end).unwrap_or(0.0);
    let busiest = view.topology.ends(link).max_by(|a, b| load_at(*a).total_cmp(&load_at(*b)))?;
    let is_queueing = view
        .topology
        .ends(link)
        .any(|end| view.count(end, Metric::EcnMarked) >= Some(view.thresholds.min_marks));
    let confidence = match view.load(busiest) {
        Some(IN_USE_LOAD..) => Confidence::Sure,
        _ if is_queueing => Confidence::Sure,
        // A job that sends in bursts leaves a low mean.
        Some(load) if load >= HARDLY_USED_LOAD => Confidence::Possible,
        Some(_) => return None,
        None => Confidence::Possible,
    };
    let message = format!(
        "{} runs at {}, and {faster} like it at {}.",
        view.timeline.link_label(link),
        bit_rate(speed),
        bit_rate(usual)
    );
    let evidence = format!("{} sends {}", view.timeline.label(busiest), view.load_words(busiest));
    let cause = Cause::new(CauseId::SlowLink, Place::Link(link), confidence, message)
        .weight(1.0 - speed / usual)
        .evidence([evidence]);
    Some(cause.fix(MEND_SPEED))
}
