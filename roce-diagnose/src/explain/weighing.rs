//! Gives the causes of all slices their time and their cost.

use roce_model::timeline::Timeline;
use roce_model::{CauseId, ChangePoint, Confidence, Impact, ImpactBasis};

use super::impact::{self, Measured};
use super::lasting::{self, Seen};
use super::onset;
use super::trial::{Trial, began_amid};
use super::{Fall, MOST_IN_FULL, Question, Topology, by_rank, link_time, links};

pub const NO_FALL: &str = "no fall in throughput could be measured";

/// Only the best get an impact. Returns the falls in throughput that these were measured by.
pub fn weigh(
    topology: &Topology<'_>,
    question: &Question<'_>,
    all: &mut Vec<Seen>,
    falls: &[Fall],
) -> Vec<ChangePoint> {
    let timeline = topology.timeline;
    for Seen { cause, presence, .. } in all.iter_mut() {
        *presence = onset::find(timeline, cause, std::mem::take(presence));
        links::count_flaps(topology, cause);
        // Marked flows are a cause only from the moment at which a fall in throughput shows.
        let is_then = |fall: &&Fall| presence.whole().is_some_and(|it| it.overlaps(fall.span));
        if cause.id.is_congestion()
            && cause.signal.is_none()
            && let Some(fall) = falls.iter().find(is_then)
        {
            cause.span = Some(fall.span);
            *presence = fall.presence();
        }
    }
    lasting::join_by_node(topology, all);
    // One that began in view is the likelier cause of a change.
    let order = |it: &Seen| (it.cause.confidence == Confidence::Possible, it.cause.onset.is_none());
    all.sort_by(|a, b| order(a).cmp(&order(b)).then(by_rank(&a.cause, &b.cause)));
    let best = all.iter_mut().filter(|seen| seen.cause.id != CauseId::LinkWear).take(MOST_IN_FULL);
    let best: Vec<&mut Seen> = best.collect();
    let measured = measure(timeline, question, &Vec::from_iter(best.iter().map(|it| &**it)), falls);
    let mut changes = Vec::new();
    for (seen, (trial, measured)) in best.into_iter().zip(measured) {
        let Seen { cause, presence, is_cost_unseen, .. } = seen;
        match measured {
            Measured::Lost(impact, change) => {
                cause.impact = Some(impact);
                changes.push(change);
            }
            Measured::Nothing => {
                *is_cost_unseen = true;
                cause.evidence.push(NO_FALL.into());
            }
            Measured::Unknown => cause.impact = link_time::estimate(topology, cause, presence),
        }
        if let Some(share) = impact::by_steps(timeline, &trial) {
            let (ports, jobs) =
                cause.impact.take().map(|it| (it.ports, it.jobs)).unwrap_or_default();
            cause.impact = Some(Impact { share, basis: ImpactBasis::Steps, ports, jobs });
            *is_cost_unseen = false;
        }
    }
    changes
}

/// Of two faults that overlap and began at different times, each costs what was lost as it began.
fn measure(
    timeline: &Timeline,
    question: &Question<'_>,
    all: &[&Seen],
    falls: &[Fall],
) -> Vec<(Trial, Measured)> {
    let firm = Vec::from_iter(all.iter().filter(|it| it.is_firm()).map(|it| &it.presence));
    // A fall that a cause began may outlast that cause, if the next one takes over.
    let is_unexplained =
        |fall: &&Fall| !firm.iter().filter_map(|it| it.whole()).any(|it| fall.began_with(it));
    let falls = Vec::from_iter(falls.iter().filter(is_unexplained).map(Fall::presence));
    // One whose own counter does not show its start may have been there before it was seen.
    let has_begun = |seen: &Seen| seen.cause.onset.is_some();
    let trial = |seen: &&Seen| {
        let trial = Trial::of(&seen.presence, &firm);
        if has_begun(seen) { trial.amid(firm.iter().copied().chain(&falls)) } else { trial }
    };
    let mut trials = Vec::from_iter(all.iter().map(trial));
    let mut measured = impact::measure(timeline, question, &trials);

    let slowed = |at: usize| match &measured[at] {
        Measured::Lost(impact, _) => &impact.ports[..],
        _ => &[],
    };
    let until_the_next = |at: usize| {
        let adds_to_it = |&later: &usize| {
            has_begun(all[later])
                && began_amid(&all[later].presence, &all[at].presence)
                && slowed(later).iter().any(|port| slowed(at).binary_search(port).is_ok())
        };
        let later = (0..all.len()).filter(adds_to_it).filter_map(|it| all[it].presence.whole());
        let alone_until = later.map(|span| span.start).reduce(f64::min)?;
        Some((at, Trial { alone_until, ..trials[at].clone() }))
    };
    let (earlier, alone): (Vec<usize>, Vec<Trial>) =
        (0..all.len()).filter_map(until_the_next).unzip();
    let again = impact::measure(timeline, question, &alone);
    for ((at, trial), own) in earlier.into_iter().zip(alone).zip(again) {
        (trials[at], measured[at]) = (trial, own);
    }
    trials.into_iter().zip(measured).collect()
}
