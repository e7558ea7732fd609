//! The second half of reading a file: from parsed packets to flows.

use roce_common::packet::{Class, Packet, ecn, syndrome};
use roce_model::flows::{Bin, Origin, Overlap, SourceKind};

use super::parser::{Arrival, Aside, Batch};
use super::{Analysis, Station, sflow};

/// So many packets stay in the first-level cache between two passes.
const GUESSED_AT_ONCE: usize = 64;

/// Counts the packets of one file.
pub struct Counter<'a> {
    analysis: &'a mut Analysis,
    name: &'a str,
    /// The table's number for each of the file's interfaces.
    places: Vec<u32>,
}

impl<'a> Counter<'a> {
    pub fn new(analysis: &'a mut Analysis, name: &'a str) -> Self {
        Self { analysis, name, places: Vec::new() }
    }

    /// It leaves the batch empty.
    pub fn count(&mut self, batch: &mut Batch) {
        let mut counted = 0;
        for (before, aside) in batch.asides.drain(..) {
            self.count_packets(&mut batch.arrivals[counted..before]);
            counted = before;
            self.see_to(aside, batch.arrivals[..before].last(), &batch.bytes);
        }
        self.count_packets(&mut batch.arrivals[counted..]);
        batch.arrivals.clear();
        batch.bytes.clear();
    }

    fn count_packets(&mut self, arrivals: &mut [Arrival]) {
        let mut guesses = [0; GUESSED_AT_ONCE];
        for arrivals in arrivals.chunks_mut(GUESSED_AT_ONCE) {
            for (arrival, guess) in arrivals.iter_mut().zip(&mut guesses) {
                let mut key = arrival.packet.key;
                key.interface = self.places[key.interface as usize];
                arrival.packet.key.interface = key.interface;
                *guess = self.analysis.table.guess(&key);
            }
            for (arrival, guess) in arrivals.iter().zip(guesses) {
                self.analysis.count(arrival, guess);
            }
        }
    }

    fn see_to(&mut self, aside: Aside, last: Option<&Arrival>, bytes: &[u8]) {
        let analysis = &mut *self.analysis;
        match (aside, last) {
            (Aside::Place(interface), _) => {
                let origin =
                    Origin { source: SourceKind::Capture, file: Some(self.name.into()), interface };
                self.places.push(analysis.table.place(origin));
            }
            (Aside::Message(hosts, message), _) => {
                analysis.connections.note_message(hosts, message);
            }
            (Aside::Sflow(datagram), Some(Arrival { packet, .. })) => {
                sflow::count(&mut analysis.table, Some((self.name, packet)), &bytes[datagram]);
            }
            (Aside::Control { frame, sender, speed, time_ns }, Some(arrival)) => {
                let (packet, place) = (&arrival.packet, arrival.packet.key.interface);
                let station =
                    Station { origin: analysis.table.origin(place), address: sender, speed };
                let priorities = analysis.neighbours.read(&station, packet, &bytes[frame], time_ns);
                if priorities != 0 {
                    analysis.timeline.at(arrival.time_ns).pause_frames += 1;
                    let Analysis { under_way, table, stopwatch, .. } = analysis;
                    under_way.note(table, stopwatch, place, (sender, priorities), time_ns);
                }
            }
            (_, None) => unreachable!("such an aside comes with its packet"),
        }
    }
}

impl Analysis {
    #[inline(always)]
    fn count(&mut self, &Arrival { ref packet, time_ns, ref last_hop }: &Arrival, guess: u32) {
        if !self.repeats.is_empty() {
            return self.chart_again(packet, time_ns);
        }
        if self.is_charted {
            chart(self.timeline.at(time_ns), packet, (true, true));
        }
        let Some(at) = self.table.count_guessed(packet, guess) else { return };
        if at >= self.last_hops.len() {
            // Flows of sFlow samples lie in between.
            self.last_hops.resize(at, None);
            self.last_hops.push(*last_hop);
        }
        self.stopwatch.note(&self.table, &self.connections, at, packet, time_ns);
    }

    #[cold]
    fn chart_again(&mut self, packet: &Packet, now: u64) {
        let find = |at| self.repeats.binary_search_by_key(&at, |repeat| repeat.at).ok();
        let repeat = self.table.count(packet).and_then(find).map(|found| self.repeats[found]);
        let is_new = |overlap: Option<Overlap>| match overlap {
            None => true,
            // A CNP has no PSN.
            Some(Overlap { share, .. }) if packet.class == Class::Cnp => share < 0.5,
            Some(Overlap { psns, .. }) => psns.is_some_and(|psns| !psns.contains(packet.psn)),
        };
        let counts = repeat.map_or((true, true), |it| (is_new(it.packets), is_new(it.ce)));
        if counts != (false, false) {
            chart(self.timeline.at(now), packet, counts);
        }
    }
}

#[inline(always)]
fn chart(bin: &mut Bin, packet: &Packet, (counts_itself, counts_ce): (bool, bool)) {
    bin.ce += u64::from(counts_ce && packet.ecn() == ecn::CE && packet.class != Class::Malformed);
    if !counts_itself {
        return;
    }
    bin.bytes += u64::from(packet.len);
    if packet.class == Class::Cnp {
        bin.cnp += 1;
    } else if packet.syndrome == syndrome::SEQUENCE_NAK {
        bin.nak += 1;
    }
}
