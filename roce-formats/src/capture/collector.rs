//! Turns a stream of sFlow datagrams into live flows and switch ports.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use roce_common::key::FlowKey;
use roce_model::flows::{LiveFlows, SourceKind, Totals};
use roce_model::policy::Policy;
use roce_model::{Meter, Values};

use super::sflow;
use super::table::FlowTable;

/// A port's last rates stand until it has been silent for this long, and for three of its steps.
const LEAST_SILENCE: Duration = Duration::from_secs(60);

/// The flows and switch ports that sFlow has reported so far.
pub struct Collector {
    table: FlowTable,
    last_sampled: HashMap<FlowKey, Instant>,
    /// For each switch port, when [`Self::read_ports`] last found a new reading.
    last_heard: Vec<Instant>,
    max_flows: usize,
    untracked: u64,
    listed: u64,
    datagrams: u64,
}

impl Collector {
    pub fn new(policy: &Policy, max_flows: usize) -> Self {
        let table = FlowTable::new(policy, max_flows);
        Self {
            table,
            last_sampled: HashMap::default(),
            last_heard: Vec::new(),
            max_flows,
            untracked: 0,
            listed: 0,
            datagrams: 0,
        }
    }

    pub fn set_policy(&mut self, policy: &Policy) {
        self.table.set_policy(policy);
    }

    pub fn receive(&mut self, datagram: &[u8]) {
        self.datagrams += 1;
        sflow::count(&mut self.table, None, datagram);
    }

    /// Adds the samples since the last call to `flows`, and finishes those with none for `idle`.
    pub fn read(&mut self, flows: &mut LiveFlows, idle: Option<Duration>) {
        let now = Instant::now();
        for news in self.table.take_flows() {
            if self.last_sampled.len() >= self.max_flows
                && !self.last_sampled.contains_key(&news.key)
            {
                self.untracked += news.packets();
                continue;
            }
            self.last_sampled.insert(news.key, now);
            self.listed += news.packets();
            let flow = flows.entry(news.key, || news.origin.clone());
            flow.absorb(&news.reading());
            flow.absorb_sampling(&news.sampling().copied().unwrap_or_default());
        }
        let expired =
            self.last_sampled.extract_if(|_, last| idle.is_some_and(|idle| now - *last >= idle));
        expired.for_each(|(key, _)| flows.finish(&key));
    }

    /// Brings the switch ports among `ports` up to date. It must be given the same list each time.
    pub fn read_ports(&mut self, ports: &mut Vec<Meter>, now: Instant) {
        let meters = &self.table.agents.ports.meters;
        let copies = ports.iter_mut().filter(|copy| copy.source == SourceKind::Sflow);
        for ((copy, meter), heard) in copies.zip(meters).zip(&mut self.last_heard) {
            if copy.readings != meter.readings {
                copy.clone_from(meter);
                *heard = now;
            } else if now - *heard > LEAST_SILENCE.max(3 * meter.step_time) {
                copy.step = Values::default();
                copy.step_time = Duration::ZERO;
            }
        }
        ports.extend_from_slice(&meters[self.last_heard.len()..]);
        self.last_heard.resize(meters.len(), now);
    }

    pub fn totals(&self) -> Totals {
        let totals = self.table.totals();
        Totals {
            untracked: totals.untracked + self.untracked,
            listed: self.listed,
            received_datagrams: Some(self.datagrams),
            ..totals
        }
    }
}
