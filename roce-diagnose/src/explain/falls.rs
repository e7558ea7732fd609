//! Falls in a job's throughput, whether a cause is in view or not.

use std::collections::BTreeSet;

use roce_model::baseline::median;
use roce_model::timeline::{PortId, Timeline};
use roce_model::{Cause, ChangePoint, Impact, Span};

use super::course::{self, Block};
use super::impact::{self, Measured};
use super::onset::Presence;
use super::trial::Trial;
use super::{MOST_IN_FULL, Question, jobs};
use crate::thresholds::{LEAST_FALL, READINGS_TOGETHER, SAME_EVENT};
use crate::usual;

/// A fall shows after three blocks. Its start is looked for in twice as many.
const LOOK_BACK: usize = 6;
/// So many of its ports give a fall's time.
const TIMING_PORTS: usize = 32;

#[derive(Clone, Debug)]
pub struct Fall {
    pub span: Span,
    pub change: ChangePoint,
    pub impact: Impact,
    /// The time between two readings.
    pub precision: f64,
}

impl Fall {
    pub(super) fn presence(&self) -> Presence {
        Presence { spans: vec![self.span], precision: self.precision, absent: 0.0 }
    }

    pub(super) fn began_with(&self, other: Span) -> bool {
        (other.start - self.span.start).abs() <= READINGS_TOGETHER * self.precision
    }

    /// Whether `cause` began at about the same time, or was measured to cost most of this.
    pub(super) fn is_explained_by(&self, cause: &Cause) -> bool {
        let Some(span) = cause.span.filter(|span| span.widened(self.precision).overlaps(self.span))
        else {
            return false;
        };
        let costs_as_much =
            cause.impact.as_ref().is_some_and(|it| it.share >= self.impact.share / 2.0);
        self.began_with(span) || costs_as_much && super::is_measured(cause)
    }
}

/// `noticed` has the block in which each port's fall first showed.
pub fn find(
    timeline: &Timeline,
    question: &Question<'_>,
    mut noticed: Vec<(PortId, Span)>,
) -> Vec<Fall> {
    noticed.retain(|(port, _)| question.is_about(*port));
    noticed.sort_by(|a, b| a.1.start.total_cmp(&b.1.start));
    let mut groups: Vec<&[(PortId, Span)]> = Vec::new();
    let mut rest = &noticed[..];
    while let Some((_, first)) = rest.first() {
        let together = rest.partition_point(|(_, it)| it.start <= first.end + SAME_EVENT / 2.0);
        groups.push(&rest[..together]);
        rest = &rest[together..];
    }
    groups.sort_by_key(|group| std::cmp::Reverse(group.len()));
    let mut times: Vec<Presence> = Vec::new();
    for group in groups.into_iter().take(MOST_IN_FULL) {
        let is_new = |time: &Presence| {
            time.whole()
                .is_some_and(|span| times.iter().all(|it| it.within(span) < span.seconds() / 2.0))
        };
        if let Some(time) = time_of(timeline, question, group).filter(is_new) {
            times.push(time);
        }
    }
    let trials = Vec::from_iter(times.iter().map(|time| Trial::of(time, &[])));
    let measured = impact::measure(timeline, question, &trials);
    let fall = |(time, measured): (&Presence, Measured)| {
        let Measured::Lost(impact, change) = measured else { return None };
        let fall = Fall { span: time.whole()?, change, impact, precision: time.precision };
        (fall.impact.share >= LEAST_FALL && is_of_one_job(timeline, &fall)).then_some(fall)
    };
    let mut falls: Vec<Fall> = times.iter().zip(measured).filter_map(fall).collect();
    falls.sort_by(|a, b| b.impact.share.total_cmp(&a.impact.share));
    falls
}

/// Storage has good and bad minutes, and the next job may simply move less.
fn is_of_one_job(timeline: &Timeline, fall: &Fall) -> bool {
    let ports = &fall.impact.ports;
    let [before, after] = [-2.0, 2.0].map(|readings| {
        jobs::on(timeline, ports, Some(Span::at(fall.span.start + readings * fall.precision)))
    });
    let any_block = |port, is: fn(&Block) -> bool| course::blocks(timeline, port).iter().any(is);
    let is_collective =
        || ports.iter().any(|&it| any_block(it, |it| usual::is_two_way(&it.levels)));
    let is_most_of_the_view = || {
        let mut in_use = timeline.hosts().filter(|&it| any_block(it, |it| it.levels.is_in_use()));
        in_use.nth(2 * ports.len()).is_none()
    };
    let goes_on = before.is_empty() || before.iter().any(|job| after.contains(job));
    goes_on && (is_collective() || is_most_of_the_view())
}

fn time_of(
    timeline: &Timeline,
    question: &Question<'_>,
    group: &[(PortId, Span)],
) -> Option<Presence> {
    let mut seen = BTreeSet::new();
    let firsts = group.iter().filter(|(port, _)| seen.insert(*port)).take(TIMING_PORTS);
    let of_port = |&(port, noticed): &(PortId, Span)| {
        let chosen = course::chosen(timeline, port, question.baseline);
        low_stretch(&course::blocks(timeline, port), &chosen, noticed)
    };
    let spans: Vec<Span> = firsts.filter_map(of_port).collect();
    let start = median(spans.iter().map(|span| span.start))?;
    let end = median(spans.iter().map(|span| span.end))?;
    Some(Presence {
        spans: vec![Span { start, end }],
        precision: group[0].1.seconds(),
        absent: 0.0,
    })
}

/// The stretch around `noticed` that lies furthest below the middle of the old rate and the new.
fn low_stretch(blocks: &[Block], chosen: &[Block], noticed: Span) -> Option<Span> {
    let at = blocks.iter().position(|block| block.span == noticed)?;
    let rate = |blocks: &[Block]| {
        let in_use = blocks.iter().filter(|block| block.levels.is_in_use());
        usual::middle_mean(in_use.filter_map(|block| block.levels.throughput()).collect())
    };
    let recent = at.saturating_sub(2);
    let old = if chosen.is_empty() { rate(&blocks[..recent])? } else { rate(chosen)? };
    let middle = old.midpoint(rate(&blocks[recent..=at])?);
    // How many blocks in a row, from the first on, lie furthest below it.
    let low_run = |blocks: &mut dyn Iterator<Item = &Block>| {
        let (mut below, mut most, mut length) = (0.0, 0.0, 0);
        for (block, count) in blocks.take_while(|it| it.levels.is_in_use()).zip(1..) {
            below += middle - block.levels.throughput().unwrap_or(middle);
            if below > most {
                (most, length) = (below, count);
            }
        }
        length
    };
    let first = at - low_run(&mut blocks[..at].iter().rev().take(LOOK_BACK));
    let last = at + low_run(&mut blocks[at + 1..].iter());
    let is_lasting = last - first >= 2 || last - first + 1 == blocks.len();
    is_lasting.then(|| blocks[first].span.join(blocks[last].span))
}
