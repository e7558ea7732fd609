//! Finds, in captures of a collective, the host that starts its steps late.
//!
//! In each step a host sends once it has finished its last step and has its neighbour's data. All
//! wait for a late rank, but only that one waits with nothing to wait for. Each host is timed by
//! its own clock.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use roce_model::text::duration;
use roce_model::{Cause, CauseId, Confidence, Place, Span};

use super::View;
use crate::thresholds::{
    CAPTURED_STEPS, LATE_HOST_FACTOR, LATE_HOST_SHARE, TIMED_HOSTS, UNMATCHED_STEPS_PERCENT,
};

#[derive(Default)]
struct HostSteps {
    sent: Vec<Span>,
    received: Vec<Span>,
}

pub fn find(view: &View<'_>) -> Option<Cause> {
    let mut hosts: BTreeMap<IpAddr, HostSteps> = BTreeMap::new();
    for transfer in &view.transfers {
        hosts.entry(transfer.src).or_default().sent.extend(&transfer.sent);
        hosts.entry(transfer.dst).or_default().received.extend(&transfer.received);
    }
    let mut waits: Vec<(f64, f64, IpAddr)> = Vec::new();
    for (host, steps) in hosts {
        let (sent, received) = (Span::merged(steps.sent, 0.0), Span::merged(steps.received, 0.0));
        if let Some(wait) = idle_wait(&sent, &received) {
            waits.push((wait, median(sent.iter().map(|step| step.seconds()).collect()), host));
        }
    }
    waits.sort_by(|a, b| b.0.total_cmp(&a.0));
    let [(wait, step, host), (next, ..), ..] = waits[..] else { return None };
    if waits.len() < TIMED_HOSTS
        || wait < LATE_HOST_FACTOR * next
        || wait - next < LATE_HOST_SHARE * step
    {
        return None;
    }
    let port = view.timeline.port_at(host)?;
    let words = |seconds| duration(Duration::try_from_secs_f64(seconds).unwrap_or_default());
    let name = view.timeline.label(port);
    let message = format!(
        "{name} starts each step {} after it could, and the other ranks wait for it.",
        words(wait)
    );
    let evidence = format!(
        "{} other hosts start within {}; a step's data takes {}",
        waits.len() - 1,
        words(next),
        words(step)
    );
    let mut cause = straggler(Place::Port(port), Confidence::Likely, message).evidence([evidence]);
    for transfer in &view.transfers {
        let side = if transfer.src == host { &mut cause.culprits } else { &mut cause.victims };
        side.push(transfer.entity());
    }
    Some(cause)
}

pub fn straggler(place: Place, confidence: Confidence, message: String) -> Cause {
    Cause::new(CauseId::Straggler, place, confidence, message)
        .fix("Look at that rank's GPU clocks, CPU load and data loading, and not at the network.")
}

/// The usual time from when a host could send to when it does. `None` unless it works in steps.
fn idle_wait(sent: &[Span], received: &[Span]) -> Option<f64> {
    if sent.len() < CAPTURED_STEPS
        || sent.len().abs_diff(received.len()) > sent.len() * UNMATCHED_STEPS_PERCENT / 100
    {
        return None;
    }
    // Step k needs what arrived in step k + lag, for the latest lag that never runs ahead of time.
    let arrived_before =
        |step: &Span| received.partition_point(|other| other.end <= step.start) as isize;
    let is_followed =
        |(_, step): &(usize, &Span)| received.last().is_some_and(|last| last.end > step.start);
    let lag = sent
        .iter()
        .enumerate()
        .filter(is_followed)
        .map(|(at, step)| arrived_before(step) - 1 - at as isize)
        .min()?;
    let wait = |at: usize| {
        let needed = received.get(at.checked_add_signed(lag)?)?;
        Some(sent[at].start - needed.end.max(sent[at - 1].end))
    };
    let waits: Vec<f64> = (1..sent.len()).filter_map(wait).collect();
    (waits.len() + 1 >= CAPTURED_STEPS).then(|| median(waits))
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(0.0)
}
