//! How a flow keeps what was counted. There can be a million, so only the usual numbers have a place
//! of their own, and the rare parts lie apart.

use roce_common::table::{KNOWN, event};

use super::{Counts, FatalNak, Feedback, Flow, Packed, Reading, SampledTotals, Strays, Uncounted};
use crate::policy::Dscp;

// Where each part starts among a flow's numbers.
const COUNTS: usize = 0;
const EVENTS: usize = 8;
const STRAYS: usize = 12;
const RECEIVED: usize = 15;
const NUMBERS: usize = 18;

const BYTES: usize = COUNTS + Counts::BYTES;
/// What a busy and healthy flow counts: packets by ECN codepoint, mismarked and rewritten ones, CNPs
/// both ways, and late requests, which are among the resent ones too.
const USUAL: [usize; 10] = [
    COUNTS,
    COUNTS + 1,
    COUNTS + 2,
    COUNTS + 3,
    COUNTS + Counts::MISMARKED,
    COUNTS + Counts::REWRITTEN,
    EVENTS + event::CNP,
    EVENTS + event::RETRANSMIT,
    STRAYS,
    RECEIVED,
];

#[derive(Clone, Debug, Default)]
pub(super) struct Kept {
    bytes: u64,
    /// The low half of each of the [`USUAL`] numbers.
    usual: [u32; USUAL.len()],
    /// As a slot has them, with [`KNOWN`].
    first_request: u32,
    next_request: u32,
    last_response: u32,
    notes: u32,
    marking: Option<(Dscp, u8)>,
    cnp_marking: Option<(Dscp, u8)>,
    wanted_dscp: Option<Dscp>,
    hides_naks: bool,
    fatal_nak: Option<FatalNak>,
    has_strays: bool,
    /// Whether the feedback hides NAKs, if any is known.
    received: Option<bool>,
    rare: Option<Box<Rare>>,
}

#[derive(Clone, Debug, Default)]
struct Rare {
    /// What is left of each number.
    rest: Packed<NUMBERS>,
    sampling: Option<SampledTotals>,
    uncounted: Uncounted,
    merged: u32,
}

impl Kept {
    #[inline(always)]
    fn part<const N: usize>(&self, start: usize) -> [u64; N] {
        let mut numbers = [0; NUMBERS];
        for (at, low) in USUAL.into_iter().zip(self.usual) {
            numbers[at] = low.into();
        }
        numbers[BYTES] = self.bytes;
        let usual = std::array::from_fn(|at| numbers[start + at]);
        self.rare.as_ref().map_or(usual, |rare| rare.added_to(usual, start))
    }

    #[inline(always)]
    fn set_part<const N: usize>(&mut self, start: usize, mut part: [u64; N]) {
        if let Some(bytes) = part.get_mut(BYTES.wrapping_sub(start)) {
            self.bytes = std::mem::take(bytes);
        }
        for (at, low) in USUAL.into_iter().zip(&mut self.usual) {
            if let Some(number) = part.get_mut(at.wrapping_sub(start)) {
                *low = *number as u32;
                *number -= u64::from(*low);
            }
        }
        if self.rare.is_some() || part != [0; N] {
            self.rare().set_rest(start, &part);
        }
    }

    fn rare(&mut self) -> &mut Rare {
        self.rare.get_or_insert_default()
    }
}

impl Rare {
    #[cold]
    fn added_to<const N: usize>(&self, part: [u64; N], start: usize) -> [u64; N] {
        let rest = self.rest.numbers();
        std::array::from_fn(|at| part[at] | rest[start + at])
    }

    #[cold]
    fn set_rest(&mut self, start: usize, part: &[u64]) {
        let mut rest = self.rest.numbers();
        rest[start..start + part.len()].copy_from_slice(part);
        self.rest = Packed::new(rest);
    }
}

impl Flow {
    #[inline]
    pub fn counts(&self) -> Counts {
        Counts(self.kept.part(COUNTS))
    }

    /// By [`event`].
    #[inline]
    pub fn events(&self) -> [u64; 4] {
        self.kept.part(EVENTS)
    }

    #[inline(always)]
    pub fn reading(&self) -> Reading {
        let kept = &self.kept;
        let known = |word: u32| (word & KNOWN != 0).then_some(word & !KNOWN);
        Reading {
            counts: self.counts(),
            events: self.events(),
            marking: kept.marking,
            cnp_marking: kept.cnp_marking,
            wanted_dscp: kept.wanted_dscp,
            requests: known(kept.first_request).zip(known(kept.next_request)),
            last_response: known(kept.last_response),
            notes: known(kept.notes),
            hides_naks: kept.hides_naks,
            fatal_nak: kept.fatal_nak,
        }
    }

    pub fn set_reading(&mut self, reading: &Reading) {
        let kept = &mut self.kept;
        let mut numbers = [0; STRAYS];
        numbers[..EVENTS].copy_from_slice(&reading.counts.0);
        numbers[EVENTS..].copy_from_slice(&reading.events);
        kept.set_part(COUNTS, numbers);
        let word = |known: Option<u32>| known.map_or(0, |number| KNOWN | number);
        let (first, next) = reading.requests.unzip();
        (kept.first_request, kept.next_request) = (word(first), word(next));
        (kept.last_response, kept.notes) = (word(reading.last_response), word(reading.notes));
        (kept.marking, kept.cnp_marking) = (reading.marking, reading.cnp_marking);
        kept.wanted_dscp = reading.wanted_dscp;
        (kept.hides_naks, kept.fatal_nak) = (reading.hides_naks, reading.fatal_nak);
    }

    pub fn change_reading(&mut self, change: impl FnOnce(&mut Reading)) {
        let mut reading = self.reading();
        change(&mut reading);
        self.set_reading(&reading);
    }

    /// See [`Reading::absorb`].
    pub fn absorb(&mut self, newer: &Reading) {
        self.change_reading(|reading| reading.absorb(newer));
    }

    /// Only live flows have these. See [`Self::disorder`].
    #[inline]
    pub fn strays(&self) -> Option<Strays> {
        let [late, restarts, missing] = self.kept.part(STRAYS);
        self.kept.has_strays.then_some(Strays { late, restarts: restarts as u32, missing })
    }

    pub fn set_strays(&mut self, strays: Strays) {
        if self.strays() != Some(strays) {
            self.kept.has_strays = true;
            self.kept.set_part(STRAYS, [strays.late, strays.restarts.into(), strays.missing]);
        }
    }

    /// `None` until the other direction is both identified and seen.
    #[inline]
    pub fn received(&self) -> Option<Feedback> {
        let [cnp, nak, rnr_nak] = self.kept.part(RECEIVED);
        Some(Feedback { cnp, nak, rnr_nak, hides_naks: self.kept.received? })
    }

    pub fn set_received(&mut self, received: Option<Feedback>) {
        if self.received() != received {
            self.kept.received = received.map(|received| received.hides_naks);
            let Feedback { cnp, nak, rnr_nak, .. } = received.unwrap_or_default();
            self.kept.set_part(RECEIVED, [cnp, nak, rnr_nak]);
        }
    }

    #[inline]
    pub fn sampling(&self) -> Option<&SampledTotals> {
        self.kept.rare.as_ref()?.sampling.as_ref()
    }

    pub fn absorb_sampling(&mut self, newer: &SampledTotals) {
        self.kept.rare().sampling.get_or_insert_default().absorb(newer);
    }

    #[inline]
    pub fn uncounted(&self) -> Uncounted {
        self.kept.rare.as_ref().map(|rare| rare.uncounted).unwrap_or_default()
    }

    pub fn set_uncounted(&mut self, uncounted: Uncounted) {
        self.kept.rare().uncounted = uncounted;
    }

    /// In an interval, one flow can stand for so many calm ones between its hosts. Zero otherwise.
    #[inline]
    pub fn merged(&self) -> u32 {
        self.kept.rare.as_ref().map_or(0, |rare| rare.merged)
    }

    pub(super) fn set_merged(&mut self, flows: u32) {
        self.kept.rare().merged = flows;
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::flows::{Origin, SourceKind};

    #[test]
    fn numbers_of_every_size_come_back_and_leave_the_others_alone() {
        let origin = Origin { source: SourceKind::Bpf, file: None, interface: None };
        let mut flow = Flow::new(Default::default(), Arc::new(origin));
        // Downward too, so that a rest has to go again.
        for bit in (0..60).chain((0..60).rev()) {
            let number = |at: usize| (at as u64 + 1) << bit;
            let reading = Reading {
                counts: Counts(std::array::from_fn(number)),
                events: std::array::from_fn(|at| number(at) + 1),
                requests: Some((0, bit)),
                ..Reading::default()
            };
            let strays = Strays { late: number(3), restarts: bit, missing: number(4) };
            let received = Feedback {
                cnp: number(5),
                nak: number(6),
                rnr_nak: number(7),
                hides_naks: bit > 9,
            };
            flow.set_reading(&reading);
            flow.set_strays(strays);
            flow.set_received(Some(received));
            assert_eq!(
                (flow.reading(), flow.strays(), flow.received()),
                (reading, Some(strays), Some(received))
            );
        }
    }
}
