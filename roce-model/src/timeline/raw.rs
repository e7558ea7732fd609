//! A port's counters as its device gave them, which is how a vendor wants them.

use std::sync::Arc;

use foldhash::HashSet;

use super::PackedValues;
use crate::host::Raw;

/// Counters since they started.
#[derive(Clone, Debug)]
pub struct RawReading {
    pub time: f64,
    counts: Counts,
}

#[derive(Clone, Debug)]
enum Counts {
    /// Under the driver's names, which like ports share.
    Named {
        names: Arc<[String]>,
        cells: Box<[u8]>,
    },
    Translated(PackedValues),
}

impl RawReading {
    pub(super) fn translated(time: f64, values: PackedValues) -> Self {
        Self { time, counts: Counts::Translated(values) }
    }

    /// Otherwise they have the names of our metrics.
    pub fn has_drivers_names(&self) -> bool {
        matches!(self.counts, Counts::Named { .. })
    }

    pub fn counters(&self) -> Raw {
        match &self.counts {
            Counts::Named { names, cells } => {
                let counts: Vec<u64> = postcard::from_bytes(cells).expect("`pack` wrote it");
                names.iter().cloned().zip(counts).collect()
            }
            Counts::Translated(values) => {
                let values = values.unpack();
                let counters = values.iter().filter(|(series, _)| !series.metric.is_gauge());
                counters.map(|(series, count)| (series.name(), count)).collect()
            }
        }
    }
}

/// The first and the last of a port's readings. They are the same if it was read once.
#[derive(Clone, Debug)]
pub struct RawEnds {
    pub first: RawReading,
    pub last: RawReading,
}

impl RawEnds {
    /// Widens `ends` to hold `more`.
    pub(super) fn join(ends: &mut Option<Box<Self>>, more: Self) {
        let Some(ends) = ends else { return *ends = Some(Box::new(more)) };
        if more.first.time < ends.first.time {
            ends.first = more.first;
        }
        if more.last.time > ends.last.time {
            ends.last = more.last;
        }
    }
}

#[derive(Default)]
pub(super) struct RawPacker {
    /// The sets of names that have been met.
    known: HashSet<Arc<[String]>>,
}

impl RawPacker {
    pub fn pack(&mut self, time: f64, raw: &Raw) -> RawReading {
        let mut names: Arc<[String]> = raw.keys().cloned().collect();
        match self.known.get(&names) {
            Some(known) => names = known.clone(),
            None => drop(self.known.insert(names.clone())),
        }
        let counts: Vec<u64> = raw.values().copied().collect();
        let cells = postcard::to_extend(&counts, Vec::new()).expect("a Vec has room").into();
        RawReading { time, counts: Counts::Named { names, cells } }
    }
}
