//! Turns a capture that is still being written into live flows.

use std::io::Read;
use std::net::IpAddr;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use roce_common::cm::{LOG_ENTRIES, Message};
use roce_common::key::Scope;
use roce_common::packet::{Class, Packet, opcode};
use roce_common::parse::{Mirrors, parse};
use roce_model::flows::{Counts, Disorder, LiveFlows, Origin, SourceKind, Strays, Totals};
use roce_model::policy::Policy;
use roce_model::{Ledger, LinkLayer};

use super::container::{Container, DeclaredInterface, End, PacketRecord, Sink};
use super::sequence::PsnSequence;
use super::table::FlowTable;
use super::window::buffered;
use super::{CaptureInterface, ControlFrames, LinkSpeed, LinkType, Station};
use crate::input;

/// The flows of a capture that is still being written.
pub struct Stream {
    /// What the flows' interface is called, unless the capture names its own.
    name: String,
    link_speed: Option<u64>,
    table: FlowTable,
    /// For each flow, in the table's order.
    followed: Vec<StreamedFlow>,
    messages: Vec<((IpAddr, IpAddr), Message)>,
    neighbours: ControlFrames,
    /// The latest packet's time by the capture's clock.
    latest_ns: u64,
    /// That at the last reading which found it changed, and when that was.
    clock: (u64, Instant),
    started: Instant,
    polled: Instant,
    listed: u64,
    /// Whether its header has come.
    pub has_begun: bool,
    pub packets: u64,
    /// What the capture itself says that it has missed.
    pub dropped: Option<u64>,
}

/// A flow as it was last read.
#[derive(Default)]
struct StreamedFlow {
    sequence: PsnSequence,
    /// The PSN before which the peer was found to have all requests.
    acknowledged: Option<u32>,
    counts: Counts,
    events: [u64; 4],
    active: Option<Instant>,
}

/// Reads `input` into `stream` until it ends.
pub fn read_stream(input: impl Read, stream: &Mutex<Stream>) -> Result<()> {
    let mut feed = Feed { stream, unknown_link: None };
    match Container::open(buffered(input::decompress(input)?))?.read(&mut feed) {
        Some(End::Damaged(why)) => bail!("it is damaged: {why}"),
        Some(End::CutOff) => log::warn!("the capture is truncated: its last packet is left out"),
        Some(End::Clean) | None => {}
    }
    Ok(())
}

struct Feed<'a> {
    stream: &'a Mutex<Stream>,
    unknown_link: Option<u16>,
}

impl Feed<'_> {
    fn lock(&self) -> MutexGuard<'_, Stream> {
        self.stream.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Sink for Feed<'_> {
    type Interface = CaptureInterface;

    fn interface(&mut self, described: DeclaredInterface) -> CaptureInterface {
        let link = LinkType::of(described.link_type);
        if let LinkType::Unknown(number) = link
            && self.unknown_link.replace(number).is_none()
        {
            log::warn!(
                "packets of link type {number} are counted as other traffic: capture on an \
                 Ethernet port"
            );
        }
        let mut stream = self.lock();
        stream.has_begun = true;
        let interface = Some(described.name.unwrap_or_else(|| stream.name.clone()));
        CaptureInterface {
            place: stream.table.place(Origin {
                source: SourceKind::Capture,
                file: None,
                interface,
            }),
            link,
            bits_per_second: stream.link_speed.or(described.bits_per_second),
        }
    }

    fn packet(&mut self, interface: CaptureInterface, record: PacketRecord<'_>) {
        self.lock().count(interface, record);
    }

    fn dropped(&mut self, packets: u64) {
        let mut stream = self.lock();
        stream.dropped = Some(stream.dropped.unwrap_or(0).saturating_add(packets));
    }
}

impl Stream {
    pub fn new(name: &str, policy: &Policy, max_flows: u32, link_speed: Option<u64>) -> Self {
        let now = Instant::now();
        Self {
            name: name.into(),
            link_speed,
            table: FlowTable::new(policy, max_flows as usize),
            followed: Vec::new(),
            messages: Vec::new(),
            neighbours: ControlFrames::default(),
            latest_ns: 0,
            clock: (0, now),
            started: now,
            polled: now,
            listed: 0,
            has_begun: false,
            packets: 0,
            dropped: None,
        }
    }

    pub fn set_policy(&mut self, policy: &Policy) {
        self.table.set_policy(policy);
    }

    fn count(&mut self, interface: CaptureInterface, mut record: PacketRecord<'_>) {
        self.packets += 1;
        self.latest_ns = record.time_ns.unwrap_or(self.latest_ns);
        let bytes = record.frame.bytes;
        let header = interface.link.header(bytes);
        let mut place = interface.place;
        if let Some(ifindex) = header.ifindex {
            // Interfaces are counted apart, or a packet seen on a bond and on its member would look
            // resent.
            let interface = Some(format!("if{ifindex}"));
            place = self.table.place(Origin { source: SourceKind::Capture, file: None, interface });
        }
        let mut packet = Packet::arriving(place, Scope::of(header.direction.or(record.direction)));
        parse(&mut record.frame, header.first, Mirrors::Unwrap, &mut packet);
        self.table.recover_trimmed(record.frame, &mut packet);
        if !packet.is(Packet::MIRRORED) {
            packet.len = packet.len.saturating_sub(header.excess);
        }
        if packet.is_management()
            && self.messages.len() < LOG_ENTRIES
            && let Some(message) = Message::parse(&mut record.frame, &packet)
        {
            self.messages.push((packet.key.hosts(), message));
        }
        if let Some(at) = self.table.count(&packet) {
            self.follow(at, &packet);
        } else if packet.class == Class::Other
            && let Some(address) = ControlFrames::sender(interface.link, &packet, bytes)
        {
            let speed =
                interface.bits_per_second.map_or(LinkSpeed::assumed(None), LinkSpeed::known);
            let station = Station { origin: self.table.origin(place), address, speed };
            self.neighbours.read(&station, &packet, bytes, self.latest_ns);
        }
    }

    fn follow(&mut self, at: usize, packet: &Packet) {
        if at == self.followed.len() {
            self.followed.push(StreamedFlow::default());
        }
        let is_request = packet.class == Class::Roce
            && opcode::is_reliable(packet.opcode)
            && !opcode::is_response(packet.opcode);
        let StreamedFlow { sequence, acknowledged, .. } = &mut self.followed[at];
        if is_request && !sequence.note(packet, self.latest_ns) {
            let entry = &self.table.entries[at];
            sequence.restart(packet, self.latest_ns, entry, |psn| *acknowledged == Some(psn));
        }
    }

    /// Adds what has come since the last call, and finishes the flows with no packet for `idle`.
    pub fn read(&mut self, ledger: &mut Ledger, idle: Option<Duration>, is_last: bool) {
        for (hosts, message) in self.messages.drain(..) {
            ledger.live.connections_mut().note_message(hosts, message);
        }
        let now = Instant::now();
        let mut is_kept = Vec::with_capacity(self.followed.len());
        for at in 0..self.followed.len() {
            let active = self.read_flow(at, &mut ledger.live, now);
            let is_idle = idle.is_some_and(|idle| now - active >= idle);
            if is_idle {
                ledger.live.finish(&self.table.entries[at].key);
            }
            is_kept.push(!is_idle);
        }
        if is_kept.contains(&false) {
            self.table.retain(&is_kept);
            let mut is_kept = is_kept.into_iter();
            self.followed.retain(|_| is_kept.next() == Some(true));
        }
        ledger.gaps.extend(self.neighbours.gap());
        self.read_link_layer(&mut ledger.link_layer, now, is_last);
    }

    /// Returns when the flow was last found to have moved.
    fn read_flow(&mut self, at: usize, flows: &mut LiveFlows, now: Instant) -> Instant {
        let entry = &self.table.entries[at];
        let followed = &mut self.followed[at];
        let key = entry.key;
        let reading = entry.reading();
        if let Some(active) = followed.active
            && reading.counts == followed.counts
        {
            let next_psn = followed.sequence.next_psn();
            followed.acknowledged = next_psn.filter(|&psn| flows.is_acknowledged(&key, psn));
            return active;
        }
        let news = reading.since(followed.counts, followed.events);
        followed.counts = reading.counts;
        followed.events = reading.events;
        followed.active = Some(now);
        self.listed += news.counts.packets();
        let flow = flows.entry(key, || self.table.origin(key.interface).clone());
        flow.absorb(&news);
        let Disorder { late, missing, restarts } = followed.sequence.disorder();
        flow.set_strays(Strays { late, restarts, missing });
        now
    }

    /// The capture's clock may be another host's, and stands still while no packet comes.
    fn read_link_layer(&mut self, link_layer: &mut LinkLayer, now: Instant, is_last: bool) {
        if self.clock.0 != self.latest_ns {
            self.clock = (self.latest_ns, now);
        }
        let silence_ns = (now - self.clock.1).as_nanos() as u64;
        let end_ns = if is_last { u64::MAX } else { self.latest_ns.saturating_add(silence_ns) };
        let length = now - std::mem::replace(&mut self.polled, now);
        link_layer.last_interval = self.neighbours.close_interval(end_ns, length);
        link_layer.pauses = self.neighbours.pauses_in(now - self.started);
        link_layer.dcbx = self.neighbours.dcbx();
    }

    pub fn totals(&self) -> Totals {
        Totals { listed: self.listed, ..self.table.totals() }
    }
}
