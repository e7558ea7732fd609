//! The counts of one entity. What is absent is unknown, and not zero.

use serde::ser::{Serialize, SerializeMap, Serializer};

use crate::{Metric, Split};

pub const PRIORITIES: usize = 8;

/// One count of a metric.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Series {
    pub metric: Metric,
    /// The priority or the bond's member. It is 0 for a metric that is not split.
    pub part: u8,
}

impl Series {
    /// "rx_bytes", or "rx_pause[3]" for a metric that is split.
    pub fn name(self) -> String {
        match self.metric.split() {
            Split::Whole => self.metric.name().into(),
            _ => format!("{}[{}]", self.metric.name(), self.part),
        }
    }
}

impl From<Metric> for Series {
    fn from(metric: Metric) -> Self {
        metric.at(0)
    }
}

impl Metric {
    pub fn at(self, part: u8) -> Series {
        Series { metric: self, part }
    }
}

/// Sorted by series, each of which is there once.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Values(Vec<(Series, u64)>);

impl Values {
    /// `all` must be in the order of their series, with each once.
    pub(crate) fn of_sorted(all: Vec<(Series, u64)>) -> Self {
        debug_assert!(all.is_sorted_by(|a, b| a.0 < b.0));
        Self(all)
    }

    #[inline]
    fn find(&self, series: Series) -> Result<usize, usize> {
        let number = |series: Series| (series.metric as u16) << u8::BITS | u16::from(series.part);
        self.0.binary_search_by_key(&number(series), |(known, _)| number(*known))
    }

    #[inline]
    pub fn get(&self, series: impl Into<Series>) -> Option<u64> {
        Some(self.0[self.find(series.into()).ok()?].1)
    }

    /// `None` makes it unknown.
    pub fn set(&mut self, series: impl Into<Series>, value: Option<u64>) {
        let series = series.into();
        match (self.find(series), value) {
            (Ok(at), Some(value)) => self.0[at].1 = value,
            (Ok(at), None) => drop(self.0.remove(at)),
            (Err(at), Some(value)) => self.0.insert(at, (series, value)),
            (Err(_), None) => {}
        }
    }

    /// All series of one metric.
    pub fn of(&self, metric: Metric) -> Self {
        self.iter().filter(|(series, _)| series.metric == metric).collect()
    }

    /// The greatest of those that are known.
    pub fn max(&self, metrics: &[Metric]) -> Option<u64> {
        metrics.iter().filter_map(|&metric| self.get(metric)).max()
    }

    /// The sum of those that are known.
    pub fn sum(&self, metrics: &[Metric]) -> Option<u64> {
        metrics.iter().filter_map(|&metric| self.get(metric)).reduce(u64::saturating_add)
    }

    /// `None` if it is unknown for every priority.
    pub fn by_priority(&self, metric: Metric) -> Option<[Option<u64>; PRIORITIES]> {
        let values = std::array::from_fn(|priority| self.get(metric.at(priority as u8)));
        values.iter().any(Option::is_some).then_some(values)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Series, u64)> + Clone {
        self.0.iter().copied()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Takes in `other`. `join` makes one value of the two where both know a series.
    pub fn merge(&mut self, other: &Self, join: impl Fn(Series, u64, u64) -> u64) {
        if self.is_empty() {
            return self.0.clone_from(&other.0);
        }
        for (series, value) in other.iter() {
            match self.find(series) {
                Ok(at) => self.0[at].1 = join(series, self.0[at].1, value),
                Err(at) => self.0.insert(at, (series, value)),
            }
        }
    }

    pub fn add(&mut self, more: &Self) {
        self.merge(more, |_, own, more| own.saturating_add(more));
    }

    /// Takes in the counts of the time that follows. Gauges keep their worse value.
    pub fn follow_with(&mut self, later: &Self) {
        self.merge(later, |series, before, more| match series.metric {
            Metric::SpeedMbps => before.min(more),
            gauge if gauge.is_gauge() => before.max(more),
            _ => before.saturating_add(more),
        });
    }

    /// Keeps the greater value of each series.
    pub fn raise_to(&mut self, other: &Self) {
        self.merge(other, |_, own, other| own.max(other));
    }

    /// Takes from `other` what this does not know.
    pub fn fill(&mut self, other: &Self) {
        self.merge(other, |_, own, _| own);
    }

    pub fn retain(&mut self, keep: impl Fn(Series) -> bool) {
        self.0.retain(|(series, _)| keep(*series));
    }
}

/// Of two values of one series, the later counts.
impl<S: Into<Series>> FromIterator<(S, u64)> for Values {
    fn from_iter<I: IntoIterator<Item = (S, u64)>>(values: I) -> Self {
        let mut all: Vec<(Series, u64)> =
            values.into_iter().map(|(series, value)| (series.into(), value)).collect();
        all.sort_by_key(|(series, _)| *series);
        all.dedup_by(|later, earlier| {
            let is_same = later.0 == earlier.0;
            if is_same {
                earlier.1 = later.1;
            }
            is_same
        });
        Self(all)
    }
}

/// An object by the metrics' names. One that is split has a list, with `null` where it is unknown.
impl Serialize for Values {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut object = serializer.serialize_map(None)?;
        for parts in self.0.chunk_by(|(a, _), (b, _)| a.metric == b.metric) {
            let (last, value) = parts[parts.len() - 1];
            let metric = last.metric;
            match metric.split() {
                Split::Whole => object.serialize_entry(metric.name(), &value)?,
                Split::Priority => {
                    object.serialize_entry(metric.name(), &self.by_priority(metric))?;
                }
                Split::Member => {
                    let list: Vec<_> = (0..=last.part).map(|at| self.get(metric.at(at))).collect();
                    object.serialize_entry(metric.name(), &list)?;
                }
            }
        }
        object.end()
    }
}
