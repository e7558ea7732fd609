//! The first half of reading a file: from records to parsed packets. It knows nothing of flows, so
//! one core can be at it while another counts the batch before.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::ops::{Range, RangeInclusive};

use anyhow::{Result, bail};
use foldhash::HashMap;
use roce_common::cm::Message;
use roce_common::frame::Captured;
use roce_common::key::{Direction, Scope};
use roce_common::packet::{Class, Packet};
use roce_common::parse::{Mirrors, parse, protocol};
use roce_common::plain::{Handler, Plain, recognise};
use roce_model::flows::{LastHop, Mac, Trimmed};
use roce_model::text;

use super::clock::CaptureClock;
use super::container::{DeclaredInterface, End, PacketRecord, Sink};
use super::table::MAX_PLACES;
use super::{ControlFrames, LinkSpeed, LinkType, last_hop, sflow, trimmed};

const MAX_COOKED_INTERFACES: usize = 1 << 14;
/// Of the copies in one batch.
const MOST_BYTES: usize = 1 << 20;

/// An interface of the capture that is being read.
#[derive(Clone, Copy)]
pub struct CaptureInterface {
    pub(super) place: u32,
    pub(super) link: LinkType,
    pub(super) bits_per_second: Option<u64>,
}

/// A packet's interface is the number of an [`Aside::Place`] of its file.
pub struct Arrival {
    pub packet: Packet,
    pub time_ns: u64,
    pub last_hop: Option<LastHop>,
}

/// What has to be seen to between two packets.
pub enum Aside {
    /// The name of the file's next interface.
    Place(Option<String>),
    Message((IpAddr, IpAddr), Message),
    /// The packet before has this datagram.
    Sflow(Range<usize>),
    /// The packet before is this pause frame or LLDP.
    Control {
        frame: Range<usize>,
        sender: Mac,
        speed: LinkSpeed,
        time_ns: u64,
    },
}

#[derive(Default)]
pub struct Batch {
    pub arrivals: Vec<Arrival>,
    /// Each with the number of arrivals before it.
    pub asides: Vec<(usize, Aside)>,
    /// What the asides' ranges are of.
    pub bytes: Vec<u8>,
}

/// What has been found of a file, apart from its packets.
#[derive(Default)]
pub struct FileFacts {
    pub first_ns: Option<u64>,
    pub last_ns: u64,
    pub clock: CaptureClock,
    pub unknown_links: BTreeSet<u16>,
    has_known_link: bool,
    pub has_packets_outside: bool,
    pub dropped: u64,
    pub trimmed: Trimmed,
}

#[derive(Clone)]
pub struct Settings {
    pub mirrors: Mirrors,
    /// Packets of other times are passed over.
    pub within_ns: RangeInclusive<u64>,
    pub link_speed: Option<u64>,
}

pub struct Parser {
    settings: Settings,
    batch_len: usize,
    pub batch: Batch,
    pub file: FileFacts,
    places: HashMap<Option<String>, u32>,
    cooked_places: HashMap<u32, u32>,
}

impl FileFacts {
    /// Fails for a file of which no packet could be read.
    pub fn usable(&self, end: End) -> Result<End> {
        let Self { unknown_links, has_known_link, first_ns, .. } = self;
        let is_empty = first_ns.is_none() && !self.has_packets_outside;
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
}

impl Parser {
    pub fn new(settings: Settings, batch_len: usize) -> Self {
        Self {
            settings,
            batch_len,
            batch: Batch::default(),
            file: FileFacts::default(),
            places: HashMap::default(),
            cooked_places: HashMap::default(),
        }
    }

    fn aside(&mut self, aside: Aside) {
        self.batch.asides.push((self.batch.arrivals.len(), aside));
    }

    fn copy(&mut self, bytes: &[u8]) -> Range<usize> {
        let start = self.batch.bytes.len();
        self.batch.bytes.extend(bytes);
        start..self.batch.bytes.len()
    }

    fn place(&mut self, mut name: Option<String>) -> u32 {
        if self.places.len() >= MAX_PLACES && !self.places.contains_key(&name) {
            name = None;
        }
        let next = self.places.len() as u32;
        let number = *self.places.entry(name.clone()).or_insert(next);
        if number == next {
            self.aside(Aside::Place(name));
        }
        number
    }

    fn cooked_place(&mut self, ifindex: u32) -> Option<u32> {
        if !self.cooked_places.contains_key(&ifindex)
            && self.cooked_places.len() < MAX_COOKED_INTERFACES
        {
            let place = self.place(Some(format!("if{ifindex}")));
            self.cooked_places.insert(ifindex, place);
        }
        self.cooked_places.get(&ifindex).copied()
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
        parse(&mut frame, header.first, self.settings.mirrors, &mut packet);
        if packet.class == Class::Malformed {
            trimmed::recover(frame, &mut packet, &mut self.file.trimmed);
        }
        if !packet.is(Packet::MIRRORED) {
            packet.len = packet.len.saturating_sub(header.excess);
        }
        if packet.is_management()
            && let Some(message) = Message::parse(&mut frame, &packet)
        {
            self.aside(Aside::Message(packet.key.hosts(), message));
        }
        self.push(packet, interface.link, frame.bytes, now);
        if packet.class == Class::Other {
            self.other(interface, &packet, frame.bytes, now);
        }
    }

    #[inline(always)]
    fn push(&mut self, packet: Packet, link: LinkType, bytes: &[u8], time_ns: u64) {
        let last_hop = last_hop::read(link, bytes, packet.network_offset, packet.key.scope);
        self.batch.arrivals.push(Arrival { packet, time_ns, last_hop });
    }

    /// Keeps what is neither RoCE nor TCP but has something to say.
    fn other(&mut self, interface: CaptureInterface, packet: &Packet, bytes: &[u8], now: u64) {
        if packet.protocol == protocol::UDP && packet.dst_port == sflow::PORT {
            let datagram = self.copy(bytes.get(packet.payload_offset as usize..).unwrap_or(&[]));
            self.aside(Aside::Sflow(datagram));
        } else if let Some(sender) = ControlFrames::sender(interface.link, packet, bytes) {
            let speed =
                interface.bits_per_second.map_or(LinkSpeed::assumed(None), LinkSpeed::known);
            let (frame, time_ns) = (self.copy(bytes), self.file.clock.time_of(now));
            self.aside(Aside::Control { frame, sender, speed, time_ns });
        }
    }
}

impl Sink for Parser {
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
            bits_per_second: self.settings.link_speed.or(described.bits_per_second),
        }
    }

    fn dropped(&mut self, packets: u64) {
        self.file.dropped = self.file.dropped.saturating_add(packets);
    }

    #[inline]
    fn is_full(&self) -> bool {
        self.batch.arrivals.len() >= self.batch_len || self.batch.bytes.len() >= MOST_BYTES
    }

    #[inline(always)]
    fn packet(&mut self, interface: CaptureInterface, mut record: PacketRecord<'_>) {
        let now = record.time_ns.unwrap_or(self.file.last_ns);
        if !self.settings.within_ns.contains(&now) {
            self.file.has_packets_outside = true;
            return;
        }
        self.file.first_ns = Some(self.file.first_ns.map_or(now, |first| first.min(now)));
        self.file.last_ns = self.file.last_ns.max(now);
        self.file.clock.note(now);

        let mut packet = Packet::arriving(interface.place, Scope::of(record.direction));
        packet.len = record.frame.wire_len;
        let bytes = record.frame.bytes;
        let is_parsed = interface.link == LinkType::Ethernet
            && recognise(&mut record.frame, PlainPacket { parser: self, packet, bytes, now })
                .is_some();
        if !is_parsed {
            self.any_packet(interface, record.direction, record.frame, now);
        }
    }
}

/// As in the kernel, a plain packet is parsed by code that is compiled for its kind alone.
struct PlainPacket<'a> {
    parser: &'a mut Parser,
    packet: Packet,
    bytes: &'a [u8],
    now: u64,
}

impl Handler for PlainPacket<'_> {
    type Output = ();

    #[inline(always)]
    fn handle(self, plain: Plain<'_>) -> Option<()> {
        let Self { parser, mut packet, bytes, now } = self;
        packet.key = plain.key(packet.key)?;
        plain.fill(&mut packet)?;
        if packet.is_management() {
            return None;
        }
        parser.push(packet, LinkType::Ethernet, bytes, now);
        Some(())
    }
}
