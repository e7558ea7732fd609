//! What a fault cost. A collective runs at the pace of its slowest flow, so all of a job's ports
//! lose the same share.

use std::collections::{BTreeMap, BTreeSet};

use roce_model::baseline::{Levels, Measure, median};
use roce_model::timeline::{PortId, Timeline};
use roce_model::{ChangePoint, Impact, ImpactBasis, Span};

use super::course::{self, Block};
use super::onset::Presence;
use super::trial::Trial;
use super::{Question, jobs};
use crate::thresholds::{
    CLOCK_SLACK, LEAST_IMPACT, NOISE_MARGIN, STEPS_FOR_A_PACE, STOPPED, WITHIN_JITTER,
};
use crate::usual::{self, mean};

/// What one port lost while a fault was there.
struct Shortfall {
    port: PortId,
    share: f64,
    /// What it usually sends, in bits a second.
    sent: f64,
    has_stopped: bool,
    /// The share that it lost in its worst block.
    worst: f64,
    /// In standard errors.
    margin: f64,
}

/// How many ports could be compared with another time, and those of them that lost something.
#[derive(Default)]
struct Compared(usize, Vec<Shortfall>);

pub enum Measured {
    Lost(Impact, ChangePoint),
    /// There was another time to compare with, and throughput was no lower than its noise explains.
    Nothing,
    Unknown,
}

/// For each of `trials`.
pub fn measure(timeline: &Timeline, question: &Question<'_>, trials: &[Trial]) -> Vec<Measured> {
    let mut shortfalls: Vec<Compared> = trials.iter().map(|_| Compared::default()).collect();
    for port in timeline.hosts().filter(|&port| !trials.is_empty() && question.is_about(port)) {
        let blocks = course::blocks(timeline, port);
        let chosen = course::chosen(timeline, port, question.baseline);
        for (trial, Compared(compared, all)) in trials.iter().zip(&mut shortfalls) {
            let pace = if chosen.is_empty() {
                Pace::apart_from(&trial.spoilt, &blocks)
            } else {
                Pace::of(chosen.iter().collect(), true)
            };
            if let Some(pace) = pace {
                *compared += 1;
                let alone = blocks.partition_point(|it| it.span.end <= trial.alone_until);
                all.extend(pace.shortfall(port, &blocks[..alone], &trial.fault));
            }
        }
    }
    let basis =
        if question.baseline.is_some() { ImpactBasis::Baseline } else { ImpactBasis::Throughput };
    let judge = |(trial, all): (&Trial, Compared)| match all {
        Compared(0, _) => Measured::Unknown,
        _ => worst_job(timeline, basis, &trial.fault, all).unwrap_or(Measured::Nothing),
    };
    trials.iter().zip(shortfalls).map(judge).collect()
}

/// How a port works when the fault is not there.
struct Pace {
    usual: Levels,
    /// Bits a second, in and out.
    rate: f64,
    /// The standard deviation of its blocks' rates, as a share of that.
    noise: f64,
    blocks: usize,
}

impl Pace {
    /// From the best blocks that there are enough of. One beside an idle block, or a low first one,
    /// holds the start or the end of a job. One beside the fault may hold some of the fault.
    fn apart_from(fault: &Presence, blocks: &[Block]) -> Option<Self> {
        let is_full = |at: usize| {
            let around = &blocks[at.saturating_sub(1)..blocks.len().min(at + 2)];
            let began_late = match around {
                [first, next] if at == 0 => {
                    first.levels.throughput()
                        < next.levels.throughput().map(|it| WITHIN_JITTER * it)
                }
                _ => false,
            };
            !began_late && around.iter().all(|block| block.levels.is_in_use())
        };
        let of = |margin: f64, must_be_full: bool| {
            let is_fit = |&at: &usize| {
                fault.within(blocks[at].span.widened(margin)) == 0.0
                    && (!must_be_full || is_full(at))
            };
            Self::of((0..blocks.len()).filter(is_fit).map(|at| &blocks[at]).collect(), false)
        };
        let margin = fault.precision / 2.0;
        // Another host's readings may have given the fault its time.
        of(margin, true).or_else(|| of(-CLOCK_SLACK, true)).or_else(|| of(margin, false))
    }

    /// One block is enough if the user has chosen it.
    fn of(mut blocks: Vec<&Block>, is_chosen: bool) -> Option<Self> {
        blocks.retain(|block| block.levels.is_in_use());
        let usual = Levels::medians(blocks.iter().map(|block| &block.levels));
        let alike = blocks.iter().filter(|block| usual::is_same_work(&block.levels, &usual));
        let mut rates: Vec<f64> = alike.filter_map(|block| block.levels.throughput()).collect();
        // Those in which the job began or stopped are no part of its pace.
        let middle = usual::middle_mean(rates.clone())?;
        rates.retain(|rate| *rate >= middle / 2.0);
        let rate = mean(rates.iter().copied())?;
        let noise = mean(rates.iter().map(|it| (it / rate - 1.0).powi(2)))?.sqrt();
        (is_chosen || rates.len() > 1).then_some(Self { usual, rate, noise, blocks: rates.len() })
    }

    /// The blocks of a fault's time that show what it cost, and whether the job mostly stood still.
    fn telling<'a>(&self, blocks: &'a [Block], fault: &Presence) -> Option<(Vec<&'a Block>, bool)> {
        let is_below = |share: f64, at: usize| {
            blocks.get(at).is_some_and(|it| it.levels.throughput() < Some(share * self.rate))
        };
        let is_idle = |at: usize| is_below(STOPPED, at);
        let during: Vec<usize> =
            (0..blocks.len()).filter(|&at| fault.within(blocks[at].span) > 0.0).collect();
        let (mut working, other): (Vec<usize>, Vec<usize>) =
            during.iter().partition(|&&at| usual::is_same_work(&blocks[at].levels, &self.usual));
        let seconds =
            |all: &[usize]| all.iter().map(|&at| fault.within(blocks[at].span)).sum::<f64>();
        let has_stopped = seconds(&other) > seconds(&working);
        let first = *during.first()?;
        let had_stopped = is_idle(first) && seconds(&[first]) < blocks[first].span.seconds() / 2.0;
        let was_at_work = !had_stopped && first.checked_sub(1).is_some_and(|at| !is_below(0.5, at));
        let stopped_with_it = was_at_work && during.iter().take(3).any(|&at| is_idle(at));
        if has_stopped && !(stopped_with_it && other.iter().all(|&at| is_idle(at))) {
            // It does other work, such as writing a checkpoint, or its job ran at another time.
            return None;
        }
        if has_stopped {
            working.extend(other);
        } else {
            // These hold the start or the end of a job.
            working.retain(|&at| !is_idle(at + 1) && !at.checked_sub(1).is_some_and(is_idle));
        }
        Some((working.into_iter().map(|at| &blocks[at]).collect(), has_stopped))
    }

    /// `None` if the port lost no more than its noise explains.
    fn shortfall(&self, port: PortId, blocks: &[Block], fault: &Presence) -> Option<Shortfall> {
        let (working, has_stopped) = self.telling(blocks, fault)?;
        let seconds: f64 = working.iter().map(|it| fault.within(it.span)).sum();
        let lost = |block: &&Block| {
            Some(block.span.seconds() * (1.0 - block.levels.throughput()? / self.rate))
        };
        let worst =
            working.iter().filter_map(|it| Some(lost(it)? / it.span.seconds())).fold(0.0, f64::max);
        let lost: f64 = working.iter().filter_map(lost).sum();
        let all: f64 = working.iter().map(|block| block.span.seconds()).sum();
        let error = self.noise * (1.0 / working.len() as f64 + 1.0 / self.blocks as f64).sqrt();
        let (share, margin) =
            ((lost / seconds / (1.0 - fault.absent)).min(1.0), lost / all / error);
        let sent =
            self.usual.get(Measure::Sent).unwrap_or(0.0) * self.rate / self.usual.throughput()?;
        (margin > NOISE_MARGIN && share >= LEAST_IMPACT).then_some(Shortfall {
            port,
            share,
            sent,
            has_stopped,
            worst,
            margin,
        })
    }
}

/// The ports that lost about as much as the worst.
fn worst_job(
    timeline: &Timeline,
    basis: ImpactBasis,
    fault: &Presence,
    Compared(compared, mut all): Compared,
) -> Option<Measured> {
    // A job that has stopped may have ended, so those that go on slower come first.
    if all.iter().filter(|it| !it.has_stopped).count() > 1 {
        all.retain(|it| !it.has_stopped);
    }
    all.sort_by(|a, b| b.share.total_cmp(&a.share));
    let nearly_worst = all.get(all.len() / 4)?.share;
    all.retain(|it| it.share >= nearly_worst / 2.0);
    // Among many ports, a few are always low by chance. A job has several, which agree.
    let is_plain = all.len() > 1 && median(all.iter().map(|it| it.margin))? >= 3.0 * NOISE_MARGIN;
    if !is_plain && 3 * all.len() < compared {
        return None;
    }
    let mut share = median(all.iter().map(|it| it.share))?;
    // A fault that fills no reading may be shorter than it looks, and so worse. The ports are read
    // at different moments, and some have a block that it fills better.
    if fault.spans.iter().all(|span| span.seconds() <= 2.0 * fault.precision)
        && fault.spans.len() == 1
    {
        all.sort_by(|a, b| b.worst.total_cmp(&a.worst));
        share = share.max(all[all.len() / 4].worst);
    }
    let before = median(all.iter().map(|it| it.sent))?;
    let ports = Vec::from_iter(BTreeSet::from_iter(all.iter().map(|it| it.port)));
    let span = fault.whole()?;
    let change = ChangePoint {
        time: span.start,
        measure: Measure::Sent,
        ports: ports.clone(),
        before,
        after: before * (1.0 - share),
    };
    let jobs = jobs::on(timeline, &ports, Some(span));
    Some(Measured::Lost(Impact { share, basis, ports, jobs }, change))
}

/// The share of its pace that a job lost, by how often one rank begins its most frequent collective.
pub fn by_steps(timeline: &Timeline, trial: &Trial) -> Option<f64> {
    let mut starts: BTreeMap<_, Vec<f64>> = BTreeMap::new();
    for part in &timeline.job.collectives {
        let like = (&part.group, &part.operation, part.bytes, part.rank);
        starts.entry(like).or_default().extend(part.start);
    }
    let mut starts = starts.into_values().max_by_key(Vec::len)?;
    starts.sort_by(f64::total_cmp);
    let steps = starts.array_windows().map(|&[start, end]| Span { start, end });
    let is_in = |time: &Presence, step: &Span| time.within(*step) > step.seconds() / 2.0;
    let (mut during, mut apart): (Vec<Span>, Vec<Span>) =
        steps.partition(|step| is_in(&trial.fault, step));
    during.retain(|step| step.end <= trial.alone_until);
    apart.retain(|step| !is_in(&trial.spoilt, step));
    if during.len().min(apart.len()) < STEPS_FOR_A_PACE {
        return None;
    }
    let [slow, usual] = [during, apart].map(|steps| mean(steps.iter().map(|step| step.seconds())));
    Some(1.0 - usual? / slow?).filter(|share| *share >= LEAST_IMPACT)
}
