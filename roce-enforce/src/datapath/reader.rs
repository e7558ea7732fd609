//! Reads the flow table and the totals into the model.

use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};
use std::time::Duration;

use anyhow::Result;
use foldhash::HashMap;
use roce_common::key::{FlowKey, KEY_WORDS};
use roce_common::order::RESTART_SILENCE_MS;
use roce_common::table::{KNOWN, PSN_MASK, Slot, event};
use roce_model::flows::{
    FlowCounters, LiveFlows, Origin, Packed, Reading, SourceKind, Strays, Totals,
};

use super::log_reader::LogReader;
use super::reclaim::{idle_time, is_in_use};
use super::sys::GracePeriod;
use super::{DatapathMaps, DatapathSettings, monotonic_time};

/// When the table is this full, flows make room as soon as they are seen to stand still.
const CROWDED: f64 = 0.875;
const CROWDED_TIMEOUT: Duration = Duration::from_millis(100);

/// Which slots a reading takes for idle.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Idle {
    /// None, so the reading writes nothing.
    Ignored,
    /// Those that have stood still for the idle timeout, or at all if the table is nearly full.
    AfterTimeout,
    /// All that are seen to stand still.
    AtOnce,
}

/// A slot as it was last read.
#[derive(Clone, Default)]
struct Seen {
    incarnation: u32,
    key: Packed<KEY_WORDS>,
    counters: Packed<15>,
}

impl Seen {
    fn key(&self) -> FlowKey {
        FlowKey::from_words(self.key.numbers())
    }
}

/// Any number of readers, in any processes, can work on one table.
pub struct FlowReader {
    state: Arc<DatapathMaps>,
    settings: DatapathSettings,
    generation: u64,
    seen: Vec<Seen>,
    /// How many slots a flow has beyond its first.
    twins: HashMap<FlowKey, u32>,
    origins: HashMap<u32, Arc<Origin>>,
    nowhere: Arc<Origin>,
    handshakes: LogReader,
    /// The packets of every flow that this reader has reported.
    listed: u64,
    /// The slots that stood still at the last reading, with their packet counts.
    idle: Vec<(usize, u64)>,
    /// Slots that are out of the index, and whose counts are final.
    finished: Vec<usize>,
}

impl FlowReader {
    pub fn new(state: Arc<DatapathMaps>) -> Result<Self> {
        Ok(Self {
            settings: state.settings()?,
            state,
            generation: 0,
            seen: Vec::new(),
            twins: HashMap::default(),
            origins: HashMap::default(),
            nowhere: Arc::new(Origin { source: SourceKind::Bpf, file: None, interface: None }),
            handshakes: LogReader::default(),
            listed: 0,
            idle: Vec::new(),
            finished: Vec::new(),
        })
    }

    pub fn settings(&self) -> &DatapathSettings {
        &self.settings
    }

    pub fn listed_packets(&self) -> u64 {
        self.listed
    }

    /// Adds what was counted since the last call to `flows`. Only one process at a time may look
    /// for `idle` slots.
    pub fn read(&mut self, flows: &mut LiveFlows, idle: Idle) -> Result<()> {
        self.free_finished();
        self.follow_settings(flows)?;
        let state = self.state.clone();
        let control = state.control();
        self.handshakes.read(&control.cm_log, control.cm_logged.get(), |(key, message)| {
            flows.connections_mut().note_message(key.hosts(), message);
        });
        let now = monotonic_time();
        let mut timeout = self.settings.idle_timeout;
        let is_crowded = f64::from(state.slots_in_use()) >= CROWDED * f64::from(state.capacity());
        if is_crowded || idle == Idle::AtOnce {
            timeout = timeout.min(CROWDED_TIMEOUT);
        }
        self.idle.clear();
        for (number, slot) in state.used_slots() {
            let packets = self.read_slot(number, slot, flows);
            if idle == Idle::Ignored {
                continue;
            }
            match packets {
                Some(packets) => {
                    let still = idle_time(slot, packets, now);
                    if still >= timeout {
                        self.idle.push((number, packets));
                    } else if still >= Duration::from_millis(RESTART_SILENCE_MS) {
                        self.note_rest(number, slot, flows);
                    }
                }
                None if !is_in_use(slot.incarnation.get()) => state.recover(number),
                _ => {}
            }
        }
        Ok(())
    }

    /// Tells the kernel of a silent flow that has nothing left to resend.
    fn note_rest(&self, number: usize, slot: &Slot, flows: &LiveFlows) {
        let order = &self.state.order[number];
        let expected = slot.expected.get();
        let next_psn = expected & PSN_MASK;
        let has_requests = expected & KNOWN != 0;
        if has_requests && order.may_rest(next_psn) && flows.is_acknowledged(&slot.key(), next_psn)
        {
            order.rest(next_psn);
        }
    }

    pub fn finish_idle(
        &mut self,
        flows: &mut LiveFlows,
        is_chosen: impl Fn(&FlowKey) -> bool,
        grace: &GracePeriod,
    ) -> Result<()> {
        let mut idle = std::mem::take(&mut self.idle);
        idle.retain(|&(number, _)| is_chosen(&self.seen[number].key()));
        for number in self.state.unlink(&idle, grace)? {
            self.forget(number, flows);
            self.finished.push(number);
        }
        Ok(())
    }

    pub fn free_finished(&mut self) {
        for number in self.finished.drain(..) {
            self.state.free(number);
        }
    }

    /// Returns the slot's packet count, if it is in use.
    fn read_slot(&mut self, number: usize, slot: &Slot, flows: &mut LiveFlows) -> Option<u64> {
        if self.seen.len() <= number {
            self.seen.resize(number + 1, Seen::default());
        }
        let incarnation = slot.incarnation.get();
        if incarnation != self.seen[number].incarnation {
            self.forget(number, flows);
        }
        if !is_in_use(incarnation) {
            return None;
        }
        fence(Ordering::Acquire);
        let key = slot.key();
        let mut reading = Reading::of(slot);
        let strays = Strays::of(&self.state.order[number]);
        // As in a capture, late requests are among the retransmissions.
        reading.events[event::RETRANSMIT] += strays.late;
        fence(Ordering::Acquire);
        // Its first packet is still on its way, or another process is freeing it.
        if reading.counts.packets() == 0 || slot.incarnation.get() != incarnation {
            return None;
        }
        let seen = &mut self.seen[number];
        let is_new = seen.incarnation != incarnation;
        if is_new && flows.is_open(&key) {
            *self.twins.entry(key).or_default() += 1;
        }
        if is_new {
            *seen = Seen { incarnation, key: Packed::new(key.words()), ..Seen::default() };
        }
        let before = FlowCounters::from_numbers(seen.counters.numbers());
        if (reading.counts, reading.events) != (before.counts, before.events) {
            let delta = reading.since(before.counts, before.events);
            let new_strays = strays.since(before.strays);
            let now = FlowCounters { counts: reading.counts, events: reading.events, strays };
            seen.counters = Packed::new(now.numbers());
            self.listed += delta.counts.packets();
            let origin = || self.origins.get(&key.interface).unwrap_or(&self.nowhere).clone();
            let flow = flows.entry(key, origin);
            flow.absorb(&delta);
            let mut strays = flow.strays().unwrap_or_default();
            strays.absorb(new_strays);
            flow.set_strays(strays);
        }
        Some(reading.counts.packets())
    }

    fn forget(&mut self, number: usize, flows: &mut LiveFlows) {
        let seen = std::mem::take(&mut self.seen[number]);
        if !is_in_use(seen.incarnation) {
            return;
        }
        let key = seen.key();
        match self.twins.get_mut(&key) {
            None => flows.finish(&key),
            Some(1) => drop(self.twins.remove(&key)),
            Some(others) => *others -= 1,
        }
    }

    pub fn follow_settings(&mut self, flows: &mut LiveFlows) -> Result<()> {
        let generation = self.state.generation();
        if generation == self.generation {
            return Ok(());
        }
        let before = std::mem::replace(&mut self.settings, self.state.settings()?);
        self.generation = generation;
        // The names of interfaces that have just gone are kept, for their last packets.
        let is_recent = |index: &u32| before.interfaces.iter().any(|link| link.index == *index);
        self.origins.retain(|index, _| is_recent(index));
        for link in before.interfaces.iter().chain(&self.settings.interfaces) {
            let origin = Arc::new(Origin {
                interface: Some(link.name.clone()),
                ..Origin::clone(&self.nowhere)
            });
            if self.origins.insert(link.index, origin.clone()).is_some_and(|old| old != origin) {
                flows.relabel(link.index, &origin);
            }
        }
        Ok(())
    }

    pub fn totals(&self) -> Totals {
        self.state
            .read_totals(|ifindex| self.origins.get(&ifindex).unwrap_or(&self.nowhere).clone())
    }
}
