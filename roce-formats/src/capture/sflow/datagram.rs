//! Decodes sFlow version 5, after sflow.org's sflow_version_5.txt and sflow_drops.txt.

use std::net::IpAddr;

use bytes::Buf;
use roce_common::frame::Captured;
use roce_common::parse::Layer;
use roce_model::flows::sflow::SubAgent;

use super::counters::CounterSample;
use super::sequence::DatagramStamp;
use super::xdr::{opaque, word, words};

const VERSION: u32 = 5;
const FLOW_SAMPLE: u32 = 1;
const COUNTER_SAMPLE: u32 = 2;
const EXPANDED_FLOW_SAMPLE: u32 = 3;
const EXPANDED_COUNTER_SAMPLE: u32 = 4;
const DISCARDED_PACKET: u32 = 5;
const RAW_HEADER: u32 = 1;
/// Larger rates are nonsense, and would overflow the estimates.
const MAX_RATE: u32 = 1 << 28;

/// An sFlow datagram whose header has been decoded.
pub struct Datagram<'a> {
    pub sender: SubAgent,
    pub stamp: DatagramStamp,
    samples: u32,
    rest: &'a [u8],
}

/// One sample of a datagram.
pub enum Content<'a, 'b> {
    Packet(&'b PacketSample<'a>),
    Counters(&'b CounterSample<'a>),
}

/// Whether a packet was sampled, or reported as dropped.
#[derive(Clone, Copy)]
pub enum SampleKind {
    Flow { rate: u32 },
    Discard { input: u32, output: u32, reason: u32 },
}

/// A flow sample or a drop notice.
pub struct PacketSample<'a> {
    pub kind: SampleKind,
    /// The type and index of the data source, which is nearly always a port.
    pub source_type: u32,
    pub port: u32,
    /// Counts the source's samples of this kind.
    pub number: u32,
    /// How many the agent has failed to send since it was reset.
    pub drops: u32,
    pub headers: Vec<SampledHeader<'a>>,
}

/// The start of a packet.
#[derive(Clone, Copy)]
pub struct SampledHeader<'a> {
    pub first: Layer,
    pub frame: Captured<'a>,
}

impl<'a> Datagram<'a> {
    /// `None` if it is not sFlow 5.
    pub fn open(mut rest: &'a [u8]) -> Option<Self> {
        let input = &mut rest;
        let agent: IpAddr = match words(input)? {
            [VERSION, 1] => word(input)?.to_be_bytes().into(),
            [VERSION, 2] => input.try_get_u128().ok()?.to_be_bytes().into(),
            _ => return None,
        };
        let [id, number, uptime_ms, samples] = words(input)?;
        let stamp = DatagramStamp { number, uptime_ms };
        Some(Self { sender: SubAgent { agent, id }, stamp, samples, rest })
    }

    /// Calls `each` for the samples of known formats. `None` if the datagram ends early.
    pub fn each_sample(&mut self, mut each: impl FnMut(Content<'a, '_>)) -> Option<()> {
        for _ in 0..self.samples {
            let format = word(&mut self.rest)?;
            let body = &mut opaque(&mut self.rest)?;
            match format {
                FLOW_SAMPLE | EXPANDED_FLOW_SAMPLE | DISCARDED_PACKET => {
                    let mut sample = start_of_sample(format, body)?;
                    let outcome = read_headers(body, &mut sample.headers);
                    each(Content::Packet(&sample));
                    outcome?;
                }
                COUNTER_SAMPLE => {
                    let [number, _source] = words(body)?;
                    each(Content::Counters(&CounterSample::read(number, body)?));
                }
                EXPANDED_COUNTER_SAMPLE => {
                    let [number, _source_type, _source] = words(body)?;
                    each(Content::Counters(&CounterSample::read(number, body)?));
                }
                _ => {}
            }
        }
        Some(())
    }
}

/// Reads a flow sample or drop notice up to its records.
fn start_of_sample<'a>(format: u32, body: &mut &'a [u8]) -> Option<PacketSample<'a>> {
    let flow = |rate: u32| SampleKind::Flow { rate: rate.clamp(1, MAX_RATE) };
    let (kind, [number, source_type, port, drops]) = match format {
        FLOW_SAMPLE => {
            let [number, source, rate, _pool, drops, _input, _output] = words(body)?;
            (flow(rate), [number, source >> 24, source & 0xff_ffff, drops])
        }
        EXPANDED_FLOW_SAMPLE => {
            let [number, source_type, port, rate, _pool, drops] = words(body)?;
            let _interfaces: [u32; 4] = words(body)?;
            (flow(rate), [number, source_type, port, drops])
        }
        _ => {
            let [number, source_type, port, drops, input, output, reason] = words(body)?;
            (SampleKind::Discard { input, output, reason }, [number, source_type, port, drops])
        }
    };
    Some(PacketSample { kind, source_type, port, number, drops, headers: Vec::new() })
}

/// Adds the packet headers among a sample's records. `None` if the records end early.
fn read_headers<'a>(body: &mut &'a [u8], headers: &mut Vec<SampledHeader<'a>>) -> Option<()> {
    for _ in 0..word(body)? {
        let format = word(body)?;
        let record = &mut opaque(body)?;
        if format != RAW_HEADER {
            continue;
        }
        let [protocol, frame_len, stripped] = words(record)?;
        let bytes = opaque(record)?;
        let first = match protocol {
            1 => Layer::ETHERNET,
            11 | 12 => Layer::RAW_IP,
            _ => continue,
        };
        let wire_len = frame_len.saturating_sub(stripped).max(bytes.len() as u32);
        headers.push(SampledHeader { first, frame: Captured { bytes, wire_len } });
    }
    Some(())
}
