//! Tracks when in a flow's life its CE marks or CNPs came.
//!
//! An average over the whole life would hide a short burst, so the densest run of packets is kept
//! too.

use std::ops::Add;

use crate::Span;
use crate::policy::Thresholds;

/// Marks that are further apart than this belong to different bouts.
const BOUT_GAP_NS: u64 = 1_000_000;
/// Beyond so many bouts in one flow, the smallest is forgotten.
const MAX_BOUTS: usize = 32;
/// Marks that are too thin for `congestion_ratio` count once they exceed their floor by so many
/// times `min_marks`.
const LASTING: f64 = 10.0;

/// What tells that a flow is being slowed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    Ce,
    Cnp,
}

impl Signal {
    /// The share of packets below which the signal is background. DCQCN holds a flow at half speed
    /// with half of `congestion_ratio` marked, and a receiver answers many marks with one CNP.
    pub fn floor(self, thresholds: &Thresholds) -> f64 {
        match self {
            Self::Ce => thresholds.congestion_ratio / 5.0,
            Self::Cnp => thresholds.congestion_ratio / 20.0,
        }
    }
}

/// Packets in a row, and how many marks fell among them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stretch {
    pub marks: u64,
    pub packets: u64,
}

impl Stretch {
    /// Whether all of a flow's or a port's traffic in some time shows congestion.
    pub fn is_congested(self, signal: Signal, thresholds: &Thresholds) -> bool {
        let is_dense = self.marks >= thresholds.min_marks
            && self.marks as f64 >= thresholds.congestion_ratio * self.packets as f64;
        is_dense || self.is_lasting(signal, thresholds)
    }

    /// The test for a stretch that was picked for its marks, where a few in a row prove nothing.
    pub fn is_lasting(self, signal: Signal, thresholds: &Thresholds) -> bool {
        self.excess(signal.floor(thresholds)) >= LASTING * thresholds.min_marks as f64
    }

    pub fn percent(self) -> f64 {
        100.0 * self.marks as f64 / self.packets.max(1) as f64
    }

    fn excess(self, floor: f64) -> f64 {
        self.marks as f64 - floor * self.packets as f64
    }
}

impl Add for Stretch {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            marks: self.marks.saturating_add(other.marks),
            packets: self.packets.saturating_add(other.packets),
        }
    }
}

/// The stretch whose marks exceed a floor by the most, and what it takes to join two captures.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Density {
    whole: Stretch,
    /// The densest that starts with the first packet.
    head: Stretch,
    /// The densest that ends with the last packet.
    tail: Stretch,
    densest: Stretch,
}

impl Density {
    const MARK: Self = {
        let mark = Stretch { marks: 1, packets: 0 };
        Self { whole: mark, head: mark, tail: mark, densest: mark }
    };

    fn calm(packets: u64) -> Self {
        Self { whole: Stretch { marks: 0, packets }, ..Self::default() }
    }

    fn then(self, later: Self, floor: f64) -> Self {
        let denser = |a: Stretch, b: Stretch| if b.excess(floor) > a.excess(floor) { b } else { a };
        Self {
            whole: self.whole + later.whole,
            head: denser(self.head, self.whole + later.head),
            tail: denser(later.tail, self.tail + later.whole),
            densest: denser(denser(self.densest, later.densest), self.tail + later.head),
        }
    }
}

/// A burst of marks with no long gap in it.
#[derive(Clone, Copy, Debug)]
pub struct Bout {
    pub start_ns: u64,
    pub end_ns: u64,
    pub marks: u64,
    /// What the flow carried from the first mark to the last.
    pub bytes: u64,
}

/// A flow's packets and bytes up to some time.
#[derive(Clone, Copy, Debug)]
pub struct FlowProgress {
    pub time_ns: u64,
    pub packets: u64,
    pub bytes: u64,
}

/// One signal of one flow.
#[derive(Clone, Debug)]
pub struct Marks {
    floor: f64,
    density: Density,
    bouts: Vec<Bout>,
    bytes_at_last_mark: u64,
    /// Of the earliest mark and the latest, whose bouts may be forgotten.
    first_ns: u64,
    last_ns: u64,
}

impl Marks {
    pub fn new(floor: f64) -> Self {
        Self {
            floor,
            density: Density::default(),
            bouts: Vec::new(),
            bytes_at_last_mark: 0,
            first_ns: u64::MAX,
            last_ns: 0,
        }
    }

    pub fn record(&mut self, at: FlowProgress) {
        self.calm_until(at.packets);
        self.density = self.density.then(Density::MARK, self.floor);
        let now = at.time_ns;
        self.first_ns = self.first_ns.min(now);
        self.last_ns = self.last_ns.max(now);
        match self.bouts.last_mut() {
            Some(bout) if now.abs_diff(bout.end_ns) <= BOUT_GAP_NS => {
                bout.end_ns = bout.end_ns.max(now);
                bout.marks += 1;
                bout.bytes += at.bytes.saturating_sub(self.bytes_at_last_mark);
            }
            _ => self.begin(Bout { start_ns: now, end_ns: now, marks: 1, bytes: 0 }),
        }
        self.bytes_at_last_mark = at.bytes;
    }

    /// Adds the marks of the next part of a capture, which began after `packets` of the flow.
    pub fn append(&mut self, packets: u64, later: &Self) {
        self.calm_until(packets);
        self.density = self.density.then(later.density, self.floor);
        self.first_ns = self.first_ns.min(later.first_ns);
        self.last_ns = self.last_ns.max(later.last_ns);
        for bout in &later.bouts {
            self.begin(*bout);
        }
    }

    pub fn span(&self) -> Span {
        Span::of_nanoseconds(self.first_ns, self.last_ns)
    }

    pub fn floor(&self) -> f64 {
        self.floor
    }

    pub fn densest(&self) -> Stretch {
        self.density.densest
    }

    pub fn bouts(&self) -> &[Bout] {
        &self.bouts
    }

    fn calm_until(&mut self, packets: u64) {
        let calm = Density::calm(packets.saturating_sub(self.density.whole.packets));
        self.density = self.density.then(calm, self.floor);
    }

    fn begin(&mut self, bout: Bout) {
        if self.bouts.len() == MAX_BOUTS {
            let smallest = (0..MAX_BOUTS).min_by_key(|at| self.bouts[*at].marks);
            self.bouts.remove(smallest.unwrap_or(0));
        }
        self.bouts.push(bout);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FLOOR: f64 = 0.125;

    fn marks_of(packets: &[bool]) -> Marks {
        let mut marks = Marks::new(FLOOR);
        for (packets, _) in (1..).zip(packets).filter(|(_, is_marked)| **is_marked) {
            marks.record(FlowProgress { time_ns: packets, packets, bytes: 0 });
        }
        marks
    }

    /// Tries every pair of marks.
    fn best_excess(packets: &[bool]) -> f64 {
        let marked: Vec<usize> = (0..packets.len()).filter(|at| packets[*at]).collect();
        let mut best = 0f64;
        for first in 0..marked.len() {
            for last in first..marked.len() {
                let between = (marked[last] - marked[first]) as f64;
                best = best.max((last - first + 1) as f64 - FLOOR * between);
            }
        }
        best
    }

    #[test]
    fn the_densest_stretch_is_found_wherever_a_capture_is_cut() {
        for pattern in (0u64..300).map(|seed| seed.wrapping_mul(0x9e37_79b9_7f4a_7c15)) {
            let thinned = pattern & pattern.rotate_left(17) & pattern.rotate_left(41);
            let packets: Vec<bool> = (0..64).map(|bit| thinned >> bit & 1 == 1).collect();
            let expected = best_excess(&packets);
            for cut in 0..packets.len() {
                let mut joined = marks_of(&packets[..cut]);
                joined.append(cut as u64, &marks_of(&packets[cut..]));
                let found = joined.densest().excess(FLOOR);
                assert!((found - expected).abs() < 1e-9, "{thinned:b} cut at {cut}");
            }
        }
    }
}
