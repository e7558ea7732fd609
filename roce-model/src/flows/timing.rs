//! What a capture's timestamps tell about a flow.

use std::sync::LazyLock;
use std::time::Duration;

use smallvec::SmallVec;

use super::Marks;
use crate::Span;

/// Each doubling of a delay is split into two to this power buckets: 3% apart.
const SUBDIVISION_BITS: u32 = 5;

/// A captured flow's times, delays and peak rate.
#[derive(Clone, Debug, Default)]
pub struct Timing {
    /// Nanoseconds since the epoch.
    pub first_ns: u64,
    pub last_ns: u64,
    /// Reliable requests, resent ones too.
    pub requests: u64,
    pub first_response_psn: Option<u32>,
    /// Bits a second in the busiest window.
    pub peak_rate: Option<f64>,
    pub first_large: Option<Box<LargeRequest>>,
    pub request_to_ack: Delays,
    incidents: Option<Box<Incidents>>,
}

/// What a calm flow has none of. It lies apart, as there can be a million flows.
#[derive(Clone, Debug, Default)]
pub struct Incidents {
    pub first_resent_psn: Option<u32>,
    /// The capture's clock went back during the flow, so its rates are unknown.
    pub has_clock_step: bool,
    pub ce_marks: Option<Box<Marks>>,
    /// The CNPs that came back against the flow.
    pub cnps: Option<Box<Marks>>,
    pub disorder: Disorder,
    /// The first times at which it fell silent and went on, if they were asked for.
    pub silences: Option<Box<Silences>>,
    pub ce_to_cnp: Delays,
}

/// The start and end of each time in which a flow sent nothing, in nanoseconds since the epoch.
#[derive(Clone, Debug, Default)]
pub struct Silences(pub Vec<(u64, u64)>);

impl Silences {
    pub const MOST: usize = 256;
}

/// How a flow's requests strayed from the order of their PSNs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Disorder {
    /// Seen for the first time, soon after a higher one.
    pub late: u64,
    /// Passed over, and never seen.
    pub missing: u64,
    /// How often PSN 0 was taken for a new connection with the same queue pair number.
    pub restarts: u32,
}

/// A flow's first request that is too long for a hop with the usual MTU of 1,500.
#[derive(Clone, Copy, Debug)]
pub struct LargeRequest {
    pub psn: u32,
    pub frame_len: u32,
    pub resends: u32,
    pub sent_ns: u64,
    /// A small request with a higher PSN was resent too.
    pub has_small_behind: bool,
}

impl LargeRequest {
    /// With an Ethernet header and two VLAN tags.
    pub const LONGEST_SMALL_FRAME: u32 = 1522;
}

impl Timing {
    #[inline]
    pub fn incidents(&self) -> &Incidents {
        static NONE: LazyLock<Incidents> = LazyLock::new(Incidents::default);
        self.incidents.as_deref().unwrap_or_else(|| &NONE)
    }

    #[inline]
    pub fn incidents_mut(&mut self) -> &mut Incidents {
        self.incidents.get_or_insert_default()
    }

    /// Drops what was measured against the opposite direction.
    pub fn forget_feedback(&mut self) {
        self.request_to_ack = Delays::default();
        if let Some(incidents) = &mut self.incidents {
            (incidents.ce_to_cnp, incidents.cnps) = (Delays::default(), None);
        }
    }

    /// The times between its silences.
    pub fn bursts(&self) -> Vec<Span> {
        let silences = self.incidents().silences.as_ref().map_or(&[][..], |silences| &silences.0);
        let starts = [self.first_ns].into_iter().chain(silences.iter().map(|(_, end)| *end));
        let last = (silences.len() < Silences::MOST).then_some(self.last_ns);
        let ends = silences.iter().map(|(start, _)| *start).chain(last);
        starts.zip(ends).map(|(start, end)| Span::of_nanoseconds(start, end)).collect()
    }

    /// Adds what happened in the next part of a rotated capture, which began after `packets`.
    pub fn append(&mut self, packets: u64, later: &Self) {
        match (&mut self.first_large, &later.first_large) {
            (Some(own), Some(later)) if own.psn == later.psn => {
                own.resends += 1 + later.resends;
                own.has_small_behind |= later.has_small_behind;
            }
            (Some(_), _) => {}
            (None, later) => self.first_large.clone_from(later),
        }
        if let Some(later) = &later.incidents {
            self.incidents_mut().append(packets, later);
        }
    }
}

impl Incidents {
    fn append(&mut self, packets: u64, later: &Self) {
        self.disorder.late += later.disorder.late;
        self.disorder.missing += later.disorder.missing;
        self.disorder.restarts += later.disorder.restarts;
        for (own, later) in [(&mut self.ce_marks, &later.ce_marks), (&mut self.cnps, &later.cnps)] {
            let Some(later) = later else { continue };
            own.get_or_insert_with(|| Box::new(Marks::new(later.floor()))).append(packets, later);
        }
    }
}

/// A histogram that only has the buckets in use, as there can be a million of them.
#[derive(Clone, Debug, Default)]
pub struct Delays(Option<Box<Histogram>>);

#[derive(Clone, Debug, Default)]
struct Histogram {
    buckets: SmallVec<[(u16, u32); 2]>,
    longest_ns: u64,
}

/// A summary of a histogram of delays.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Percentiles {
    pub samples: u64,
    pub p50: Duration,
    pub p99: Duration,
    pub max: Duration,
}

impl Delays {
    pub fn record(&mut self, delay_ns: u64) {
        self.0.get_or_insert_default().record(delay_ns);
    }

    pub fn percentiles(&self) -> Option<Percentiles> {
        self.0.as_ref()?.percentiles()
    }
}

impl Histogram {
    fn record(&mut self, delay_ns: u64) {
        let dropped_bits = (delay_ns | 1).ilog2().saturating_sub(SUBDIVISION_BITS);
        let bucket =
            ((u64::from(dropped_bits) << SUBDIVISION_BITS) + (delay_ns >> dropped_bits)) as u16;
        match self.buckets.binary_search_by_key(&bucket, |(bucket, _)| *bucket) {
            Ok(at) => self.buckets[at].1 = self.buckets[at].1.saturating_add(1),
            Err(at) => self.buckets.insert(at, (bucket, 1)),
        }
        self.longest_ns = self.longest_ns.max(delay_ns);
    }

    fn percentiles(&self) -> Option<Percentiles> {
        let samples: u64 = self.buckets.iter().map(|(_, count)| u64::from(*count)).sum();
        let at = |percent: u64| {
            let mut seen = 0;
            let (bucket, _) = self.buckets.iter().find(|(_, count)| {
                seen += u64::from(*count);
                seen * 100 >= samples * percent
            })?;
            Some(Duration::from_nanos(middle_of(*bucket).min(self.longest_ns)))
        };
        Some(Percentiles {
            samples,
            p50: at(50)?,
            p99: at(99)?,
            max: Duration::from_nanos(self.longest_ns),
        })
    }
}

fn middle_of(bucket: u16) -> u64 {
    let dropped_bits = u32::from(bucket >> SUBDIVISION_BITS).saturating_sub(1);
    let leading = u64::from(bucket) - (u64::from(dropped_bits) << SUBDIVISION_BITS);
    (leading << dropped_bits) + (1 << dropped_bits >> 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_within_two_per_cent() {
        let mut delays = Delays::default();
        assert_eq!(delays.percentiles(), None);
        (1..=1000).for_each(|microseconds| delays.record(microseconds * 1000));
        let found = delays.percentiles().unwrap();
        assert!((490..=510).contains(&found.p50.as_micros()), "{found:?}");
        assert!((971..=1000).contains(&found.p99.as_micros()), "{found:?}");
        assert_eq!((found.samples, found.max), (1000, Duration::from_millis(1)));
    }

    #[test]
    fn extremes_fit() {
        let mut delays = Delays::default();
        [0, 0, u64::MAX].into_iter().for_each(|delay| delays.record(delay));
        assert_eq!(delays.percentiles().unwrap().p50, Duration::ZERO);
    }
}
