//! The counts of one entity. What is absent is unknown, and not zero.

use std::collections::BTreeMap;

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

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Values(BTreeMap<Series, u64>);

impl Values {
    pub fn get(&self, series: impl Into<Series>) -> Option<u64> {
        self.0.get(&series.into()).copied()
    }

    /// `None` makes it unknown.
    pub fn set(&mut self, series: impl Into<Series>, value: Option<u64>) {
        match value {
            Some(value) => self.0.insert(series.into(), value),
            None => self.0.remove(&series.into()),
        };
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

    pub fn iter(&self) -> impl Iterator<Item = (Series, u64)> {
        self.0.iter().map(|(series, value)| (*series, *value))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, more: &Self) {
        for (series, value) in more.iter() {
            let sum = self.0.entry(series).or_default();
            *sum = sum.saturating_add(value);
        }
    }

    /// Keeps the greater value of each series.
    pub fn raise_to(&mut self, other: &Self) {
        for (series, value) in other.iter() {
            let greatest = self.0.entry(series).or_default();
            *greatest = value.max(*greatest);
        }
    }

    pub fn retain(&mut self, keep: impl Fn(Series) -> bool) {
        self.0.retain(|series, _| keep(*series));
    }
}

impl<S: Into<Series>> FromIterator<(S, u64)> for Values {
    fn from_iter<I: IntoIterator<Item = (S, u64)>>(values: I) -> Self {
        Self(values.into_iter().map(|(series, value)| (series.into(), value)).collect())
    }
}

/// An object by the metrics' names. One that is split has a list, with `null` where it is unknown.
impl Serialize for Values {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut object = serializer.serialize_map(None)?;
        let all: Vec<(Series, u64)> = self.iter().collect();
        for parts in all.chunk_by(|(a, _), (b, _)| a.metric == b.metric) {
            let (last, value) = parts[parts.len() - 1];
            let metric = last.metric;
            match metric.split() {
                Split::Whole => object.serialize_entry(metric.name(), &value)?,
                Split::Priority => {
                    object.serialize_entry(metric.name(), &self.by_priority(metric))?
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
