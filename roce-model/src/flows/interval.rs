//! What live flows did in one interval, for the same checks that judge their whole life.

use foldhash::{HashMap, HashSet};
use roce_common::key::{Addresses, FlowKey};
use roce_common::table::event;

use super::{Counts, Feedback, Flow, FlowCounters, Packed, Reading, Strays};

/// What a flow had counted when the interval began.
#[derive(Clone, Copy, Debug)]
pub(super) struct Start {
    counts: Counts,
    events: [u64; 4],
    strays: Strays,
    received: Option<Feedback>,
    has_failed: bool,
}

/// A compact [`Start`]. The default is that of a new flow, for which all feedback is new.
#[derive(Clone, Debug, Default)]
pub(super) struct PackedStart(Packed<21>);

impl PackedStart {
    pub(super) fn of(flow: &Flow) -> Self {
        let Reading { counts, events, fatal_nak, .. } = flow.reading();
        let strays = flow.strays().unwrap_or_default();
        let mut numbers = [0; 21];
        numbers[..15].copy_from_slice(&FlowCounters { counts, events, strays }.numbers());
        numbers[15..19].copy_from_slice(&flow.received().unwrap_or_default().numbers());
        numbers[19..]
            .copy_from_slice(&[flow.received().is_none(), fatal_nak.is_some()].map(u64::from));
        Self(Packed::new(numbers))
    }

    pub(super) fn unpack(&self) -> Start {
        let [counters @ .., cnp, nak, rnr_nak, hides_naks, lacks_feedback, has_failed] =
            self.0.numbers();
        let FlowCounters { counts, events, strays } = FlowCounters::from_numbers(counters);
        let received = Feedback::from_numbers([cnp, nak, rnr_nak, hides_naks]);
        let received = (lacks_feedback == 0).then_some(received);
        Start { counts, events, strays, received, has_failed: has_failed != 0 }
    }
}

impl Start {
    fn has_trouble_since(&self, flow: &Flow) -> bool {
        let counts = flow.counts() - self.counts;
        let has_events = flow.is_roce() && flow.events() != self.events;
        let has_just_failed = flow.reading().fatal_nak.is_some() && !self.has_failed;
        has_events || has_just_failed || counts.ce() > 0 || counts.mismarked() > 0
    }

    fn has_feedback_since(&self, flow: &Flow) -> bool {
        flow.received().zip(self.received).is_some_and(|(now, then)| now != then)
    }

    fn since(&self, flow: &Flow) -> Flow {
        // Feedback that was traced to the flow only now may be old.
        let received = flow.received().zip(self.received);
        let mut reading = flow.reading().since(self.counts, self.events);
        if self.has_failed {
            reading.fatal_nak = None;
        }
        let mut part = flow.clone();
        part.set_reading(&reading);
        if let Some(strays) = flow.strays() {
            part.set_strays(strays.since(self.strays));
        }
        part.set_received(received.map(|(now, then)| now.combine(then, u64::saturating_sub)));
        part
    }
}

/// The addresses of `flow` and of the way back.
fn both_ways(flow: &Flow) -> [Addresses; 2] {
    let [a, b, c, d] = flow.key.addresses.0;
    let back = if flow.key.is_v6() { [c, d, a, b] } else { [a.rotate_left(32), 0, 0, 0] };
    [flow.key.addresses, Addresses(back)]
}

/// The interval's part of the flows between hosts that had any trouble in it. Their calm flows
/// count only for how much was sent, so those come as a few sums, and cost no copy.
pub(super) fn troubled<'a>(
    flows: impl Iterator<Item = (&'a Flow, &'a PackedStart)> + Clone,
) -> Vec<Flow> {
    let mut troubled = HashSet::default();
    let mut not_ready = HashSet::default();
    for (flow, start) in flows.clone() {
        if start.unpack().has_trouble_since(flow) {
            troubled.extend(both_ways(flow));
        }
        if flow.is_roce() && flow.events()[event::RNR_NAK] > 0 {
            not_ready.extend(both_ways(flow));
        }
    }
    if troubled.is_empty() {
        return Vec::new();
    }

    let mut parts = Vec::new();
    let mut calm = Sums::default();
    for (flow, start) in flows.filter(|(flow, _)| troubled.contains(&flow.key.addresses)) {
        let start = &start.unpack();
        if !start.has_trouble_since(flow) && !start.has_feedback_since(flow) {
            calm.add(flow, start);
            continue;
        }
        let mut part = start.since(flow);
        // A sender resends up to 655 ms after an RNR NAK, so the two can fall in different intervals.
        if flow.is_roce() && not_ready.contains(&flow.key.addresses) {
            let late = part.disorder().late;
            part.change_reading(|reading| reading.events[event::RETRANSMIT] = late);
        }
        parts.push(part);
    }
    parts.extend(calm.0.into_values());
    parts
}

/// For each place, pair of hosts and direction: one sum of the data, and one of the ACKs. MRC has
/// its own two.
#[derive(Default)]
struct Sums(HashMap<FlowKey, Flow>);

impl Sums {
    fn add(&mut self, flow: &Flow, start: &Start) {
        let counts = flow.counts() - start.counts;
        if counts.packets() == 0 {
            return;
        }
        let kind = u32::from(flow.is_feedback_only()) + 2 * u32::from(flow.is_mrc());
        // No queue pair has such a number, and no TCP connection the port 0.
        let key = FlowKey { id: (1 + kind) << 24, ..flow.key };
        let sum = self.0.entry(key).or_insert_with(|| {
            let mut first = start.since(flow);
            first.key = key;
            first.change_reading(|reading| reading.counts = Counts::default());
            first
        });
        sum.change_reading(|reading| reading.counts += counts);
        sum.set_merged(sum.merged() + 1);
    }
}
