//! Tells causes from symptoms, over the links of a fabric.
//!
//! The time is cut into slices, so that calm does not thin trouble out. The detectors judge each
//! slice, which is then explained by itself, and a cause that lasts is joined again. A cause
//! accounts for a finding only if their places and times fit.

mod collectives;
mod comparison;
mod course;
mod curves;
mod drops;
mod echoes;
mod falls;
mod fit;
mod flows;
mod folding;
mod gaps;
mod harm;
mod harmless;
mod host_marks;
mod impact;
mod involved;
mod job_errors;
mod jobs;
mod lasting;
mod late_sender;
mod link_time;
mod links;
mod loss;
mod next;
mod onset;
mod pasted;
mod pauses;
mod probes;
mod queue_causes;
mod queues;
mod ranks;
mod slices;
mod slow_links;
mod spread;
mod sum;
mod symptoms;
#[cfg(test)]
mod tests;
mod topology;
mod totals;
mod transfers;
mod trial;
mod trouble;
mod verdict;
mod view;
mod watchdogs;
mod weighing;
mod windows;

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};

use roce_model::host::pasted::Pasted;
use roce_model::policy::Policy;
use roce_model::timeline::{PortId, Timeline};
use roce_model::{Cause, CauseId, ChangePoint, Confidence, Finding, Gap, ImpactBasis, Span};
pub use topology::Topology;
pub use trouble::{Sign, Trouble};

pub use self::comparison::Rail;
use self::course::Pasts;
pub use self::curves::{Crowd, Curve, Frame, Plot, Point, growth};
pub use self::falls::Fall;
use self::fit::Footprint;
use self::harm::Reach;
pub use self::involved::{Involved, Involvement, MOST_FOLLOWED, Part};
pub use self::jobs::JobScope;
use self::lasting::{Lasting, Seen};
pub use self::next::NextCommand;
pub use self::pasted::{Blame, Suspect};
use self::slices::Slices;
use self::symptoms::{KnownSymptoms, OfSlices};
pub use self::symptoms::{Symptom, SymptomClass};
pub use self::transfers::Transfer;
use self::verdict::LoadSums;
pub use self::verdict::{Load, Range, Verdict};
use self::view::View;
use crate::thresholds::{BURST, RARE_LOSS_WEIGHT};

/// So many causes of a slice name all that they may reach. With more, a far victim fits too many
/// of them to tell anything, and the answer would grow with the square of the fabric.
const MOST_IN_FULL: usize = 16;

/// What the user asks of a timeline.
#[derive(Default)]
pub struct Question<'a> {
    /// The same cluster at another time, which stands in for each port's own past.
    pub baseline: Option<&'a Timeline>,
    pub job: Option<JobScope>,
    /// What is wrong with the settings of the timeline's hosts.
    pub of_settings: Vec<Symptom>,
    /// The hosts' ports that are for something else, such as storage, and so may be slower.
    pub not_rails: BTreeSet<PortId>,
    /// What pasted text shows, and what is wrong with that.
    pub pasted: Pasted,
    pub suspects: Vec<Suspect>,
    /// For a live view: what ended before this time is only the past that the rest is judged by.
    pub open_from: Option<f64>,
}

impl Question<'_> {
    fn is_open(&self, span: Option<Span>) -> bool {
        self.open_from.zip(span).is_none_or(|(from, span)| span.end > from)
    }

    fn is_about(&self, port: PortId) -> bool {
        self.job.as_ref().is_none_or(|job| job.ports.contains(&port))
    }
}

pub struct Answer {
    pub verdict: Verdict,
    pub load: Load,
    /// The best first.
    pub causes: Vec<Cause>,
    /// Those that were over by [`Question::open_from`]. They have no part in the verdict.
    pub ended: Vec<Cause>,
    /// The falls in throughput that no cause explains, the worst first.
    pub falls: Vec<Fall>,
    /// What changed as a cause began or throughput fell, in the order of time.
    pub changes: Vec<ChangePoint>,
    /// Empty without a baseline.
    pub rails: Vec<Rail>,
    /// The findings that no cause explains.
    pub others: Vec<Finding>,
    /// What could not be seen.
    pub gaps: Vec<Gap>,
    pub transfers: Vec<Transfer>,
    pub span: Option<Span>,
    /// What each port showed in each slice, whether a cause explains it or not.
    pub troubles: Vec<Trouble>,
    /// Whether it rests on pasted text, at least in part.
    pub has_pastes: bool,
    pub next: Option<NextCommand>,
}

pub fn explain(timeline: &Timeline, policy: &Policy, mut question: Question<'_>) -> Answer {
    let mut topology = Topology::of(timeline);
    topology.not_rails = std::mem::take(&mut question.not_rails);
    let mut symptoms = windows::of_the_whole(timeline, policy);
    symptoms.append(&mut question.of_settings);
    symptoms.extend(pasted::symptoms(&question.suspects));
    let known = KnownSymptoms::new(timeline, symptoms);
    let transfers = transfers::of(&timeline.traffic);
    let slices = Slices::of(timeline, &transfers);

    let mut pasts = Pasts::new(timeline, question.baseline);
    let mut lasting = Lasting::default();
    let mut of_slices = OfSlices::default();
    let mut load = LoadSums::default();
    let mut troubles = Vec::new();
    for slice in slices.with_flows(&transfers) {
        let span = slice.0.span;
        pasts.advance(timeline, span);
        let mut view = View::new(&topology, &known, policy, (&slices, &pasts), slice);
        in_slice(&mut view).into_iter().for_each(|cause| lasting.add(Seen::new(&topology, cause)));
        troubles.extend(trouble::of(&view));
        if question.is_open(span) {
            load.add(&view, &question);
        }
        of_slices.add(view);
    }
    let mut gaps = gaps::of(timeline, &slices, !transfers.is_empty());
    if !question.pasted.is_empty() && slices.span.is_none() {
        gaps::keep_those_of_pastes(timeline, &mut gaps);
    }
    if question.baseline.is_some() && !pasts.meets_baseline {
        gaps.push(Gap::NotInBaseline);
    } else if load.has_traffic
        && !pasts.has_any
        && slices.span.is_some_and(|it| it.seconds() >= BURST)
    {
        gaps.push(if load.has_like { Gap::NoPast } else { Gap::NoBaseline });
    }
    let mut falls = falls::find(timeline, &question, std::mem::take(&mut pasts.falls));
    drop(pasts);

    let mut seen = lasting.into_causes();
    harmless::drop_passing(&mut seen, slices.all.len());
    let mut changes = weighing::weigh(&topology, &question, &mut seen, &falls);
    seen.iter_mut().for_each(|it| slow_links::tell_own_fall(&topology, it));
    let end = slices.span.map_or(f64::MAX, |span| span.end);
    harmless::drop_costless(&topology, &mut seen, &falls, end);
    echoes::drop_all(&topology, &mut seen);
    let (mut causes, mut others) =
        with_symptoms(&topology, policy, seen, known.with(of_slices), &mut gaps);
    pasted::add(&question.suspects, &mut causes, &mut others);
    watchdogs::add(timeline, &question.pasted, &mut causes);
    totals::add(timeline, (&question.pasted, policy.roce.priority), &mut causes, &mut others);
    if let Some(job) = &question.job {
        causes.retain(|cause| job.is_touched_by(&topology, cause));
        others.retain(|finding| job.is_concerned_by(timeline, finding));
    }
    if timeline.is_partial() || slices.are_of_different_times {
        for cause in &mut causes {
            cause.confidence = cause.confidence.max(Confidence::Likely);
        }
    }
    causes.sort_by(by_rank);

    let began_at =
        |cause: &Cause, time| is_measured(cause) && cause.span.is_some_and(|it| it.start == time);
    changes.dedup_by(|a, b| a.time == b.time);
    changes.retain(|change| causes.iter().any(|cause| began_at(cause, change.time)));
    falls.retain(|fall| !causes.iter().any(|cause| fall.is_explained_by(cause)));
    changes.extend(causes.iter().filter_map(|cause| cause.onset.clone()));
    changes.extend(falls.iter().map(|fall| fall.change.clone()));
    changes.sort_by(|a, b| a.time.total_cmp(&b.time));
    let ended = causes.extract_if(.., |cause| !question.is_open(cause.span)).collect();
    others.retain(|finding| question.is_open(finding.span()));
    falls.retain(|fall| question.is_open(Some(fall.span.widened(fall.precision))));
    let mut answer = Answer {
        verdict: Verdict::Undecided,
        load: load.finish(&transfers, policy.thresholds.min_marks),
        causes,
        ended,
        falls,
        changes,
        rails: comparison::of(timeline, &question),
        others,
        gaps,
        span: slices.span,
        troubles,
        transfers,
        has_pastes: !question.pasted.is_empty(),
        next: None,
    };
    answer.verdict = verdict::of(timeline, &answer);
    let Question { pasted, suspects, .. } = &question;
    answer.next = next::of(&next::Known { timeline, answer: &answer, pasted, suspects });
    answer
}

/// Each step is told what the earlier ones have explained.
fn in_slice(view: &mut View<'_>) -> Vec<Cause> {
    let mut causes = links::find(view);
    let view = &*view;
    causes.extend(pauses::find(view));
    queues::add(view, &mut causes);
    flows::add(view, &mut causes);
    causes.extend(host_marks::find(view, &causes));
    causes.extend(drops::at_switches(view, &causes));
    loss::add(view, &mut causes);
    if causes.iter().all(|cause| cause.confidence == Confidence::Possible) {
        causes.extend(late_sender::find(view));
    }
    causes.extend(pauses::from_out_of_view(view, &causes));
    harm::name_throttled(view, &mut causes);
    let mut best_first: Vec<&mut Cause> = causes.iter_mut().collect();
    best_first.sort_by(|a, b| by_rank(a, b));
    for (at, cause) in best_first.into_iter().enumerate() {
        harm::describe(view, cause, if at < MOST_IN_FULL { Reach::Far } else { Reach::Near });
        cause.span = cause.span.or(view.span_of(cause.place));
    }
    causes
}

/// Adds the causes that need no slice, and returns all with the findings that none explains.
fn with_symptoms(
    topology: &Topology<'_>,
    policy: &Policy,
    seen: Vec<Seen>,
    symptoms: Vec<Symptom>,
    gaps: &mut Vec<Gap>,
) -> (Vec<Cause>, Vec<Finding>) {
    let name =
        |cause: &Cause| (cause.id, cause.place, cause.candidates.clone(), cause.message.clone());
    let (mut causes, footprints): (Vec<Cause>, Vec<Footprint>) =
        seen.into_iter().map(|seen| (seen.cause, seen.footprint)).unzip();
    let mut footprints: BTreeMap<_, Footprint> = causes.iter().map(name).zip(footprints).collect();
    probes::add(topology, policy, &mut causes);
    job_errors::add(topology, policy, &mut causes);
    collectives::add(topology.timeline, &mut causes, gaps);
    let with_footprint = |cause: Cause| {
        let footprint = footprints.remove(&name(&cause));
        let footprint = footprint.unwrap_or_else(|| Footprint::of(topology, &cause));
        (cause, footprint)
    };
    let mut causes: Vec<(Cause, Footprint)> = causes.into_iter().map(with_footprint).collect();
    causes.extend(folding::own_causes(topology, &symptoms));
    folding::drop_lookalikes(topology, &mut causes);
    let others = folding::fold(topology, &mut causes, symptoms);
    (causes.into_iter().map(|(cause, _)| cause).collect(), others)
}

/// Whether a job was seen to be slower in the time of `cause`.
fn is_measured(cause: &Cause) -> bool {
    cause.impact.as_ref().is_some_and(|impact| impact.basis != ImpactBasis::LinkTime)
}

fn by_rank(a: &Cause, b: &Cause) -> Ordering {
    let cost = |cause: &Cause| cause.impact.as_ref().map_or(0.0, |impact| impact.share);
    rank(a).cmp(&rank(b)).then(cost(b).total_cmp(&cost(a))).then(b.weight.total_cmp(&a.weight))
}

/// What is probable comes first; of that, what was seen to slow a job; and then what is broken
/// before what is only full.
fn rank(cause: &Cause) -> (bool, bool, u8, Confidence) {
    let kind = match cause.id {
        CauseId::PauseDeadlock => 0,
        CauseId::PauseStorm | CauseId::Congestion => 3,
        CauseId::LinkWear => 4,
        id if id.is_congestion() => 2,
        CauseId::LossyLink
            if cause.confidence != Confidence::Sure && cause.weight < RARE_LOSS_WEIGHT =>
        {
            2
        }
        _ => 1,
    };
    // A peer that does not answer has ended the job, however little else is known of it.
    let has_ended_it = matches!(cause.id, CauseId::DeadPeer | CauseId::Unreachable);
    let is_doubtful = cause.confidence == Confidence::Possible && !has_ended_it;
    (is_doubtful, !is_measured(cause), kind, cause.confidence)
}
