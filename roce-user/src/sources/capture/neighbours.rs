//! Reads pause frames and LLDP's DCBX.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Buf;
use roce_model::flows::{Application, Dcbx, Ets, Mac, Origin, Pause, Pauser, Pfc};

use super::clock::Lasted;

const MAX_STATIONS: usize = 1 << 16;
const ASSUMED_BITS_PER_SECOND: u64 = 100_000_000_000;
const QUANTUM_BITS: u64 = 512;
const LINK_PAUSE: u16 = 0x0001;
const PRIORITY_PAUSE: u16 = 0x0101;
const ORGANISATION_TLV: u16 = 127;

/// Who sent a frame, and on what link.
pub struct Station<'a> {
    pub origin: &'a Arc<Origin>,
    pub address: Mac,
    pub bits_per_second: Option<u64>,
}

struct Paused {
    so_far: Pause,
    since_ns: u64,
    until_ns: u64,
    unbroken: Duration,
}

impl Paused {
    /// A frame replaces the one before, whose time may not have run out.
    fn settle(&mut self, now: u64) {
        let lasted = Duration::from_nanos(self.until_ns.min(now).saturating_sub(self.since_ns));
        self.so_far.paused += lasted;
        self.so_far.longest = self.so_far.longest.max(self.unbroken + lasted);
        self.unbroken = if now <= self.until_ns { self.unbroken + lasted } else { Duration::ZERO };
        (self.since_ns, self.until_ns) = (now, now);
    }
}

#[derive(Default)]
pub struct Neighbours {
    pausing: BTreeMap<(Arc<Origin>, Mac, Option<u8>), Paused>,
    pauses: Vec<Pause>,
    dcbx: BTreeMap<(Arc<Origin>, Mac), Dcbx>,
}

impl Neighbours {
    /// Reads a MAC control frame, and tells whether it paused anything.
    pub fn control(&mut self, station: &Station<'_>, mut body: &[u8], now: u64) -> bool {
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
        times.iter().for_each(|&(priority, quanta)| self.pause(station, priority, quanta, now));
        times.iter().any(|(_, quanta)| *quanta > 0)
    }

    fn pause(&mut self, station: &Station<'_>, priority: Option<u8>, quanta: u16, now: u64) {
        let key = (station.origin.clone(), station.address, priority);
        if self.pausing.len() >= MAX_STATIONS && !self.pausing.contains_key(&key) {
            return;
        }
        let paused = self.pausing.entry(key).or_insert_with(|| Paused {
            so_far: Pause {
                origin: station.origin.clone(),
                sender: station.address,
                pauser: Pauser::Unknown,
                priority,
                frames: 0,
                resumes: 0,
                paused: Duration::ZERO,
                longest: Duration::ZERO,
                paused_ratio: None,
                ratio_without_steps: None,
                untimed: 0,
                link_bits_per_second: station.bits_per_second.unwrap_or(ASSUMED_BITS_PER_SECOND),
                is_link_speed_assumed: station.bits_per_second.is_none(),
            },
            since_ns: now,
            until_ns: now,
            unbroken: Duration::ZERO,
        });
        if quanta > 0 && paused.so_far.frames > 0 && now == paused.since_ns {
            paused.so_far.untimed += 1;
        }
        paused.settle(now);
        paused.until_ns = now.saturating_add(
            u64::from(quanta) * QUANTUM_BITS * 1_000_000_000 / paused.so_far.link_bits_per_second,
        );
        *if quanta == 0 { &mut paused.so_far.resumes } else { &mut paused.so_far.frames } += 1;
    }

    pub fn lldp(&mut self, station: &Station<'_>, mut body: &[u8]) {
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
        if says_anything && self.dcbx.len() < MAX_STATIONS {
            self.dcbx.insert((station.origin.clone(), station.address), found);
        }
    }

    pub fn close_file(&mut self, lasted: Lasted) {
        for mut paused in std::mem::take(&mut self.pausing).into_values() {
            paused.settle(u64::MAX);
            let time = paused.so_far.paused;
            let share = |of: Duration| (!of.is_zero()).then(|| time.div_duration_f64(of).min(1.0));
            self.pauses.push(Pause {
                paused_ratio: share(lasted.whole),
                ratio_without_steps: lasted.without_steps.and_then(share),
                ..paused.so_far
            });
        }
    }

    pub fn finish(self) -> (Vec<Pause>, Vec<Dcbx>) {
        (self.pauses, self.dcbx.into_values().collect())
    }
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
