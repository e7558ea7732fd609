//! What live flows did in one interval, for the same checks that judge their whole life.

use std::net::IpAddr;

use foldhash::HashSet;
use roce_common::table::event;

use super::{Counts, Feedback, Flow, Strays};

/// What a flow had counted when the interval began.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Start {
    counts: Counts,
    events: [u64; 4],
    strays: Strays,
    received: Option<Feedback>,
    has_failed: bool,
}

impl Start {
    pub(super) fn of(flow: &Flow) -> Self {
        Self {
            counts: flow.reading.counts,
            events: flow.reading.events,
            strays: flow.strays.unwrap_or_default(),
            received: flow.received,
            has_failed: flow.reading.fatal_nak.is_some(),
        }
    }

    fn has_trouble_since(&self, flow: &Flow) -> bool {
        let counts = flow.reading.counts - self.counts;
        let has_events = flow.is_roce() && flow.reading.events != self.events;
        let has_just_failed = flow.reading.fatal_nak.is_some() && !self.has_failed;
        has_events || has_just_failed || counts.ce() > 0 || counts.mismarked() > 0
    }

    fn since(&self, flow: &Flow) -> Flow {
        // Feedback that was traced to the flow only now may be old.
        let received = flow.received.zip(self.received);
        let mut reading = flow.reading.since(self.counts, self.events);
        if self.has_failed {
            reading.fatal_nak = None;
        }
        Flow {
            reading,
            strays: flow.strays.map(|strays| strays.since(self.strays)),
            received: received.map(|(now, then)| now.combine(then, u64::saturating_sub)),
            ..flow.clone()
        }
    }
}

fn pair(flow: &Flow) -> (IpAddr, IpAddr) {
    let (src, dst) = flow.hosts();
    (src.min(dst), src.max(dst))
}

/// The interval's part of all flows between hosts that had any trouble in it. Calm costs no copy.
pub(super) fn troubled<'a>(
    flows: impl Iterator<Item = (&'a Flow, &'a Start)> + Clone,
) -> Vec<Flow> {
    let with_trouble = flows.clone().filter(|(flow, start)| start.has_trouble_since(flow));
    let troubled: HashSet<_> = with_trouble.map(|(flow, _)| pair(flow)).collect();
    if troubled.is_empty() {
        return Vec::new();
    }
    let flows = flows.filter(|(flow, _)| troubled.contains(&pair(flow)));
    let has_rnr_naks = |flow: &&Flow| flow.carried().is_some_and(|carried| carried.rnr_nak > 0);
    let not_ready: HashSet<_> =
        flows.clone().map(|(flow, _)| flow).filter(has_rnr_naks).map(pair).collect();
    let mut parts = Vec::new();
    for (flow, start) in flows {
        let mut part = start.since(flow);
        // A sender resends up to 655 ms after an RNR NAK, so the two can fall in different intervals.
        if flow.is_roce() && not_ready.contains(&pair(flow)) {
            part.reading.events[event::RETRANSMIT] = part.disorder().late;
        }
        if part.packets() > 0 || part.received.is_some_and(|received| !received.is_empty()) {
            parts.push(part);
        }
    }
    parts
}
