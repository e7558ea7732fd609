//! Decodes the sampled packet headers in an sFlow version 5 datagram.

use std::net::IpAddr;

use bytes::Buf;
use roce_common::frame::Captured;
use roce_common::key::Scope;
use roce_common::packet::Packet;
use roce_common::parse::{Layer, Mirrors, parse};

use super::table::Table;
use crate::flows::{Origin, Source};

pub const PORT: u16 = 6343;
const VERSION: u32 = 5;
const FLOW_SAMPLE: u32 = 1;
const EXPANDED_FLOW_SAMPLE: u32 = 3;
const RAW_HEADER: u32 = 1;
/// Larger rates are nonsense, and would overflow the estimates.
const MAX_RATE: u32 = 1 << 28;

#[derive(Clone, Copy, Debug)]
pub struct Sample<'a> {
    pub agent: IpAddr,
    /// The index of the port that was sampled.
    pub port: u32,
    pub rate: u32,
    pub first: Layer,
    pub frame: Captured<'a>,
}

/// Calls `each` for every sampled header. `None` if the datagram is not sFlow 5 or ends early.
pub fn decode<'a>(mut datagram: &'a [u8], mut each: impl FnMut(Sample<'a>)) -> Option<()> {
    let input = &mut datagram;
    word(input).filter(|version| *version == VERSION)?;
    let agent: IpAddr = match word(input)? {
        1 => word(input)?.to_be_bytes().into(),
        2 => input.try_get_u128().ok()?.to_be_bytes().into(),
        _ => return None,
    };
    let [_sub_agent, _sequence, _uptime, samples] = words(input)?;
    for _ in 0..samples {
        let (format, mut body) = (word(input)?, opaque(input)?);
        let (port, rate, records) = match format {
            FLOW_SAMPLE => words(&mut body).map(|[_, source, rate, _, _, _, _, records]| {
                (source & 0xff_ffff, rate, records)
            })?,
            EXPANDED_FLOW_SAMPLE => words(&mut body)
                .map(|[_, _, source, rate, _, _, _, _, _, _, records]| (source, rate, records))?,
            _ => continue,
        };
        for _ in 0..records {
            let (format, mut record) = (word(&mut body)?, opaque(&mut body)?);
            if format != RAW_HEADER {
                continue;
            }
            let ([protocol, frame_len, stripped], bytes) =
                (words(&mut record)?, opaque(&mut record)?);
            let first = match protocol {
                1 => Layer::ETHERNET,
                11 | 12 => Layer::RAW_IP,
                _ => continue,
            };
            let wire_len = frame_len.saturating_sub(stripped).max(bytes.len() as u32);
            each(Sample {
                agent,
                port,
                rate: rate.clamp(1, MAX_RATE),
                first,
                frame: Captured { bytes, wire_len },
            });
        }
    }
    Some(())
}

/// Counts the samples of a datagram in `table`, and the datagram itself if it is unsound.
pub(super) fn count(table: &mut Table, file: Option<&str>, datagram: &[u8]) {
    let counted = decode(datagram, |mut sample| {
        let interface = Some(format!("{}/{}", sample.agent, sample.port));
        let place =
            table.place(Origin { source: Source::Sflow, file: file.map(String::from), interface });
        let mut packet = Packet::arriving(place, Scope::default());
        parse(&mut sample.frame, sample.first, Mirrors::Unwrap, &mut packet);
        table.count_sample(&packet, sample.rate);
    });
    table.bad_datagrams += u64::from(counted.is_none());
}

fn word(input: &mut &[u8]) -> Option<u32> {
    input.try_get_u32().ok()
}

fn words<const N: usize>(input: &mut &[u8]) -> Option<[u32; N]> {
    (input.len() >= 4 * N).then(|| std::array::from_fn(|_| input.get_u32()))
}

fn opaque<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let len = word(input)? as usize;
    let bytes = input.get(..len)?;
    *input = input.get(len.next_multiple_of(4)..).unwrap_or_default();
    Some(bytes)
}
