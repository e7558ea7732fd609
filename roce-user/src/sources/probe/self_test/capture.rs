//! Sees the packets of a connection as they arrive at its receiver.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use roce_common::frame::Captured as Frame;
use roce_common::key::Scope;
use roce_common::packet::{Class, Packet, opcode};
use roce_common::parse::{Layer, Mirrors, parse};
use roce_enforce::privilege;
use roce_linux::tap::{MAX_FRAME, Tap};
use roce_linux::verbs::Sniffer;
use roce_model::host::{Driver, Port};
use roce_model::policy::Tos;
use roce_model::self_test::{Blind, Captured};
use rustix::thread::CapabilitySet;

use super::counters::Background;
use super::pair::{Pair, SAMPLES};

/// A sniffer's copy may come after the packet's acknowledgement.
const PATIENCE: Duration = Duration::from_millis(100);

enum Capture {
    Kernel(Tap),
    Nic(Sniffer),
}

/// Why nothing is to be captured on this port, if that is known beforehand.
pub fn obstacle(port: &Port, background: &Background) -> Option<Blind> {
    if !port.is_software() && !Driver::of(port).has_sniffer {
        Some(Blind::NoSniffer)
    } else if !privilege::holds(CapabilitySet::NET_RAW) {
        Some(Blind::NoPrivilege)
    } else {
        (!port.is_software() && !background.is_quiet(port)).then_some(Blind::NotKnownQuiet)
    }
}

/// Sends the pair's samples, whether or not they can be seen.
pub fn of(pair: &mut Pair<'_>, background: &Background) -> (Result<()>, Result<Captured, Blind>) {
    let refused = |error: anyhow::Error| Blind::Refused(format!("{error:#}"));
    let capture = match obstacle(&pair.to.port, background) {
        Some(blind) => Err(blind),
        None => Capture::open(&pair.to.port, pair.receiver_qp()).map_err(refused),
    };
    let sent = pair.send_samples();
    let packets = capture.and_then(|mut capture| capture.samples(pair).map_err(refused));
    let seen = |packets: Vec<Packet>| {
        let tagged = packets.iter().filter(|packet| packet.tags > 0);
        let priorities = tagged.map(|packet| packet.pcp).collect();
        let tos = packets.iter().map(|packet| Tos(packet.tos)).collect();
        if packets.is_empty() { Err(Blind::SawNothing) } else { Ok(Captured { tos, priorities }) }
    };
    (sent, packets.and_then(seen))
}

impl Capture {
    fn open(port: &Port, qp: u32) -> Result<Self> {
        if port.is_software() {
            let interface = port.netdev.as_deref().context("it has no interface")?;
            Ok(Self::Kernel(Tap::of_queue_pair(interface, qp)?))
        } else {
            Ok(Self::Nic(Sniffer::open(&port.device, port.port.try_into()?)?))
        }
    }

    fn samples(&mut self, pair: &Pair<'_>) -> Result<Vec<Packet>> {
        let is_sample = |packet: &Packet| {
            (packet.class, packet.opcode) == (Class::Roce, opcode::WRITE_ONLY)
                && packet.key.id == pair.receiver_qp()
                && packet.key.hosts() == (pair.from.address, pair.to.address)
        };
        let (deadline, mut samples) = (Instant::now() + PATIENCE, Vec::new());
        loop {
            samples.extend(self.packets()?.into_iter().filter(is_sample));
            if samples.len() >= SAMPLES || Instant::now() > deadline {
                return Ok(samples);
            }
            std::thread::sleep(PATIENCE / 100);
        }
    }

    /// Some of those that have come since the last call.
    fn packets(&mut self) -> Result<Vec<Packet>> {
        /// A job's queue pair may pass the filter too.
        const MOST: usize = 4096;
        match self {
            Self::Nic(sniffer) => {
                Ok(sniffer.frames()?.iter().map(|(start, len)| parsed(start, *len, None)).collect())
            }
            Self::Kernel(tap) => {
                let (mut bytes, mut packets) = ([0; MAX_FRAME], Vec::new());
                while packets.len() < MOST
                    && let Some(frame) = tap.receive(&mut bytes)?
                {
                    packets.push(parsed(&bytes[..frame.len], frame.len as u32, frame.tag));
                }
                Ok(packets)
            }
        }
    }
}

fn parsed(bytes: &[u8], wire_len: u32, tag: Option<u16>) -> Packet {
    let mut packet = Packet::arriving(0, Scope::of(None));
    if let Some(tag) = tag {
        packet.push_tag(tag);
    }
    parse(&mut Frame { bytes, wire_len }, Layer::ETHERNET, Mirrors::Opaque, &mut packet);
    packet
}
