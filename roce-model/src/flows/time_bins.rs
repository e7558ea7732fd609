//! Traffic over time, in a bounded number of bins.

use std::collections::BTreeMap;

const MAX_BINS: u64 = 600;
/// Bins start at about a microsecond, and double whenever the capture outgrows them.
const FIRST_WIDTH_BITS: u32 = 10;

/// What was counted in one slice of time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Bin {
    pub bytes: u64,
    pub ce: u64,
    pub cnp: u64,
    pub nak: u64,
    pub pause_frames: u64,
}

impl Bin {
    fn add(&mut self, other: Self) {
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.ce += other.ce;
        self.cnp += other.cnp;
        self.nak += other.nak;
        self.pause_frames += other.pause_frames;
    }
}

/// A capture's traffic over time, for charts.
#[derive(Debug, Default)]
pub struct TimeBins {
    doublings: u32,
    closed: BTreeMap<u64, Bin>,
    /// The bin of the latest packet is kept outside the map, which most packets then never touch.
    open: Option<(u64, Bin)>,
}

impl TimeBins {
    #[inline]
    pub fn at(&mut self, time_ns: u64) -> &mut Bin {
        if self.open.is_none_or(|(number, _)| number != time_ns >> self.width_bits()) {
            self.close(time_ns);
        }
        let number = time_ns >> self.width_bits();
        &mut self.open.get_or_insert((number, Bin::default())).1
    }

    fn width_bits(&self) -> u32 {
        FIRST_WIDTH_BITS + self.doublings
    }

    /// Puts the open bin away, and widens the bins until `time_ns` fits.
    #[cold]
    fn close(&mut self, time_ns: u64) {
        if let Some((number, bin)) = self.open.take() {
            self.closed.entry(number).or_default().add(bin);
        }
        while let Some(((first, _), (last, _))) =
            self.closed.first_key_value().zip(self.closed.last_key_value())
        {
            let number = time_ns >> self.width_bits();
            if number.max(*last) - number.min(*first) < MAX_BINS {
                break;
            }
            self.widen();
        }
    }

    /// Adds the traffic of another.
    pub fn absorb(&mut self, other: &Self) {
        while self.doublings < other.doublings {
            self.widen();
        }
        for (number, bin) in
            other.closed.iter().map(|(number, bin)| (*number, *bin)).chain(other.open)
        {
            self.at(number << other.width_bits()).add(bin);
        }
    }

    /// Takes these sums away where it is not known when they passed: the same share of each bin.
    pub fn take_evenly(&mut self, sums: Bin) {
        let mut all = Bin::default();
        self.bins().1.into_iter().for_each(|bin| all.add(bin));
        let thin = |count: u64, taken: u64, all: u64| {
            (count as f64 * all.saturating_sub(taken) as f64 / all.max(1) as f64).round() as u64
        };
        for bin in self.closed.values_mut().chain(self.open.as_mut().map(|(_, bin)| bin)) {
            bin.bytes = thin(bin.bytes, sums.bytes, all.bytes);
            bin.ce = thin(bin.ce, sums.ce, all.ce);
            bin.cnp = thin(bin.cnp, sums.cnp, all.cnp);
            bin.nak = thin(bin.nak, sums.nak, all.nak);
        }
    }

    fn widen(&mut self) {
        self.doublings += 1;
        for (number, bin) in std::mem::take(&mut self.closed).into_iter().chain(self.open.take()) {
            self.closed.entry(number / 2).or_default().add(bin);
        }
    }

    pub fn bin_width_ns(&self) -> u64 {
        1 << self.width_bits()
    }

    /// The start of the first bin, and every bin from there to the last.
    pub fn bins(&self) -> (u64, Vec<Bin>) {
        let all = || self.closed.iter().map(|(number, bin)| (*number, *bin)).chain(self.open);
        let first = all().map(|(number, _)| number).min().unwrap_or(0);
        let mut bins = Vec::new();
        for (number, bin) in all() {
            let at = (number - first) as usize;
            bins.resize(bins.len().max(at + 1), Bin::default());
            bins[at].add(bin);
        }
        (first << self.width_bits(), bins)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wild_timestamps_lose_nothing_and_stay_bounded() {
        let mut timeline = TimeBins::default();
        for time in (0..10_000).map(|step| step * 777).chain([u64::MAX, 5, 1 << 40]) {
            timeline.at(time).bytes += 1;
        }
        let (_, bins) = timeline.bins();
        assert!(bins.len() as u64 <= MAX_BINS);
        assert_eq!(bins.iter().map(|bin| bin.bytes).sum::<u64>(), 10_003);
    }
}
