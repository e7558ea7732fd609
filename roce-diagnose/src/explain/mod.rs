//! Tells causes from symptoms, over the links of a fabric.
//!
//! The time is cut into slices, so that calm does not thin trouble out. Each slice is explained by
//! itself, and a cause that lasts is joined again.

mod collectives;
mod flows;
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
mod symptoms;
mod topology;
mod trouble;
mod unseen;
mod view;

use std::cmp::Ordering;
use std::collections::BTreeMap;

use roce_model::policy::Thresholds;
use roce_model::timeline::Timeline;
use roce_model::{Cause, CauseId, Confidence, Finding, Place, Span};
pub use topology::Topology;
pub use trouble::{Sign, Trouble};

use self::harm::Reach;
use self::slices::Slices;
use self::view::View;

/// The weight of a link that damages about one frame in ten million.
const RARE_LOSS: f64 = 0.22;
/// So many causes of a slice name all that they may reach. With more, a far victim fits too many
/// of them to tell anything, and the answer would grow with the square of the fabric.
const MOST_IN_FULL: usize = 16;

pub struct Answer {
    /// The best first.
    pub causes: Vec<Cause>,
    /// The findings that no cause explains.
    pub others: Vec<Finding>,
    pub unseen: Vec<String>,
    pub span: Option<Span>,
    /// What each port showed in each slice, whether a cause explains it or not.
    pub troubles: Vec<Trouble>,
}

pub fn explain(timeline: &Timeline, thresholds: &Thresholds) -> Answer {
    let topology = Topology::of(timeline);
    let slices = Slices::of(timeline);
    let mut found = Vec::new();
    let mut troubles = Vec::new();
    for slice in slices.iter() {
        let view = View::new(&topology, thresholds, slice);
        found.extend(in_slice(&view));
        troubles.extend(trouble::of(&view));
    }
    let mut causes = joined(found);
    probes::add(&topology, &mut causes);
    job_errors::add(&topology, &mut causes);
    collectives::add(timeline, &mut causes);
    let others = symptoms::fold(&topology, &mut causes);
    drop_the_vague(&mut causes);
    if timeline.is_partial || slices.are_of_different_times {
        for cause in &mut causes {
            cause.confidence = cause.confidence.max(Confidence::Likely);
        }
    }
    causes.sort_by(by_rank);
    Answer {
        causes,
        others,
        unseen: unseen::of(timeline, &slices),
        span: timeline.span(),
        troubles,
    }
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

/// Of one cause in several slices, the worst slice speaks for all.
fn joined(causes: Vec<Cause>) -> Vec<Cause> {
    let mut all: BTreeMap<(CauseId, Place, Vec<Place>), Cause> = BTreeMap::new();
    for mut cause in causes {
        let candidates =
            if cause.place == Place::Unknown { cause.candidates.clone() } else { Vec::new() };
        let key = (cause.id, cause.place, candidates);
        if let Some(earlier) = all.remove(&key) {
            let span = earlier.span.into_iter().chain(cause.span).reduce(Span::join);
            if (earlier.confidence, -earlier.weight) <= (cause.confidence, -cause.weight) {
                cause = earlier;
            }
            cause.span = span;
        }
        all.insert(key, cause);
    }
    all.into_values().collect()
}

/// At the edge of a slice, a symptom can be seen without its cause.
fn drop_the_vague(causes: &mut Vec<Cause>) {
    let is_vague = |cause: &Cause| matches!(cause.id, CauseId::PauseStorm | CauseId::Congestion);
    let placed: Vec<Span> = causes
        .iter()
        .filter(|cause| !is_vague(cause) && !cause.spread.is_empty())
        .filter_map(|cause| cause.span)
        .collect();
    causes.retain(|cause| {
        !is_vague(cause)
            || cause.span.is_none_or(|span| !placed.iter().any(|other| other.overlaps(span)))
    });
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
        CauseId::LossyLink if cause.confidence != Confidence::Sure && cause.weight < RARE_LOSS => 2,
        _ => 1,
    };
    // A peer that stopped answering has ended the job, however little else is known of it.
    let is_doubtful = cause.confidence == Confidence::Possible && cause.id != CauseId::DeadPeer;
    (is_doubtful, kind, cause.confidence)
}
