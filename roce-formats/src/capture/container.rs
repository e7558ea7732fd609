//! Takes pcap and pcapng apart into packets, in constant memory.

use std::io::{BufRead, ErrorKind};

use anyhow::{Result, bail};
use pcap_parser::parse_pcap_header;
use pcap_parser::pcapng::{self, Block, InterfaceDescriptionBlock, OptionCode, PcapNGOption};
use roce_common::frame::Captured;
use roce_common::key::Direction;

use super::window::RecordBuffer;

pub const MAX_RECORD: usize = 16 << 20;
const MAX_SECTION_INTERFACES: usize = 1 << 16;
const PCAP_HEADER: usize = 24;
const PCAP_RECORD_HEADER: usize = 16;
const SECTION_MAGIC: [u8; 4] = [0x0a, 0x0d, 0x0d, 0x0a];
const BLOCKS_READ: [u32; 5] =
    [pcapng::ISB_MAGIC, pcapng::SHB_MAGIC, pcapng::IDB_MAGIC, pcapng::EPB_MAGIC, pcapng::SPB_MAGIC];
const OBSOLETE_PACKET_BLOCK: u32 = 2;
const OPTIONS_DROPPED: [OptionCode; 2] = [OptionCode(5), OptionCode(7)];
const SMALLEST_BLOCK: usize = 12;
const OPTION_FLAGS: OptionCode = OptionCode(2);
const NANOSECONDS: u64 = 1_000_000_000;

/// An interface as the file describes it.
#[derive(Default)]
pub struct DeclaredInterface {
    pub link_type: u16,
    pub name: Option<String>,
    pub bits_per_second: Option<u64>,
}

/// One packet of a capture file.
pub struct PacketRecord<'a> {
    /// Simple packet blocks have none.
    pub time_ns: Option<u64>,
    pub direction: Option<Direction>,
    pub frame: Captured<'a>,
}

/// Receives the interfaces and packets of a capture as it is read.
pub trait Sink {
    type Interface: Copy;
    fn interface(&mut self, described: DeclaredInterface) -> Self::Interface;
    fn packet(&mut self, interface: Self::Interface, record: PacketRecord<'_>);
    /// The capturing host says that it has missed so many more packets.
    fn dropped(&mut self, packets: u64);
    /// Whether it wants a pause. It may still be given the records that are at hand.
    fn is_full(&self) -> bool {
        false
    }
}

/// How a file ended. What came before has reached the sink in every case.
#[derive(Debug, PartialEq, Eq)]
pub enum End {
    Clean,
    CutOff,
    Damaged(String),
}

impl End {
    /// Tells the user what of the file with this `name` could not be read.
    pub fn warn(&self, name: &str) {
        match self {
            Self::Clean => {}
            Self::CutOff => log::warn!(
                "{name} is truncated in the middle of a packet; all that came before is counted"
            ),
            Self::Damaged(why) => log::warn!(
                "{name} is damaged: {why}. All that came before is counted; `pcapfix` may recover \
                 the rest"
            ),
        }
    }

    /// Any part of such a file may be unread. One that is cut off lacks only its last packet.
    pub fn is_damaged(&self) -> bool {
        matches!(self, Self::Damaged(_))
    }
}

/// A capture file, as far as it has been read. `I` is the sink's kind of interface.
pub struct Container<R, I> {
    window: RecordBuffer<R>,
    format: Format<I>,
}

enum Format<I> {
    /// `None` before its header.
    Pcap(Option<PcapHeader<I>>),
    Pcapng(Section<I>),
}

#[derive(Clone, Copy)]
struct PcapHeader<I> {
    interface: I,
    /// Of the fractions of a second, in nanoseconds.
    unit: u64,
    is_big_endian: bool,
}

struct Section<I> {
    interfaces: Vec<(I, TimestampScale)>,
    /// What each interface has dropped so far.
    drops: Vec<u64>,
    is_big_endian: bool,
}

impl<R: BufRead, I: Copy> Container<R, I> {
    pub fn open(input: R) -> Result<Self> {
        let mut window = RecordBuffer::new(input);
        let format = match window.peek(4).and_then(|magic| magic.first_chunk().copied()) {
            Some(SECTION_MAGIC) => Format::Pcapng(Section {
                interfaces: Vec::new(),
                drops: Vec::new(),
                is_big_endian: false,
            }),
            Some([0xa1, 0xb2, 0xc3, 0xd4] | [0xd4, 0xc3, 0xb2, 0xa1])
            | Some([0xa1, 0xb2, 0x3c, 0x4d] | [0x4d, 0x3c, 0xb2, 0xa1]) => Format::Pcap(None),
            _ => match window.failure.take() {
                Some(failure) => return Err(failure.into()),
                None if window.peek(1).is_none() => {
                    bail!("it is empty, not a capture: record one with `tcpdump -w FILE`")
                }
                None => bail!(
                    "it is not a capture (pcap or pcapng): record one with `tcpdump -w FILE`, \
                 convert it with `editcap -F pcapng`, or unpack it unless it is gzip or zstd"
                ),
            },
        };
        Ok(Self { window, format })
    }

    /// Goes on until the file ends, or else until the sink is full.
    pub fn read(&mut self, sink: &mut impl Sink<Interface = I>) -> Option<End> {
        let window = &mut self.window;
        let stop = match &mut self.format {
            Format::Pcap(header) => read_pcap(window, header, sink),
            Format::Pcapng(section) => read_pcapng(window, section, sink),
        };
        if stop.is_ok() && sink.is_full() {
            return None;
        }
        Some(match (stop, window.failure.take()) {
            (Err(damage), _) => End::Damaged(damage),
            (_, Some(failure)) if failure.kind() != ErrorKind::UnexpectedEof => {
                End::Damaged(failure.to_string())
            }
            (_, None) if window.is_empty() => End::Clean,
            _ => End::CutOff,
        })
    }
}

/// `Ok` when the input ends or the sink is full.
type Ending = Result<(), String>;

fn read_pcap_header<S: Sink>(
    window: &mut RecordBuffer<impl BufRead>,
    sink: &mut S,
) -> Option<PcapHeader<S::Interface>> {
    let (_, header) = parse_pcap_header(window.peek(PCAP_HEADER)?).ok()?;
    window.consume(PCAP_HEADER);
    // The upper bits of the link type tell about frame check sequences.
    let interface = sink.interface(DeclaredInterface {
        link_type: header.network.0 as u16,
        ..DeclaredInterface::default()
    });
    let unit = if header.is_nanosecond_precision() { 1 } else { 1000 };
    Some(PcapHeader { interface, unit, is_big_endian: header.is_bigendian() })
}

fn read_pcap<S: Sink>(
    window: &mut RecordBuffer<impl BufRead>,
    header: &mut Option<PcapHeader<S::Interface>>,
    sink: &mut S,
) -> Ending {
    *header = header.or_else(|| read_pcap_header(window, sink));
    let Some(PcapHeader { interface, unit, is_big_endian }) = *header else { return Ok(()) };
    let mut wanted = PCAP_RECORD_HEADER;
    while !sink.is_full() && window.peek(wanted).is_some() {
        // All the records at hand in one tight loop: most of a capture's time is spent here.
        let at_hand = window.at_hand();
        let mut rest = at_hand;
        wanted = loop {
            let Some((head, body)) = rest.split_first_chunk::<PCAP_RECORD_HEADER>() else {
                break PCAP_RECORD_HEADER;
            };
            let field = |at: usize| word(&head[at..], is_big_endian);
            let (seconds, fraction, len, wire_len) =
                (field(0), field(4), record_len(field(8))?, field(12));
            let Some((bytes, after)) = body.split_at_checked(len) else {
                break PCAP_RECORD_HEADER + len;
            };
            let time_ns = Some(u64::from(seconds) * NANOSECONDS + u64::from(fraction) * unit);
            sink.packet(
                interface,
                PacketRecord { time_ns, direction: None, frame: captured(bytes, wire_len) },
            );
            rest = after;
        };
        let read = at_hand.len() - rest.len();
        window.consume(read);
    }
    Ok(())
}

fn read_pcapng<S: Sink>(
    window: &mut RecordBuffer<impl BufRead>,
    section: &mut Section<S::Interface>,
    sink: &mut S,
) -> Ending {
    let Section { interfaces, drops, .. } = section;
    while !sink.is_full() {
        let Some(head) = window.peek(SMALLEST_BLOCK) else { return Ok(()) };
        if head[..4] == SECTION_MAGIC {
            section.is_big_endian = head[8] == 0x1a;
            interfaces.clear();
            drops.clear();
        }
        let is_big_endian = section.is_big_endian;
        let len = record_len(word(&head[4..], is_big_endian))?.max(SMALLEST_BLOCK);
        let Some(bytes) = window.peek(len) else { return Ok(()) };
        if word(bytes, is_big_endian) == OBSOLETE_PACKET_BLOCK {
            return Err("it has pcapng's obsolete Packet Blocks, which `editcap` converts".into());
        }
        // The library is given no block that is not needed: it does not check them all as well.
        if !BLOCKS_READ.contains(&word(bytes, is_big_endian)) {
            if word(&bytes[len - 4..], is_big_endian) as usize != len {
                return Err("a block's two lengths differ".into());
            }
            window.consume(len);
            continue;
        }
        let parsed = if is_big_endian {
            pcapng::parse_block_be(bytes)
        } else {
            pcapng::parse_block_le(bytes)
        };
        let described = |id: u32| {
            interfaces
                .get(id as usize)
                .copied()
                .ok_or("a packet names an interface that was never described")
        };
        match parsed.map_err(|_| "a block cannot be read")?.1 {
            Block::InterfaceDescription(_) if interfaces.len() == MAX_SECTION_INTERFACES => {
                return Err(format!("a section has more than {MAX_SECTION_INTERFACES} interfaces"));
            }
            Block::InterfaceDescription(block) => {
                let (described, clock) = describe(&block, is_big_endian);
                interfaces.push((sink.interface(described), clock));
                drops.push(0);
            }
            Block::EnhancedPacket(block) => {
                let (interface, clock) = described(block.if_id)?;
                let direction = match number(&block.options, OPTION_FLAGS, is_big_endian)
                    .map(|flags| flags & 3)
                {
                    Some(1) => Some(Direction::Ingress),
                    Some(2) => Some(Direction::Egress),
                    _ => None,
                };
                let time_ns = Some(
                    clock.nanoseconds(u64::from(block.ts_high) << 32 | u64::from(block.ts_low)),
                );
                let bytes = block.data.get(..block.caplen as usize).unwrap_or(block.data);
                sink.packet(
                    interface,
                    PacketRecord { time_ns, direction, frame: captured(bytes, block.origlen) },
                );
            }
            Block::InterfaceStatistics(block) => {
                let dropped =
                    OPTIONS_DROPPED.map(|code| number(&block.options, code, is_big_endian));
                let dropped = dropped.into_iter().flatten().fold(0, u64::saturating_add);
                if let Some(before) = drops.get_mut(block.if_id as usize) {
                    sink.dropped(dropped.saturating_sub(*before));
                    *before = dropped.max(*before);
                }
            }
            Block::SimplePacket(block) => {
                let bytes = block.data.get(..block.origlen as usize).unwrap_or(block.data);
                sink.packet(
                    described(0)?.0,
                    PacketRecord {
                        time_ns: None,
                        direction: None,
                        frame: captured(bytes, block.origlen),
                    },
                );
            }
            _ => {}
        }
        window.consume(len);
    }
    Ok(())
}

#[inline]
fn captured(bytes: &[u8], wire_len: u32) -> Captured<'_> {
    Captured { bytes, wire_len: wire_len.max(bytes.len() as u32) }
}

#[inline(always)]
fn word(bytes: &[u8], is_big_endian: bool) -> u32 {
    let word = bytes.first_chunk().copied().unwrap_or_default();
    if is_big_endian { u32::from_be_bytes(word) } else { u32::from_le_bytes(word) }
}

#[inline]
fn record_len(field: u32) -> Result<usize, String> {
    match field as usize {
        len @ ..=MAX_RECORD => Ok(len),
        len => {
            Err(format!("a record claims {len} bytes, and the limit is {} MiB", MAX_RECORD >> 20))
        }
    }
}

fn option<'a>(options: &'a [PcapNGOption<'_>], code: OptionCode) -> Option<&'a [u8]> {
    options.iter().find(|option| option.code == code)?.as_bytes().ok()
}

fn number(options: &[PcapNGOption<'_>], code: OptionCode, is_big_endian: bool) -> Option<u64> {
    let bytes = option(options, code)?.iter();
    let push = |number: u64, byte: &u8| number << 8 | u64::from(*byte);
    Some(if is_big_endian { bytes.fold(0, push) } else { bytes.rev().fold(0, push) })
}

fn describe(
    block: &InterfaceDescriptionBlock<'_>,
    is_big_endian: bool,
) -> (DeclaredInterface, TimestampScale) {
    let name = option(&block.options, OptionCode::IfName);
    let described = DeclaredInterface {
        link_type: block.linktype.0 as u16,
        name: name.map(|name| {
            String::from_utf8_lossy(name).trim_end_matches('\0').chars().take(128).collect()
        }),
        bits_per_second: number(&block.options, OptionCode::IfSpeed, is_big_endian)
            .filter(|speed| *speed > 0),
    };
    let base: u64 = if block.if_tsresol & 0x80 == 0 { 10 } else { 2 };
    let offset = number(&block.options, OptionCode::IfTsoffset, is_big_endian).unwrap_or(0);
    let ticks_per_second = base.saturating_pow((block.if_tsresol & 0x7f).into());
    let whole_ns =
        NANOSECONDS.is_multiple_of(ticks_per_second).then_some(NANOSECONDS / ticks_per_second);
    (
        described,
        TimestampScale { ticks_per_second, whole_ns, offset_ns: offset.wrapping_mul(NANOSECONDS) },
    )
}

#[derive(Clone, Copy)]
struct TimestampScale {
    ticks_per_second: u64,
    /// The length of a tick, where that spares a division.
    whole_ns: Option<u64>,
    offset_ns: u64,
}

impl TimestampScale {
    fn nanoseconds(self, ticks: u64) -> u64 {
        let scaled = || {
            (u128::from(ticks) * u128::from(NANOSECONDS) / u128::from(self.ticks_per_second)) as u64
        };
        self.whole_ns
            .map_or_else(scaled, |tick| ticks.wrapping_mul(tick))
            .wrapping_add(self.offset_ns)
    }
}
