//! Reads pause frames and LLDP's DCBX.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Buf;
use roce_common::key::Scope;
use roce_common::packet::Packet;
use roce_common::parse::{ETHERNET_LEN, ethertype};
use roce_model::Gap;
use roce_model::flows::{Application, Dcbx, Ets, Mac, Origin, Pause, Pfc};

use super::clock::CaptureLength;
use super::link::LinkType;
use super::pauses::{LinkSpeed, PauseTime};

const MAX_STATIONS: usize = 1 << 16;
const LINK_PAUSE: u16 = 0x0001;
const PRIORITY_PAUSE: u16 = 0x0101;
const ORGANISATION_TLV: u16 = 127;

/// Who sent a frame, and on what link.
pub struct Station<'a> {
    pub origin: &'a Arc<Origin>,
    pub address: Mac,
    pub speed: LinkSpeed,
}

/// The pause frames and DCBX advertisements seen so far, by sender.
#[derive(Default)]
pub struct ControlFrames {
    pausing: BTreeMap<(Arc<Origin>, Mac, Option<u8>), PauseTime>,
    pauses: Vec<Pause>,
    dcbx: BTreeMap<(Arc<Origin>, Mac), Dcbx>,
    /// Pause frames of senders beyond the limit.
    left_out: u64,
}

impl ControlFrames {
    /// Who sent `packet`, if it is a pause frame or LLDP. In a mirror, the original's sender.
    pub fn sender(link: LinkType, packet: &Packet, bytes: &[u8]) -> Option<Mac> {
        if !matches!(packet.ethertype, ethertype::MAC_CONTROL | ethertype::LLDP) {
            return None;
        }
        if !packet.key.scope.has(Scope::TUNNELLED) {
            return link.sender(bytes);
        }
        let inner = packet.network_offset.saturating_sub(ETHERNET_LEN + 4 * u32::from(packet.tags));
        LinkType::Ethernet.sender(bytes.get(inner as usize..)?)
    }

    /// Reads such a frame. It returns the priorities that it pauses, one bit for each.
    pub fn read(&mut self, station: &Station<'_>, packet: &Packet, bytes: &[u8], now: u64) -> u8 {
        let body = bytes.get(packet.network_offset as usize..).unwrap_or_default();
        if packet.ethertype == ethertype::LLDP {
            self.lldp(station, body);
            return 0;
        }
        self.control(station, body, now)
    }

    fn control(&mut self, station: &Station<'_>, mut body: &[u8], now: u64) -> u8 {
        let mut times = Vec::new();
        match (body.try_get_u16(), body.try_get_u16()) {
            (Ok(LINK_PAUSE), Ok(quanta)) => times.push((None, quanta)),
            (Ok(PRIORITY_PAUSE), Ok(enabled)) => {
                let all = (0..8).map_while(|priority| Some((priority, body.try_get_u16().ok()?)));
                times.extend(
                    all.filter(|(priority, _)| enabled >> priority & 1 != 0)
                        .map(|(priority, quanta)| (Some(priority), quanta)),
                );
            }
            _ => {}
        }
        let mut paused = 0;
        for (priority, quanta) in times {
            self.pause(station, priority, quanta, now);
            if quanta > 0 {
                paused |= priority.map_or(u8::MAX, |priority| 1 << priority);
            }
        }
        paused
    }

    fn pause(&mut self, station: &Station<'_>, priority: Option<u8>, quanta: u16, now: u64) {
        let key = (station.origin.clone(), station.address, priority);
        if self.pausing.len() >= MAX_STATIONS && !self.pausing.contains_key(&key) {
            self.left_out += 1;
            return;
        }
        let paused =
            self.pausing.entry(key).or_insert_with(|| PauseTime::new(station, priority, now));
        paused.note(quanta, station.speed, now);
    }

    fn lldp(&mut self, station: &Station<'_>, mut body: &[u8]) {
        let mut found = Dcbx {
            origin: station.origin.clone(),
            sender: station.address,
            pfc: None,
            ets: None,
            applications: Vec::new(),
        };
        while let Ok(head @ 1..) = body.try_get_u16() {
            let Some((value, rest)) = body.split_at_checked(usize::from(head & 0x1ff)) else {
                break;
            };
            body = rest;
            match (head >> 9, value) {
                (ORGANISATION_TLV, [0x00, 0x80, 0xc2, 9, _flags, tables @ ..]) => {
                    found.ets = ets(tables);
                }
                // A recommendation, which a willing neighbour adopts.
                (ORGANISATION_TLV, [0x00, 0x80, 0xc2, 10, _reserved, tables @ ..]) => {
                    found.ets = found.ets.or(ets(tables));
                }
                (ORGANISATION_TLV, [0x00, 0x80, 0xc2, 11, flags, enabled, ..]) => {
                    found.pfc = Some(Pfc { willing: flags & 0x80 != 0, enabled: *enabled });
                }
                (ORGANISATION_TLV, [0x00, 0x80, 0xc2, 12, _reserved, entries @ ..]) => {
                    found.applications = entries.as_chunks().0.iter().map(application).collect();
                }
                _ => {}
            }
        }
        let says_anything =
            found.pfc.is_some() || found.ets.is_some() || !found.applications.is_empty();
        let key = (station.origin.clone(), station.address);
        if says_anything && (self.dcbx.len() < MAX_STATIONS || self.dcbx.contains_key(&key)) {
            self.dcbx.insert(key, found);
        }
    }

    pub fn close_file(&mut self, lasted: CaptureLength) {
        for mut paused in std::mem::take(&mut self.pausing).into_values() {
            let pause = within(paused.close_interval(u64::MAX), lasted.whole);
            let ratio_without_steps = lasted.without_steps.and_then(|time| share(&pause, time));
            self.pauses.push(Pause { ratio_without_steps, ..pause });
        }
    }

    /// Takes over those of a file that is closed.
    pub fn absorb(&mut self, other: Self) {
        self.pauses.extend(other.pauses);
        self.left_out += other.left_out;
        self.dcbx.extend(other.dcbx.into_iter().take(MAX_STATIONS - self.dcbx.len()));
    }

    /// Ends an interval of live frames at `now`, and returns the pauses that it had.
    pub fn close_interval(&mut self, now: u64, length: Duration) -> Vec<Pause> {
        let all = self.pausing.values_mut().map(|paused| paused.close_interval(now));
        let active = all.filter(|pause| pause.span.is_some() || pause.resumes > 0);
        active.map(|pause| within(pause, length)).collect()
    }

    /// Those of all intervals, which took `time` together.
    pub fn pauses_in(&self, time: Duration) -> Vec<Pause> {
        self.pausing.values().map(|paused| within(paused.whole(), time)).collect()
    }

    pub fn gap(&self) -> Option<Gap> {
        (self.left_out > 0).then_some(Gap::TooManyPausers { frames: self.left_out })
    }

    pub fn dcbx(&self) -> Vec<Dcbx> {
        self.dcbx.values().cloned().collect()
    }

    pub fn finish(self) -> (Vec<Pause>, Vec<Dcbx>) {
        (self.pauses, self.dcbx.into_values().collect())
    }
}

fn within(pause: Pause, time: Duration) -> Pause {
    Pause { paused_ratio: share(&pause, time), ..pause }
}

fn share(pause: &Pause, time: Duration) -> Option<f64> {
    (!time.is_zero()).then(|| pause.paused.div_duration_f64(time).min(1.0))
}

fn ets(tables: &[u8]) -> Option<Ets> {
    let (nibbles, rest) = tables.split_first_chunk::<4>()?;
    let (bandwidth, rest) = rest.split_first_chunk()?;
    let classes = std::array::from_fn(|priority| {
        (u32::from_be_bytes(*nibbles) >> (28 - 4 * priority)) as u8 & 0xf
    });
    Some(Ets { classes, bandwidth: *bandwidth, algorithms: *rest.first_chunk()? })
}

fn application(&[head, high, low]: &[u8; 3]) -> Application {
    Application {
        selector: head & 7,
        protocol: u16::from_be_bytes([high, low]),
        priority: head >> 5,
    }
}
