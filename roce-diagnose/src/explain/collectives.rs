//! What a job's collectives tell: which rank comes late, and which step a cause slowed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use roce_model::text::{count, duration, some_of};
use roce_model::timeline::{Collective, Timeline};
use roce_model::{Cause, Confidence, Entity, Place, Span};

use super::late_sender::{median, straggler};
use crate::thresholds::{
    CLOCK_SLACK, LATE_STEPS, LATE_STEPS_PERCENT, LEAST_WAIT, LEAST_WAIT_BY_CLOCKS,
    SLOWED_COLLECTIVE, WAITING_SHARE,
};

/// The ranks' parts in each collective, by its group, operation and number.
type Steps<'a> = BTreeMap<(&'a str, &'a str, u64), Vec<&'a Collective>>;

pub fn add(timeline: &Timeline, causes: &mut Vec<Cause>) {
    let mut steps = Steps::new();
    for part in &timeline.job.collectives {
        steps.entry((&part.group, &part.operation, part.sequence)).or_default().push(part);
    }
    for parts in steps.values_mut() {
        parts.sort_by_key(|part| part.rank);
        parts.dedup_by_key(|part| part.rank);
    }
    let slowed = slowed(&steps);
    for cause in causes.iter_mut() {
        let Some(span) = cause.span else { continue };
        let span = Span { start: span.start - CLOCK_SLACK, end: span.end + CLOCK_SLACK };
        let during: Vec<&String> = slowed
            .iter()
            .filter(|(time, ..)| time.overlaps(span))
            .map(|(.., words)| words)
            .collect();
        if !during.is_empty() {
            cause.evidence.push(format!("in that time, {}", some_of(during, 1)));
        }
    }
    if let Some(mut late) = absent_rank(timeline, &steps).or_else(|| late_rank(timeline, &steps)) {
        // A rank also comes late if the network held up its step before.
        if causes.iter().any(|cause| cause.confidence != Confidence::Possible) {
            late.confidence = Confidence::Possible;
        }
        if !causes.iter().any(|cause| cause.id == late.id) {
            causes.push(late);
        }
    }
}

fn words(seconds: f64) -> String {
    duration(Duration::try_from_secs_f64(seconds).unwrap_or_default())
}

/// The slowest first. The rank that came last waited for nobody, so its time is the transfer's.
fn slowed(steps: &Steps<'_>) -> Vec<(Span, f64, String)> {
    let quickest =
        |parts: &Vec<&'_ Collective>| parts.iter().filter_map(|part| part.seconds).reduce(f64::min);
    let mut likes: BTreeMap<_, Vec<f64>> = BTreeMap::new();
    for (&(group, operation, _), parts) in steps {
        likes.entry((group, operation, parts[0].bytes)).or_default().extend(quickest(parts));
    }
    let usual: BTreeMap<_, f64> =
        likes.into_iter().map(|(like, times)| (like, median(times))).collect();
    let judge =
        |(&(group, operation, sequence), parts): (&(&str, &str, u64), &Vec<&Collective>)| {
            let seconds = quickest(parts)?;
            let usual = usual[&(group, operation, parts[0].bytes)];
            let span = parts.iter().filter_map(|part| span_of(part)).reduce(Span::join)?;
            (seconds > SLOWED_COLLECTIVE * usual).then(|| {
                (
                    span,
                    seconds / usual,
                    format!(
                        "{operation} {sequence} took {} and not {}",
                        words(seconds),
                        words(usual)
                    ),
                )
            })
        };
    let mut slowed: Vec<_> = steps.iter().filter_map(judge).collect();
    slowed.sort_by(|a, b| b.1.total_cmp(&a.1));
    slowed
}

fn span_of(part: &Collective) -> Option<Span> {
    Some(Span { start: part.start?, end: part.start? + part.seconds.unwrap_or(0.0) })
}

struct Lateness<'a> {
    part: &'a Collective,
    seconds: f64,
    is_by_clocks: bool,
}

/// The rank that came last to a collective, if the others had to wait.
fn last_to_come<'a>(parts: &[&'a Collective]) -> Option<Lateness<'a>> {
    let is_by_clocks = parts.iter().any(|part| part.seconds.is_none());
    let head_start = |part: &Collective| {
        if is_by_clocks { part.start.map(|start| -start) } else { part.seconds }
    };
    let mut ranks: Vec<(f64, &Collective)> =
        parts.iter().filter_map(|part| Some((head_start(part)?, *part))).collect();
    ranks.sort_by(|a, b| a.0.total_cmp(&b.0));
    let [(least, part), _, ..] = ranks[..] else { return None };
    let usual = ranks[ranks.len() / 2].0;
    let enough =
        if is_by_clocks { LEAST_WAIT_BY_CLOCKS } else { LEAST_WAIT.max(WAITING_SHARE * usual) };
    (usual - least >= enough).then_some(Lateness { part, seconds: usual - least, is_by_clocks })
}

fn late_rank(timeline: &Timeline, steps: &Steps<'_>) -> Option<Cause> {
    let mut by_rank: BTreeMap<(&str, u32), Vec<Lateness<'_>>> = BTreeMap::new();
    for late in steps.values().filter_map(|parts| last_to_come(parts)) {
        by_rank.entry((&late.part.group, late.part.rank)).or_default().push(late);
    }
    let (&(group, rank), late) = by_rank.iter().max_by_key(|(_, late)| late.len())?;
    let with_waits: usize =
        by_rank.iter().filter(|((of, _), _)| *of == group).map(|(_, late)| late.len()).sum();
    // In a sound job some rank is always last, but seldom the same.
    if late.len() < LATE_STEPS || 100 * late.len() < LATE_STEPS_PERCENT * with_waits {
        return None;
    }
    let all = steps.keys().filter(|(of, ..)| *of == group).count();
    let (place, name) = rank_place(timeline, rank, late[0].part.node.as_deref());
    let wait = words(median(late.iter().map(|late| late.seconds).collect()));
    let message = format!(
        "{name} comes {wait} late to {} of {}, and the other ranks wait for it.",
        late.len(),
        count(all, "collective")
    );
    let mut cause = straggler(place, Confidence::Likely, message);
    if late[0].is_by_clocks {
        cause.confidence = Confidence::Possible;
        cause = cause
            .undecided([], "Whether the hosts' clocks agree, as the records have no durations.");
    }
    cause.span = late.iter().filter_map(|late| span_of(late.part)).reduce(Span::join);
    cause.culprits = vec![Entity::named(format!("rank {rank}"))];
    Some(cause)
}

/// A rank that never entered the collective in which the others hang.
fn absent_rank(timeline: &Timeline, steps: &Steps<'_>) -> Option<Cause> {
    let hanging = steps.iter().filter(|(_, parts)| parts.iter().all(|part| !part.is_complete));
    let (&(group, operation, sequence), parts) =
        hanging.min_by_key(|((.., sequence), _)| *sequence)?;
    let of_group = || timeline.job.collectives.iter().filter(|part| part.group == group);
    let mut absent: BTreeSet<u32> = of_group().map(|part| part.rank).collect();
    for part in of_group().filter(|part| part.sequence >= sequence) {
        absent.remove(&part.rank);
    }
    let &rank = absent.first()?;
    let (place, name) = rank_place(timeline, rank, None);
    let more = if absent.len() > 1 {
        format!(" Nor did {}.", count(absent.len() - 1, "other rank"))
    } else {
        String::new()
    };
    let message = format!(
        "{name} never entered {operation} {sequence}, in which {} still waited.{more}",
        count(parts.len(), "rank")
    );
    let mut cause = straggler(
        place,
        if absent.len() == 1 { Confidence::Likely } else { Confidence::Possible },
        message,
    );
    cause.span = parts.iter().filter_map(|part| span_of(part)).reduce(Span::join);
    cause.culprits = absent.iter().map(|rank| Entity::named(format!("rank {rank}"))).collect();
    Some(cause)
}

/// With its name: "Rank 3 on gpu7".
pub fn rank_place(timeline: &Timeline, rank: u32, node: Option<&str>) -> (Place, String) {
    match node.or(timeline.job.node_of_rank(rank)).and_then(|name| timeline.node_named(name)) {
        Some(node) => (Place::Node(node), format!("Rank {rank} on {}", timeline.nodes[node].name)),
        None => (Place::Unknown, format!("Rank {rank}")),
    }
}
