//! Flows that are still being counted: their rates, their pairing and their end.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use roce_common::key::FlowKey;

use super::interval::{self, PackedStart};
use super::{
    Connections, Feedback, Flow, Origin, Packed, Positions, Rates, link_directions,
    pair_queue_pairs,
};

/// Flows that stay unpaired are tried again ever more rarely, down to once in this many intervals.
const LONGEST_PAIRING_PAUSE: u32 = 32;
/// Finished flows that are kept for the findings at the end of a run.
const MAX_REMEMBERED: usize = 4096;

/// What a flow had at the end of the interval before.
#[derive(Clone, Debug, Default)]
struct Before {
    /// Packets, bytes and CE marks; the numbers of the feedback that it had received; and those of
    /// what its opposite direction had carried. That flow can expire and start again from zero.
    counts: Packed<11>,
    opposite: Option<u32>,
    start: PackedStart,
}

impl Before {
    fn opposite(&self) -> Option<usize> {
        self.opposite.map(|at| at as usize)
    }

    fn forget_opposite(&mut self) {
        let mut numbers = self.counts.numbers();
        numbers[7..].fill(0);
        self.counts = Packed::new(numbers);
    }

    /// Adds up the flow's feedback, and gives it its rates.
    fn settle(&mut self, flow: &mut Flow, seconds: Option<f64>) {
        let [packets_then, bytes_then, ce_then, feedback @ ..] = self.counts.numbers();
        let [received_then, mut carried_then] =
            [0, 1].map(|at| Feedback::from_numbers(feedback.as_chunks().0[at]));
        if let Some(carried) = flow.received()
            && self.opposite.is_some()
        {
            let new = carried.combine(carried_then, u64::saturating_sub);
            flow.set_received(Some(received_then.combine(new, u64::saturating_add)));
            carried_then = carried;
        }
        let counts = flow.counts();
        let (packets, bytes, ce) = match flow.sampling() {
            Some(estimated) => (estimated.packets, estimated.bytes, estimated.ce),
            None => (counts.packets(), counts.bytes(), counts.ce()),
        };
        let rates = seconds.map(|seconds| {
            let rate = |now: u64, then: u64| now.saturating_sub(then) as f64 / seconds;
            Rates {
                packets: rate(packets, packets_then),
                bits: 8.0 * rate(bytes, bytes_then),
                ce: rate(ce, ce_then),
                cnp_received: flow.received().map(|received| rate(received.cnp, received_then.cnp)),
            }
        });
        flow.set_rates(rates);
        let mut numbers = [0; 11];
        numbers[..3].copy_from_slice(&[packets, bytes, ce]);
        numbers[3..7].copy_from_slice(&flow.received().unwrap_or_default().numbers());
        numbers[7..].copy_from_slice(&carried_then.numbers());
        self.counts = Packed::new(numbers);
    }
}

/// The flows of a live source, kept from one interval to the next.
#[derive(Debug, Default)]
pub struct LiveFlows {
    flows: Vec<Flow>,
    before: Vec<Before>,
    positions: Positions,
    connections: Connections,
    /// Intervals since there was anything new to pair with.
    pairing_age: u32,
    remembered: Vec<Flow>,
}

impl LiveFlows {
    pub fn flows(&self) -> &[Flow] {
        &self.flows
    }

    /// The current flows, and the most troubled and largest of those that have finished.
    pub fn with_remembered(&self) -> impl Iterator<Item = &Flow> {
        self.flows.iter().chain(&self.remembered)
    }

    fn position(&self, key: &FlowKey) -> Option<usize> {
        self.positions.find(key, |at| self.flows[at].key)
    }

    /// Whether the flow is there and not finished.
    pub fn is_open(&self, key: &FlowKey) -> bool {
        self.position(key).is_some_and(|at| !self.flows[at].is_final)
    }

    /// Whether the flow's opposite direction has acknowledged all requests before `next_psn`.
    pub fn is_acknowledged(&self, key: &FlowKey, next_psn: u32) -> bool {
        let opposite = self.position(key).and_then(|at| self.before[at].opposite());
        opposite.is_some_and(|at| self.flows[at].reading().acknowledges_all(next_psn))
    }

    /// The flow with this key, to be counted in.
    pub fn entry(&mut self, key: FlowKey, origin: impl FnOnce() -> Arc<Origin>) -> &mut Flow {
        let at = self.position(&key).unwrap_or_else(|| {
            self.flows.push(Flow::new(key, origin()));
            self.before.push(Before::default());
            self.pairing_age = 0;
            self.positions.insert(self.flows.len() - 1, |at| self.flows[at].key);
            self.flows.len() - 1
        });
        self.flows[at].is_final = false;
        &mut self.flows[at]
    }

    pub fn finish(&mut self, key: &FlowKey) {
        if let Some(at) = self.position(key) {
            self.flows[at].is_final = true;
        }
    }

    /// Finishes every flow, with a last try at pairing.
    pub fn finish_all(&mut self) {
        self.flows.iter_mut().for_each(|flow| flow.is_final = true);
        self.pairing_age = 0;
    }

    pub fn connections_mut(&mut self) -> &mut Connections {
        self.pairing_age = 0;
        &mut self.connections
    }

    /// Gives the flows of a renamed interface their new origin.
    pub fn relabel(&mut self, interface: u32, origin: &Arc<Origin>) {
        let renamed = self.flows.iter_mut().filter(|flow| flow.key.interface == interface);
        renamed.for_each(|flow| flow.origin = origin.clone());
    }

    /// Ends an interval. Without its length, as after the first reading, rates are unknown.
    pub fn settle(&mut self, elapsed: Option<Duration>) {
        let age = self.pairing_age;
        if age.is_power_of_two() || age.is_multiple_of(LONGEST_PAIRING_PAUSE) {
            self.pair();
        }
        self.pairing_age = age.saturating_add(1);
        let seconds = elapsed.map(|elapsed| elapsed.as_secs_f64()).filter(|seconds| *seconds > 0.0);
        for at in 0..self.flows.len() {
            Flow::learn(&mut self.flows, at, self.before[at].opposite());
            self.before[at].settle(&mut self.flows[at], seconds);
        }
    }

    /// What the flows of troubled hosts have done since the last call.
    pub fn take_interval(&mut self) -> Vec<Flow> {
        let starts = self.before.iter().map(|before| &before.start);
        let parts = interval::troubled(self.flows.iter().zip(starts));
        for (flow, before) in self.flows.iter().zip(&mut self.before) {
            before.start = PackedStart::of(flow);
        }
        parts
    }

    fn pair(&mut self) {
        let is_open = |flow: &Flow| flow.is_connected() && flow.peer.is_none();
        if self.pairing_age > 0 && !self.flows.iter().any(is_open) {
            return;
        }
        let peers = pair_queue_pairs(&self.flows.iter().collect::<Vec<_>>(), &self.connections);
        for ((flow, before), found) in self.flows.iter_mut().zip(&mut self.before).zip(peers) {
            // Evidence fades, as when a queue pair is destroyed; only as good or better replaces it.
            let Some(found) =
                found.filter(|found| flow.peer.is_none_or(|held| found.evidence <= held.evidence))
            else {
                continue;
            };
            if flow.peer.replace(found).is_some_and(|held| held.qp != found.qp) {
                before.forget_opposite();
            }
        }
        self.link();
    }

    fn link(&mut self) {
        for (before, opposite) in self.before.iter_mut().zip(link_directions(&self.flows)) {
            before.opposite = opposite;
        }
    }

    /// Forgets the finished flows, once they have been reported.
    pub fn drop_finished(&mut self) {
        if !self.flows.iter().any(|flow| flow.is_final) {
            return;
        }
        for before in &mut self.before {
            if before.opposite().is_some_and(|at| self.flows[at].is_final) {
                before.forget_opposite();
            }
        }
        let mut is_final = self.flows.iter().map(|flow| flow.is_final);
        self.before.retain(|_| is_final.next() == Some(false));
        for flow in self.flows.extract_if(.., |flow| flow.is_final) {
            self.remembered.push(flow);
            // All flows can finish at once, and there is no room for a second copy of them.
            if self.remembered.len() == 2 * MAX_REMEMBERED {
                keep_the_most_important(&mut self.remembered);
            }
        }
        keep_the_most_important(&mut self.remembered);
        self.positions.rebuild(self.flows.len(), |at| self.flows[at].key);
        self.link();
    }
}

fn keep_the_most_important(flows: &mut Vec<Flow>) {
    if flows.len() > MAX_REMEMBERED {
        let importance = |flow: &Flow| Reverse((flow.trouble(), flow.counts().bytes()));
        flows.select_nth_unstable_by_key(MAX_REMEMBERED, importance);
        flows.truncate(MAX_REMEMBERED);
    }
}
