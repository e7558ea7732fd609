//! Tells causes from symptoms, over the links of a fabric.
//!
//! The time is cut into slices, so that calm does not thin trouble out. The detectors judge each
//! slice, which is then explained by itself, and a cause that lasts is joined again. A cause
//! accounts for a finding only if their places and times fit.

mod collectives;
mod dead_queue_pairs;
mod fit;
mod flows;
mod folding;
mod gaps;
mod harm;
mod job_errors;
mod late_sender;
mod links;
mod loss;
mod pauses;
mod probes;
mod queue_causes;
mod queues;
mod slices;
mod spread;
mod statuses;
mod sum;
mod symptoms;
#[cfg(test)]
mod tests;
mod topology;
mod transfers;
mod trouble;
mod view;
mod windows;

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};

use roce_model::policy::Policy;
use roce_model::timeline::Timeline;
use roce_model::{Cause, CauseId, Confidence, Finding, Gap, Place, Span};
pub use topology::Topology;
pub use trouble::{Sign, Trouble};

use self::fit::Footprint;
use self::harm::Reach;
use self::slices::Slices;
use self::symptoms::{KnownSymptoms, OfSlices};
pub use self::symptoms::{Symptom, SymptomClass};
pub use self::transfers::Transfer;
use self::view::View;
use crate::thresholds::RARE_LOSS_WEIGHT;

/// So many causes of a slice name all that they may reach. With more, a far victim fits too many
/// of them to tell anything, and the answer would grow with the square of the fabric.
const MOST_IN_FULL: usize = 16;

pub struct Answer {
    /// The best first.
    pub causes: Vec<Cause>,
    /// The findings that no cause explains.
    pub others: Vec<Finding>,
    /// What could not be seen.
    pub gaps: Vec<Gap>,
    pub transfers: Vec<Transfer>,
    pub span: Option<Span>,
    /// What each port showed in each slice, whether a cause explains it or not.
    pub troubles: Vec<Trouble>,
}

/// `of_settings` is what is wrong with the settings of the timeline's hosts.
pub fn explain(timeline: &Timeline, policy: &Policy, of_settings: Vec<Symptom>) -> Answer {
    let topology = Topology::of(timeline);
    let mut symptoms = windows::of_the_whole(timeline, policy);
    symptoms.extend(of_settings);
    let known = KnownSymptoms::new(timeline, symptoms);
    let transfers = transfers::of(&timeline.traffic);
    let slices = Slices::of(timeline, &transfers);

    let mut lasting = Lasting::default();
    let mut of_slices = OfSlices::default();
    let mut troubles = Vec::new();
    for slice in slices.with_flows(&transfers) {
        let view = View::new(&topology, &known, policy, &slices, slice);
        in_slice(&view).into_iter().for_each(|cause| lasting.add(&topology, cause));
        troubles.extend(trouble::of(&view));
        of_slices.add(view);
    }
    let symptoms = known.with(of_slices);

    let name =
        |cause: &Cause| (cause.id, cause.place, cause.candidates.clone(), cause.message.clone());
    let (mut causes, footprints): (Vec<Cause>, Vec<Footprint>) =
        lasting.0.into_values().flatten().unzip();
    let mut footprints: BTreeMap<_, Footprint> = causes.iter().map(name).zip(footprints).collect();
    probes::add(&topology, policy, &mut causes);
    job_errors::add(&topology, &mut causes);
    collectives::add(timeline, &mut causes);
    let with_footprint = |cause: Cause| {
        let footprint = footprints.remove(&name(&cause));
        let footprint = footprint.unwrap_or_else(|| Footprint::of(&topology, &cause));
        (cause, footprint)
    };
    let mut causes: Vec<(Cause, Footprint)> = causes.into_iter().map(with_footprint).collect();
    causes.extend(folding::own_causes(&topology, &symptoms));
    folding::drop_lookalikes(&topology, &mut causes);
    let others = folding::fold(&topology, &mut causes, symptoms);

    let mut causes: Vec<Cause> = causes.into_iter().map(|(cause, _)| cause).collect();
    if timeline.is_partial() || slices.are_of_different_times {
        for cause in &mut causes {
            cause.confidence = cause.confidence.max(Confidence::Likely);
        }
    }
    causes.sort_by(by_rank);
    let gaps = gaps::of(timeline, &slices, !transfers.is_empty());
    Answer { causes, others, gaps, span: slices.span, troubles, transfers }
}

/// Each step is told what the earlier ones have explained.
fn in_slice(view: &View<'_>) -> Vec<Cause> {
    let mut causes = links::find(view);
    causes.extend(pauses::find(view));
    queues::add(view, &mut causes);
    flows::add(view, &mut causes);
    loss::add(view, &mut causes);
    if causes.iter().all(|cause| cause.confidence == Confidence::Possible) {
        causes.extend(late_sender::find(view));
    }
    causes.extend(pauses::from_out_of_view(view, &causes));
    let mut best_first: Vec<&mut Cause> = causes.iter_mut().collect();
    best_first.sort_by(|a, b| by_rank(a, b));
    for (at, cause) in best_first.into_iter().enumerate() {
        harm::describe(view, cause, if at < MOST_IN_FULL { Reach::Far } else { Reach::Near });
        cause.span = cause.span.or(view.span_of(cause.place));
    }
    causes
}

/// The causes of all slices so far.
#[derive(Default)]
struct Lasting(BTreeMap<(CauseId, Place), Vec<(Cause, Footprint)>>);

impl Lasting {
    /// Of one cause in several slices, the worst slice speaks for all.
    fn add(&mut self, topology: &Topology<'_>, mut cause: Cause) {
        let is_placed = cause.place != Place::Unknown;
        let footprint = Footprint::of(topology, &cause);
        let alike = self.0.entry((cause.id, cause.place)).or_default();
        // With no place, it is the same cause only if it has something in common with the other.
        let is_same = |(_, known): &&mut (Cause, Footprint)| {
            is_placed || footprint.sites().next().is_none() || known.meets(&footprint, None)
        };
        let Some((known, known_footprint)) = alike.iter_mut().find(is_same) else {
            return alike.push((cause, footprint));
        };
        known_footprint.join(footprint);
        let span = known.span.into_iter().chain(cause.span).reduce(Span::join);
        if (cause.confidence, -cause.weight) < (known.confidence, -known.weight) {
            std::mem::swap(known, &mut cause);
        }
        known.span = span;
        if !is_placed && !cause.victims.is_empty() {
            known.victims = BTreeSet::from_iter(known.victims.drain(..).chain(cause.victims))
                .into_iter()
                .collect();
        }
    }
}

fn by_rank(a: &Cause, b: &Cause) -> Ordering {
    rank(a).cmp(&rank(b)).then(b.weight.total_cmp(&a.weight))
}

/// What is probable comes first, and of that, what is broken before what is only busy.
fn rank(cause: &Cause) -> (bool, u8, Confidence) {
    let kind = match cause.id {
        CauseId::PauseDeadlock => 0,
        CauseId::PauseStorm | CauseId::Congestion => 3,
        id if id.is_congestion() => 2,
        CauseId::LossyLink
            if cause.confidence != Confidence::Sure && cause.weight < RARE_LOSS_WEIGHT =>
        {
            2
        }
        _ => 1,
    };
    // A peer that stopped answering has ended the job, however little else is known of it.
    let is_doubtful = cause.confidence == Confidence::Possible && cause.id != CauseId::DeadPeer;
    (is_doubtful, kind, cause.confidence)
}
