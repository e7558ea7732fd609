//! Counts the samples, drop notices and port counters in sFlow datagrams.

mod agents;
mod counters;
mod datagram;
mod ports;
mod sequence;
mod step;
mod xdr;

use std::hash::BuildHasher;
use std::net::IpAddr;

use foldhash::quality::FixedState;
use roce_common::key::Scope;
use roce_common::packet::{Class, Packet};
use roce_common::parse::{Mirrors, parse};
use roce_model::flows::sflow::{Discard, DroppedPacket};
use roce_model::flows::{Origin, SourceKind};

pub(super) use self::agents::Agents;
use self::agents::DatagramStream;
use self::datagram::{Content, Datagram, PacketSample, SampleKind, SampledHeader};
use self::sequence::Arrival;
use super::table::FlowTable;

pub const PORT: u16 = 6343;

/// Counts a datagram in `table`. One from a capture comes with its file and the packet it was in.
pub(super) fn count(table: &mut FlowTable, captured: Option<(&str, &Packet)>, bytes: &[u8]) {
    if count_samples(table, captured, bytes).is_none() {
        table.bad_datagrams += 1;
    }
}

/// `None` if the datagram is not sFlow 5 or ends early.
fn count_samples(
    table: &mut FlowTable,
    captured: Option<(&str, &Packet)>,
    bytes: &[u8],
) -> Option<()> {
    let mut datagram = Datagram::open(bytes)?;
    let agent = datagram.sender.agent;
    let file = captured.map(|(file, _)| file);
    let hasher = FixedState::default();
    let route = hasher.hash_one(captured.map(|(_, packet)| packet.key.hosts()));
    let stream = DatagramStream { sender: datagram.sender, route };
    table.agents.enter_file(file);
    let arrival = table.agents.note_datagram(stream, datagram.stamp, hasher.hash_one(bytes));
    if arrival == Arrival::Duplicate {
        return Some(());
    }
    let uptime_ms = datagram.stamp.uptime_ms;
    datagram.each_sample(|content| match content {
        Content::Packet(sample) => {
            table.agents.note_sample(stream, arrival, sample);
            count_packet(table, file, agent, sample);
        }
        Content::Counters(counters) => {
            table.agents.note_counters(stream, arrival, uptime_ms, counters);
        }
    })
}

fn count_packet(
    table: &mut FlowTable,
    file: Option<&str>,
    agent: IpAddr,
    sample: &PacketSample<'_>,
) {
    match sample.kind {
        SampleKind::Flow { rate } => {
            for &header in &sample.headers {
                let interface = Some(format!("{agent}/{}", sample.port));
                let file = file.map(String::from);
                let place = table.place(Origin { source: SourceKind::Sflow, file, interface });
                let mut packet = packet(header, place);
                table.recover_trimmed(header.frame, &mut packet);
                table.count_sample(&packet, rate);
            }
        }
        SampleKind::Discard { input, output, reason } => {
            let victim = sample.headers.first().copied().map_or(DroppedPacket::Unknown, victim);
            table.agents.note_discard(Discard { victim, agent, input, output, reason });
        }
    }
}

/// Some agents count all that they cut off as stripped, so a header is read as a mirror's copy is.
fn packet(mut header: SampledHeader<'_>, place: u32) -> Packet {
    let mut packet = Packet::arriving(place, Scope::default());
    parse(&mut header.frame, header.first, Mirrors::Everything, &mut packet);
    packet
}

fn victim(header: SampledHeader<'_>) -> DroppedPacket {
    match packet(header, 0).class {
        Class::Roce | Class::Cnp | Class::RoceV1 => DroppedPacket::Roce,
        Class::Tcp | Class::Other => DroppedPacket::Other,
        Class::Malformed | Class::TooDeep | Class::Cut => DroppedPacket::Unknown,
    }
}
