//! Follows each agent's numbers, to count what never arrived.

use foldhash::HashMap;
use roce_model::flows::sflow::{Delivery, Discard, SflowReport, SubAgent};

use super::counters::CounterSample;
use super::datagram::{PacketSample, SampleKind};
use super::ports::{Position, SflowPorts};
use super::sequence::{Arrival, DatagramSequence, DatagramStamp};

const MAX_STREAMS: usize = 1 << 14;
const MAX_SOURCES: usize = 1 << 17;
const MAX_DISCARDS: usize = 1 << 14;

/// Datagrams that are numbered together.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct DatagramStream {
    pub sender: SubAgent,
    /// A hash of the addresses that it went between, as each collector gets numbers of its own.
    pub route: u64,
}

/// Samples that are numbered together.
#[derive(PartialEq, Eq, Hash)]
struct SourceKey {
    stream: DatagramStream,
    is_of_notices: bool,
    source_type: u32,
    port: u32,
}

/// A data source's newest sample.
struct DataSource {
    number: u32,
    drops: u32,
    /// How often its agent had restarted by then.
    restarts: u64,
    /// How often its numbers went back with no restart.
    resets: u8,
    lost: u64,
}

/// The sequence numbers and ports of every sFlow agent that was heard.
#[derive(Default)]
pub struct Agents {
    file: Option<String>,
    sequences: HashMap<DatagramStream, DatagramSequence>,
    sources: HashMap<SourceKey, DataSource>,
    pub ports: SflowPorts,
    pub report: SflowReport,
}

impl Agents {
    /// Whether a capture has held any datagram.
    pub fn has_heard(&self) -> bool {
        self.file.is_some()
    }

    /// What was sent between two captures is not lost, so the numbers start anew in each.
    pub fn enter_file(&mut self, file: Option<&str>) {
        if self.file.as_deref() != file {
            self.file = file.map(String::from);
            self.sequences = HashMap::default();
            self.sources = HashMap::default();
        }
    }

    /// `hash` is of the whole datagram.
    pub fn note_datagram(
        &mut self,
        stream: DatagramStream,
        stamp: DatagramStamp,
        hash: u64,
    ) -> Arrival {
        let arrival = if let Some(sequence) = self.sequences.get_mut(&stream) {
            sequence.note(stamp, hash)
        } else if self.has_room_for(stream) {
            self.sequences.insert(stream, DatagramSequence::new(stamp, hash));
            Arrival::Newest { skipped: 0 }
        } else {
            self.report.unfollowed += 1;
            return Arrival::Unplaced;
        };
        let delivery = self.report.deliveries.entry(stream.sender).or_default();
        match arrival {
            Arrival::Newest { skipped } => delivery.lost_datagrams += u64::from(skipped),
            Arrival::Late => delivery.lost_datagrams = delivery.lost_datagrams.saturating_sub(1),
            Arrival::Duplicate => delivery.duplicates += 1,
            Arrival::Restart => delivery.restarts += 1,
            Arrival::Unplaced => {}
        }
        delivery.datagrams += u64::from(arrival != Arrival::Duplicate);
        arrival
    }

    fn has_room_for(&self, stream: DatagramStream) -> bool {
        let deliveries = &self.report.deliveries;
        let is_listed = deliveries.len() < MAX_STREAMS || deliveries.contains_key(&stream.sender);
        is_listed && self.sequences.len() < MAX_STREAMS
    }

    /// `arrival` is that of the sample's datagram.
    pub fn note_sample(
        &mut self,
        stream: DatagramStream,
        arrival: Arrival,
        sample: &PacketSample<'_>,
    ) {
        let Some(delivery) = self.report.deliveries.get_mut(&stream.sender) else { return };
        let is_of_notices = matches!(sample.kind, SampleKind::Discard { .. });
        let PacketSample { source_type, port, number, drops, .. } = *sample;
        let key = SourceKey { stream, is_of_notices, source_type, port };
        let is_full = self.sources.len() >= MAX_SOURCES;
        let first = DataSource { number, drops, restarts: delivery.restarts, resets: 0, lost: 0 };
        match (arrival, self.sources.get_mut(&key)) {
            (Arrival::Duplicate | Arrival::Unplaced, _) | (Arrival::Late, None) => {}
            (Arrival::Late, Some(source)) => source.take_back(1, delivery),
            (_, Some(source)) if source.restarts == delivery.restarts => {
                source.advance(sample, delivery);
            }
            (_, Some(source)) => *source = first,
            (_, None) if is_full => self.report.unfollowed += 1,
            (_, None) => drop(self.sources.insert(key, first)),
        }
    }

    /// `arrival` and `uptime_ms` are those of the sample's datagram.
    pub fn note_counters(
        &mut self,
        stream: DatagramStream,
        arrival: Arrival,
        uptime_ms: u32,
        counters: &CounterSample<'_>,
    ) {
        let Some(interface) = counters.interface else { return };
        let Some(delivery) = self.report.deliveries.get(&stream.sender) else { return };
        // What a late reading counted is in the newer ones too.
        if !matches!(arrival, Arrival::Newest { .. } | Arrival::Restart) {
            return;
        }
        let position =
            Position { stream, restarts: delivery.restarts, number: counters.number, uptime_ms };
        if !self.ports.note(position, interface, counters) {
            self.report.unfollowed += 1;
        }
    }

    pub fn note_discard(&mut self, discard: Discard) {
        let discards = &mut self.report.discards;
        if discards.len() < MAX_DISCARDS || discards.contains_key(&discard) {
            *discards.entry(discard).or_default() += 1;
        } else {
            self.report.unfollowed += 1;
        }
    }
}

impl DataSource {
    fn advance(&mut self, sample: &PacketSample<'_>, delivery: &mut Delivery) {
        let ahead = sample.number.wrapping_sub(self.number).cast_signed();
        // A counter that fell was reset.
        let unsent =
            u64::try_from(sample.drops.wrapping_sub(self.drops).cast_signed()).unwrap_or(0);
        self.number = sample.number;
        self.drops = sample.drops;
        if ahead < 0 {
            self.resets = self.resets.saturating_add(1);
        }
        // Numbers that keep going back are those of several samplers, and their gaps mean nothing.
        if self.resets > 1 {
            self.take_back(self.lost, delivery);
            return;
        }
        let Ok(ahead) = u64::try_from(ahead) else { return };
        if let SampleKind::Discard { .. } = sample.kind {
            delivery.unsent_notices += unsent;
            return;
        }
        let skipped = ahead.saturating_sub(1);
        self.lost += skipped;
        delivery.lost_samples += skipped;
        delivery.unsent_samples += unsent;
    }

    /// Counts up to `samples` as not lost after all.
    fn take_back(&mut self, samples: u64, delivery: &mut Delivery) {
        let samples = samples.min(self.lost);
        self.lost -= samples;
        delivery.lost_samples -= samples;
    }
}
