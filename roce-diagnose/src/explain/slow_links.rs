//! Links that run slower than their like, or than they did.

use std::collections::HashMap;

use roce_model::baseline::{Levels, Measure};
use roce_model::text::bit_rate;
use roce_model::timeline::{NodeId, PortId};
use roce_model::{Cause, CauseId, Confidence, Metric, Place};

use super::course::{self, Block};
use super::lasting::Seen;
use super::ranks::RankPart;
use super::{Topology, View};
use crate::detect::slow_link;
use crate::thresholds::{COUNTER_SKEW, FASTER_MAJORITY, FULL_LOAD, HARDLY_USED_LOAD, IN_USE_LOAD};

pub const MEND_SPEED: &str =
    "Compare the speed, lanes and FEC that both ends have set, and reseat or replace the cable.";

/// Links that should all have one speed.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct LinkKind<'a> {
    tiers: (u8, Option<u8>),
    within: Within,
    /// For a host's link: the start of its node's name, and the name of its rail or its start.
    names: Option<(&'a str, &'a str)>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Within {
    Switch(Option<NodeId>),
    Plane(Option<NodeId>),
    All,
}

/// "gpu" of "gpu07". Storage nodes, which may be slower by design, seldom share it with GPU nodes.
fn stem(name: &str) -> &str {
    name.split(|letter: char| letter.is_ascii_digit()).next().unwrap_or(name)
}

fn kinds<'a>(view: &View<'a>, link: PortId) -> Vec<LinkKind<'a>> {
    let (topology, timeline) = (view.topology, view.timeline);
    let tiers =
        (topology.tier(topology.node(link)), topology.next_node(link).map(|it| topology.tier(it)));
    let kind = |within, names| LinkKind { tiers, within, names };
    let plane = Within::Plane(topology.plane(link));
    if !timeline.is_host(link) {
        return vec![kind(plane, None), kind(Within::All, None)];
    }
    let (node, rail) = (stem(&timeline.node_of(link).name), &*timeline.ports[link].name);
    let mut kinds = vec![
        kind(Within::Switch(topology.next_node(link)), Some((node, rail))),
        kind(plane, Some((node, rail))),
        kind(Within::All, Some((node, rail))),
    ];
    // A port for storage is like its namesakes, and not like the rails beside it.
    if !topology.not_rails.contains(&link) {
        kinds.extend([kind(Within::All, Some((node, stem(rail)))), kind(Within::All, None)]);
    }
    kinds
}

/// The cause, and whether the link carries so little that it slows nothing.
pub fn find(view: &View<'_>, links: &[PortId]) -> Vec<(Cause, bool)> {
    let speeds = links.iter().filter_map(|&link| Some((link, view.speed(link)? as u64)));
    let speeds: Vec<(PortId, u64)> = speeds.filter(|(_, speed)| *speed > 0).collect();
    let top = speeds.iter().map(|(_, speed)| *speed).max().unwrap_or(0);
    let mut likes: HashMap<LinkKind<'_>, Vec<u64>> = HashMap::new();
    if speeds.iter().any(|(_, speed)| *speed < top) {
        for &(link, speed) in &speeds {
            let mut kinds = kinds(view, link);
            kinds.dedup();
            kinds.into_iter().for_each(|kind| likes.entry(kind).or_default().push(speed));
        }
    }
    likes.values_mut().for_each(|speeds| speeds.sort_unstable());
    let judge = |&(link, speed): &(PortId, u64)| {
        let (speed_words, name) = (|| bit_rate(speed as f64), || view.timeline.link_label(link));
        let mut ends = view.topology.ends(link);
        let before = ends.find_map(|end| view.baseline(end).of_past(Measure::Speed));
        // Levels are kept with less precision than speeds.
        if let Some(before) = before.filter(|before| FULL_LOAD * before >= speed as f64) {
            let message =
                format!("{} runs at {}, and ran at {}.", name(), speed_words(), bit_rate(before));
            return slow_link(view, link, (message, speed as f64 / before), Grounds::Past);
        }
        if speed == top {
            return None;
        }
        let like = kinds(view, link).into_iter().map(|kind| (kind, &likes[&kind]));
        let like = like.filter(|(_, like)| like.len() > FASTER_MAJORITY);
        // A kind that has no faster link excuses it. One that is mixed leaves it to the next.
        let mut mixed = like.take_while(|(_, like)| like.last() > Some(&speed));
        let (kind, (faster, usual)) = mixed
            .find_map(|(kind, like)| Some((kind, slow_link::slower_than_its_like(speed, like)?)))?;
        let usual_words = bit_rate(usual as f64);
        let message =
            format!("{} runs at {}, and {faster} like it at {usual_words}.", name(), speed_words());
        let is_namesake = kind.names.is_some() || !view.timeline.is_host(link);
        let grounds = if is_namesake { Grounds::Namesakes } else { Grounds::Strangers };
        slow_link(view, link, (message, speed as f64 / usual as f64), grounds)
    };
    speeds.iter().filter_map(judge).collect()
}

/// What says that a link should be faster.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Grounds {
    Past,
    Namesakes,
    /// Hosts of another kind, which tell only if it does the same work.
    Strangers,
}

fn slow_link(
    view: &View<'_>,
    link: PortId,
    (message, share_of_speed): (String, f64),
    grounds: Grounds,
) -> Option<(Cause, bool)> {
    let topology = view.topology;
    let load_at = |end| view.load(end).unwrap_or(0.0);
    let busiest = topology.ends(link).max_by(|a, b| load_at(*a).total_cmp(&load_at(*b)))?;
    let marks = |end| view.count(end, Metric::EcnMarked) >= Some(view.thresholds.min_marks);
    let part = if view.timeline.is_host(link) {
        topology.part_of(link, view.speed(link)? as u64)
    } else {
        None
    };
    let has_faster_rail = || {
        let mut rails = topology.ports_of(topology.node(link));
        rails.any(|rail| view.speed(rail) > view.speed(link))
    };
    let may_be_by_design = grounds != Grounds::Past && !has_faster_rail();
    let is_among_faster = part == Some(RankPart::AmongFaster);
    if grounds == Grounds::Strangers && !is_among_faster
        || may_be_by_design && part == Some(RankPart::Apart)
    {
        return None;
    }
    let load = view.load(busiest);
    let confidence = match load {
        _ if is_among_faster && view.levels[link].is_in_use() => Confidence::Sure,
        _ if may_be_by_design && part == Some(RankPart::Alone) && load < Some(FULL_LOAD) => {
            Confidence::Possible
        }
        Some(IN_USE_LOAD..) => Confidence::Sure,
        _ if topology.ends(link).any(marks) => Confidence::Sure,
        _ => Confidence::Possible,
    };
    let is_idle =
        confidence == Confidence::Possible && load.is_some_and(|it| it < HARDLY_USED_LOAD);
    // Then it was faster for a part of this slice, and one that is all slow should speak for it.
    let has_just_slowed = load > Some(1.0 + COUNTER_SKEW);
    let weight = (1.0 - share_of_speed) / if has_just_slowed { load.unwrap_or(1.0) } else { 1.0 };
    let evidence = format!("{} sends {}", view.timeline.label(busiest), view.load_words(busiest));
    let cause = Cause::new(CauseId::SlowLink, Place::Link(link), confidence, message)
        .weight(weight)
        .shown_by(link, Measure::Speed)
        .evidence((!has_just_slowed).then_some(evidence))
        .fix(MEND_SPEED);
    (!is_idle || has_faster_rail() || grounds == Grounds::Past).then_some((cause, is_idle))
}

/// A fall at one port of many is put down to chance. It is none where the link, slow or down, can no
/// longer carry what it did.
pub fn tell_own_fall(topology: &Topology<'_>, seen: &mut Seen) {
    let Seen { cause, presence, is_cost_unseen, .. } = seen;
    let (CauseId::SlowLink | CauseId::LinkDown, Place::Link(link)) = (cause.id, cause.place) else {
        return;
    };
    if !*is_cost_unseen || !topology.timeline.is_host(link) {
        return;
    }
    let blocks = course::blocks(topology.timeline, link);
    let is_during = |block: &Block| presence.within(block.span) > block.span.seconds() / 2.0;
    let before =
        Levels::medians(blocks.iter().take_while(|it| !is_during(it)).map(|it| &it.levels));
    let during = Levels::medians(blocks.iter().filter(|it| is_during(it)).map(|it| &it.levels));
    let fall = [Measure::Sent, Measure::Received].into_iter().find_map(|way| {
        let (then, now) = (before.get(way)?, during.get(way)?);
        (then > during.get(Measure::Speed)? && now < FULL_LOAD * then).then_some((then, now))
    });
    if let Some((then, now)) = fall {
        cause.evidence.retain(|it| it != super::weighing::NO_FALL);
        cause.evidence.push(format!(
            "its traffic fell from {} to {}",
            bit_rate(then),
            bit_rate(now)
        ));
    }
}
