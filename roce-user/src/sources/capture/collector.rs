//! Turns a stream of sFlow datagrams into live flows.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use roce_common::key::FlowKey;
use roce_model::flows::{LiveFlows, Totals};
use roce_model::policy::Policy;

use super::sflow;
use super::table::Table;

pub struct Collector {
    table: Table,
    last_sampled: HashMap<FlowKey, Instant>,
    max_flows: usize,
    untracked: u64,
    listed: u64,
    datagrams: u64,
}

impl Collector {
    pub fn new(policy: &Policy, max_flows: usize) -> Self {
        let table = Table::new(policy, max_flows);
        Self {
            table,
            last_sampled: HashMap::default(),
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
            flow.reading.absorb(&news.reading);
            flow.sampling.get_or_insert_default().absorb(&news.sampling.unwrap_or_default());
        }
        let expired =
            self.last_sampled.extract_if(|_, last| idle.is_some_and(|idle| now - *last >= idle));
        expired.for_each(|(key, _)| flows.finish(&key));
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
