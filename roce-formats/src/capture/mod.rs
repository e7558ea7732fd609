//! Captures and sFlow: traffic that was recorded elsewhere.

mod clock;
mod collector;
mod container;
mod files;
mod held_back;
mod into_timeline;
mod last_hop;
mod link;
mod neighbours;
mod parts;
mod pauses;
mod sequence;
pub mod sflow;
mod stopwatch;
mod stream;
mod table;
mod trimmed;
mod window;

use std::collections::BTreeSet;
use std::io::{BufRead, Read};
use std::time::Duration;

pub use self::into_timeline::TimelineCaptures;
use anyhow::{Result, bail};
use clock::CaptureClock;
pub use collector::Collector;
pub use container::End;
use container::{DeclaredInterface, PacketRecord, Sink};
pub use files::Captures;
use foldhash::HashMap;
use held_back::ActiveAtPause;
pub use last_hop::FIRST_TTLS;
pub use link::LinkType;
pub use neighbours::{ControlFrames, Station};
pub use pauses::LinkSpeed;
use roce_common::cm::Message;
use roce_common::frame::Captured;
use roce_common::key::{Direction, Scope};
use roce_common::packet::{Class, Packet, ecn, syndrome};
use roce_common::parse::{Mirrors, parse, protocol};
use roce_common::plain::{Handler, Plain, recognise};
use roce_model::flows::{
    Bin, Connections, Flow, LastHop, Origin, Overlap, Repeat, SourceKind, TimeBins, Traffic,
    link_directions, pair_queue_pairs,
};
use roce_model::policy::Policy;
use roce_model::{Gap, Ledger, Span, text};
use stopwatch::Stopwatch;
pub use stream::{Stream, read_stream};
use table::FlowTable;

use crate::input;

pub const DEFAULT_MAX_FLOWS: u32 = 1 << 20;
/// As measured: what a flow takes in the lists that double as they grow, and what else it takes until
/// it has been judged and printed.
const LISTED_BYTES: u64 = 560;
const FLOW_BYTES: u64 = 400;
/// For the buffers of one file, and all else that does not grow with the flows.
const SPARE_BYTES: u64 = 12 << 20;
const MAX_COOKED_INTERFACES: usize = 1 << 14;

/// Reads any number of captures into one picture of the traffic.
pub struct Analysis {
    table: FlowTable,
    stopwatch: Stopwatch,
    /// For each flow, in the table's order.
    last_hops: Vec<Option<LastHop>>,
    connections: Connections,
    neighbours: ControlFrames,
    under_way: ActiveAtPause,
    timeline: TimeBins,
    /// What is kept out of the timeline, as an earlier reading of the same files has found.
    repeats: Vec<Repeat>,
    /// Packets of other times are passed over.
    within_ns: std::ops::RangeInclusive<u64>,
    memory_room: Option<u64>,
    is_short_of_memory: bool,
    link_speed: Option<u64>,
    pub mirrors: Mirrors,
    longest: Option<Duration>,
    span: Option<Span>,
    gaps: Vec<Gap>,
    file: File,
}

/// What only holds for the file that is being read.
#[derive(Default)]
struct File {
    name: String,
    first_ns: Option<u64>,
    last_ns: u64,
    clock: CaptureClock,
    cooked_places: HashMap<u32, u32>,
    unknown_links: BTreeSet<u16>,
    has_known_link: bool,
    has_packets_outside: bool,
    dropped: u64,
}

/// An interface of the capture that is being read.
#[derive(Clone, Copy)]
pub struct CaptureInterface {
    place: u32,
    link: LinkType,
    bits_per_second: Option<u64>,
}

impl Analysis {
    /// `link_speed`, in bits a second, turns the quanta of pause frames into time.
    pub fn new(policy: &Policy, max_flows: u32, link_speed: Option<u64>) -> Self {
        let table = FlowTable::new(policy, max_flows as usize);
        Self::empty(table, Stopwatch::new(&policy.thresholds), link_speed)
    }

    fn empty(table: FlowTable, stopwatch: Stopwatch, link_speed: Option<u64>) -> Self {
        Self {
            table,
            stopwatch,
            last_hops: Vec::new(),
            connections: Connections::default(),
            neighbours: ControlFrames::default(),
            under_way: ActiveAtPause::default(),
            timeline: TimeBins::default(),
            repeats: Vec::new(),
            within_ns: 0..=u64::MAX,
            memory_room: None,
            is_short_of_memory: false,
            link_speed,
            mirrors: Mirrors::Unwrap,
            longest: None,
            span: None,
            gaps: Vec::new(),
            file: File::default(),
        }
    }

    /// Tracks no more flows than `room` bytes can hold, if there is such a limit.
    pub fn fit_into_memory(&mut self, room: Option<u64>) {
        self.memory_room = room;
        let Some(room) = room else { return };
        let room = room.saturating_sub(SPARE_BYTES);
        let fitting =
            |listed: u64| listed.min(room.saturating_sub(listed * LISTED_BYTES) / FLOW_BYTES);
        let flows = (0..u32::BITS).map(|bits| fitting(1 << bits)).max().unwrap_or(0);
        self.is_short_of_memory = self.table.limit_flows(flows as usize);
    }

    /// Also notes when each flow falls silent for so long.
    pub fn note_silences(&mut self, least: Duration) {
        self.stopwatch.silence_ns = least.as_nanos() as u64;
    }

    /// Adds a pcap or pcapng file, which may be compressed.
    pub fn read(&mut self, name: &str, input: impl Read) -> Result<End> {
        self.read_unpacked(name, window::buffered(input::decompress(input)?))
    }

    fn read_unpacked(&mut self, name: &str, input: impl BufRead) -> Result<End> {
        self.file = File { name: name.into(), ..File::default() };
        self.under_way.open_file(&self.table);
        let earlier = std::mem::take(&mut self.timeline);
        let end = container::read(input, self).and_then(|end| self.usable(end));
        let own = std::mem::replace(&mut self.timeline, earlier);
        let end = end.inspect_err(|_| self.table.forget(name))?;
        self.timeline.absorb(&own);
        let duration = self
            .file
            .first_ns
            .map(|first| Duration::from_nanos(self.file.last_ns - first))
            .filter(|duration| !duration.is_zero());
        self.neighbours.close_file(self.file.clock.lasted(duration.unwrap_or_default()));
        self.longest = self.longest.max(duration);
        let span = self.file.first_ns.map(|first| Span::of_nanoseconds(first, self.file.last_ns));
        self.span = self.span.into_iter().chain(span).reduce(Span::join);
        if self.file.dropped > 0 {
            self.gaps.push(Gap::CaptureDropped { file: name.into(), packets: self.file.dropped });
        }
        if !self.file.unknown_links.is_empty() {
            let types = text::some_of(&self.file.unknown_links, 5);
            log::warn!(
                "{}: packets of link type {types} are counted as other traffic",
                text::printable(name)
            );
        }
        Ok(end)
    }

    /// Fails for a file of which no packet could be read.
    fn usable(&self, end: End) -> Result<End> {
        let File { unknown_links, has_known_link, first_ns, .. } = &self.file;
        let is_empty = first_ns.is_none() && !self.file.has_packets_outside;
        match end {
            _ if !has_known_link && !unknown_links.is_empty() => bail!(
                "its link type is {}, and only Ethernet, Linux cooked and raw IP are read: capture \
                 on an Ethernet port",
                text::some_of(unknown_links, 5)
            ),
            End::CutOff if is_empty => {
                bail!("it is truncated before its first packet: copy it again")
            }
            End::Damaged(why) if is_empty => {
                bail!("it is damaged before its first packet: {why}")
            }
            _ => Ok(end),
        }
    }

    /// Hands over all that was read.
    pub fn finish_into(mut self, ledger: &mut Ledger) {
        ledger.gaps.append(&mut self.gaps);
        ledger.gaps.extend(self.neighbours.gap());
        ledger.ports.append(&mut self.table.agents.ports.meters);
        ledger.captured = self.finish();
    }

    pub fn finish(mut self) -> Traffic {
        let measured = self.stopwatch.finish();
        let mut flows = self.table.take_flows();
        flows.iter_mut().zip(self.last_hops).for_each(|(flow, hop)| flow.last_hop = hop);
        let peers = pair_queue_pairs(&flows.iter().collect::<Vec<_>>(), &self.connections);
        flows.iter_mut().zip(peers).for_each(|(flow, peer)| flow.peer = peer);
        flows.iter_mut().zip(measured).for_each(|(flow, measured)| measured.give_to(flow));
        for (at, opposite) in link_directions(&flows).into_iter().enumerate() {
            Flow::learn(&mut flows, at, opposite);
            flows[at].close();
        }
        let (mut pauses, dcbx) = self.neighbours.finish();
        last_hop::name_pausers(&mut pauses, &flows);
        self.under_way.name(&mut pauses, &flows, last_hop::is_stopped_by);
        let mut totals = self.table.totals();
        if self.is_short_of_memory && totals.untracked > 0 {
            log::warn!(
                "the limit on memory has room for {} flows, and the rest are in the totals only: \
                 raise that limit, or read a part of the captures",
                flows.len()
            );
        }
        let repeats = roce_model::flows::sightings::repeats(&flows);
        repeats.iter().for_each(|repeat| totals.note_repeat(&flows[repeat.at], *repeat));
        Traffic {
            flows,
            repeats,
            totals,
            pauses,
            dcbx,
            timeline: self.timeline,
            duration: self.longest,
            span: self.span,
        }
    }

    fn place(&mut self, interface: Option<String>) -> u32 {
        self.table.place(Origin {
            source: SourceKind::Capture,
            file: Some(self.file.name.clone()),
            interface,
        })
    }

    fn cooked_place(&mut self, ifindex: u32) -> Option<u32> {
        if !self.file.cooked_places.contains_key(&ifindex)
            && self.file.cooked_places.len() < MAX_COOKED_INTERFACES
        {
            let place = self.place(Some(format!("if{ifindex}")));
            self.file.cooked_places.insert(ifindex, place);
        }
        self.file.cooked_places.get(&ifindex).copied()
    }

    #[inline(never)]
    fn any_packet(
        &mut self,
        interface: CaptureInterface,
        direction: Option<Direction>,
        mut frame: Captured<'_>,
        now: u64,
    ) {
        let header = interface.link.header(frame.bytes);
        let place = header.ifindex.and_then(|ifindex| self.cooked_place(ifindex));
        let mut packet = Packet::arriving(
            place.unwrap_or(interface.place),
            Scope::of(header.direction.or(direction)),
        );
        parse(&mut frame, header.first, self.mirrors, &mut packet);
        self.table.recover_trimmed(frame, &mut packet);
        if !packet.is(Packet::MIRRORED) {
            packet.len = packet.len.saturating_sub(header.excess);
        }
        if packet.is_management()
            && let Some(message) = Message::parse(&mut frame, &packet)
        {
            self.connections.note_message(packet.key.hosts(), message);
        }
        self.count(&packet, interface.link, frame.bytes, now);
        if packet.class == Class::Other {
            self.other(interface, &packet, frame.bytes, now);
        }
    }

    #[inline(always)]
    fn count(&mut self, packet: &Packet, link: LinkType, bytes: &[u8], now: u64) {
        if !self.repeats.is_empty() {
            return self.chart_again(*packet, now);
        }
        chart(self.timeline.at(now), packet, (true, true));
        if let Some(at) = self.table.count(packet) {
            if at >= self.last_hops.len() {
                self.first_packet(at, link, bytes, packet.network_offset);
            }
            self.stopwatch.note(&self.table, &self.connections, at, packet, now);
        }
    }

    /// It takes a copy, so that the caller's packet can stay in registers.
    #[cold]
    #[inline(never)]
    fn chart_again(&mut self, packet: Packet, now: u64) {
        let find = |at| self.repeats.binary_search_by_key(&at, |repeat| repeat.at).ok();
        let repeat = self.table.count(&packet).and_then(find).map(|found| self.repeats[found]);
        let is_new = |overlap: Option<Overlap>| match overlap {
            None => true,
            // A CNP has no PSN.
            Some(Overlap { share, .. }) if packet.class == Class::Cnp => share < 0.5,
            Some(Overlap { psns, .. }) => psns.is_some_and(|psns| !psns.contains(packet.psn)),
        };
        let counts = repeat.map_or((true, true), |it| (is_new(it.packets), is_new(it.ce)));
        if counts != (false, false) {
            chart(self.timeline.at(now), &packet, counts);
        }
    }

    #[cold]
    #[inline(never)]
    fn first_packet(&mut self, at: usize, link: LinkType, bytes: &[u8], network_offset: u32) {
        let scope = self.table.entries[at].slot.key().scope;
        // Flows of sFlow samples lie in between.
        self.last_hops.resize(at, None);
        self.last_hops.push(last_hop::read(link, bytes, network_offset, scope));
    }

    /// Reads what is neither RoCE nor TCP but has something to say.
    #[inline(never)]
    fn other(&mut self, interface: CaptureInterface, packet: &Packet, bytes: &[u8], now: u64) {
        let from = |offset: u32| bytes.get(offset as usize..).unwrap_or_default();
        if packet.protocol == protocol::UDP && packet.dst_port == sflow::PORT {
            sflow::count(
                &mut self.table,
                Some((&self.file.name, packet)),
                from(packet.payload_offset),
            );
        } else if let Some(address) = ControlFrames::sender(interface.link, packet, bytes) {
            let place = packet.key.interface;
            let speed =
                interface.bits_per_second.map_or(LinkSpeed::assumed(None), LinkSpeed::known);
            let station = Station { origin: self.table.origin(place), address, speed };
            let time = self.file.clock.time_of(now);
            let priorities = self.neighbours.read(&station, packet, bytes, time);
            if priorities != 0 {
                self.timeline.at(now).pause_frames += 1;
                let by = (address, priorities);
                self.under_way.note(&self.table, &self.stopwatch, place, by, time);
            }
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

impl Sink for Analysis {
    type Interface = CaptureInterface;

    fn interface(&mut self, described: DeclaredInterface) -> CaptureInterface {
        let link = LinkType::of(described.link_type);
        match link {
            LinkType::Unknown(number) => drop(self.file.unknown_links.insert(number)),
            _ => self.file.has_known_link = true,
        }
        CaptureInterface {
            place: self.place(described.name),
            link,
            bits_per_second: self.link_speed.or(described.bits_per_second),
        }
    }

    fn dropped(&mut self, packets: u64) {
        self.file.dropped = self.file.dropped.saturating_add(packets);
    }

    #[inline(always)]
    fn packet(&mut self, interface: CaptureInterface, mut record: PacketRecord<'_>) {
        let now = record.time_ns.unwrap_or(self.file.last_ns);
        if !self.within_ns.contains(&now) {
            self.file.has_packets_outside = true;
            return;
        }
        self.file.first_ns = Some(self.file.first_ns.map_or(now, |first| first.min(now)));
        self.file.last_ns = self.file.last_ns.max(now);
        self.file.clock.note(now);

        let mut packet = Packet::arriving(interface.place, Scope::of(record.direction));
        packet.len = record.frame.wire_len;
        let bytes = record.frame.bytes;
        let is_counted = interface.link == LinkType::Ethernet
            && recognise(&mut record.frame, PlainPacket { analysis: self, packet, bytes, now })
                .is_some();
        if !is_counted {
            self.any_packet(interface, record.direction, record.frame, now);
        }
    }
}

/// As in the kernel, a plain packet is counted by code that is compiled for its kind alone.
struct PlainPacket<'a> {
    analysis: &'a mut Analysis,
    packet: Packet,
    bytes: &'a [u8],
    now: u64,
}

impl Handler for PlainPacket<'_> {
    type Output = ();

    #[inline(always)]
    fn handle(self, plain: Plain<'_>) -> Option<()> {
        let Self { analysis, mut packet, bytes, now } = self;
        packet.key = plain.key(packet.key)?;
        plain.fill(&mut packet)?;
        if packet.is_management() {
            return None;
        }
        analysis.count(&packet, LinkType::Ethernet, bytes, now);
        Some(())
    }
}
