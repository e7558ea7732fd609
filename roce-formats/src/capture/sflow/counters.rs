//! Decodes the records of a counter sample.
//!
//! The layouts are those of src/sflow/sflow.h in sflow/host-sflow 6799353. It defines no record
//! for ECN marks or for the length of a queue.

use super::xdr::{hyper, opaque, word, words};

const GENERIC: u32 = 1;
const ETHERNET: u32 = 2;
const PFC: u32 = 11;
const PORT_NAME: u32 = 1005;

const OPER_UP: u32 = 2;

/// One reading of a switch port's counters.
#[derive(Default)]
pub struct CounterSample<'a> {
    /// Counts the source's counter samples, and starts again when its counters do.
    pub number: u32,
    /// `None` if the sample is not of a port, but of a host, say.
    pub interface: Option<InterfaceStatus>,
    pub name: Option<&'a [u8]>,
    pub reading: PortReading,
}

/// A port's ifIndex, and whether it is up.
#[derive(Clone, Copy)]
pub struct InterfaceStatus {
    pub index: u32,
    pub is_up: bool,
}

/// Cumulative counters, with `None` for those that the agent does not have.
#[derive(Clone, Copy, Default)]
pub struct PortReading {
    pub received: DirectionCounters,
    pub sent: DirectionCounters,
    pub fcs_errors: Option<u32>,
    /// Over all priorities. By the MIB these are the frames sent and those received, but hsflowd
    /// fills them the other way round (src/Linux/hsflowd.c, lines 641 and 642).
    pub pause_frames: [Option<u32>; 2],
    pub pause_us: Option<u32>,
    /// How often the PFC watchdog stepped in.
    pub pause_storms: Option<u32>,
}

/// One direction of a port.
#[derive(Clone, Copy, Default)]
pub struct DirectionCounters {
    pub bytes: Option<u64>,
    /// Unicast, multicast and broadcast.
    pub packets: [Option<u32>; 3],
    pub discards: Option<u32>,
    pub errors: Option<u32>,
}

impl<'a> CounterSample<'a> {
    /// `None` if the records end early.
    pub fn read(number: u32, body: &mut &'a [u8]) -> Option<Self> {
        let mut counters = Self { number, ..Self::default() };
        for _ in 0..word(body)? {
            let format = word(body)?;
            let record = &mut opaque(body)?;
            let reading = &mut counters.reading;
            match format {
                GENERIC => {
                    counters.interface = Some(InterfaceStatus::read(record)?);
                    reading.received = DirectionCounters::read(record)?;
                    let _unknown_protocols = word(record)?;
                    reading.sent = DirectionCounters::read(record)?;
                }
                ETHERNET => {
                    let [_alignment_errors, fcs_errors] = words(record)?;
                    reading.fcs_errors = known(fcs_errors);
                }
                PFC => {
                    let [requests, indications, duration, storms] = words(record)?.map(known);
                    reading.pause_frames = [requests, indications];
                    reading.pause_us = duration;
                    reading.pause_storms = storms;
                }
                PORT_NAME => counters.name = Some(opaque(record)?),
                _ => {}
            }
        }
        Some(counters)
    }
}

impl InterfaceStatus {
    fn read(record: &mut &[u8]) -> Option<Self> {
        let [index, _kind] = words(record)?;
        let _speed = hyper(record)?;
        let [_duplex, status] = words(record)?;
        Some(Self { index, is_up: status & OPER_UP != 0 })
    }
}

impl DirectionCounters {
    fn read(record: &mut &[u8]) -> Option<Self> {
        let bytes = known_wide(hyper(record)?);
        let [unicast, multicast, broadcast, discards, errors] = words(record)?.map(known);
        Some(Self { bytes, packets: [unicast, multicast, broadcast], discards, errors })
    }
}

fn known(counter: u32) -> Option<u32> {
    (counter != u32::MAX).then_some(counter)
}

fn known_wide(counter: u64) -> Option<u64> {
    (counter != u64::MAX).then_some(counter)
}
