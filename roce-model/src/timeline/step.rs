//! What a port counted in some time, packed so that a fleet's millions of steps fit in memory.

use std::sync::Arc;

use foldhash::HashSet;

use crate::{Series, Span, Values};

/// postcard writes seven bits of a number in each byte.
const MAX_CELL_BYTES: usize = 10;

/// Where counts come from. Of two that tell of one port and time, the first counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum StepSource {
    History,
    /// The difference between two readings.
    Readings,
    Prometheus,
    Capture,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub span: Span,
    /// How much of the span was counted. Zero for gauges that were read once.
    pub seconds: f64,
    pub source: StepSource,
    pub counts: PackedValues,
}

/// [`Values`] with shared columns. Most counts are zero, and take one byte.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PackedValues {
    columns: Arc<[Series]>,
    cells: Box<[u8]>,
}

impl PackedValues {
    /// The series that are known.
    pub fn columns(&self) -> &[Series] {
        &self.columns
    }

    /// Whether every counter is 0, whatever the gauges are.
    pub fn counts_nothing(&self) -> bool {
        let is_nothing = |(series, count): (Series, u64)| count == 0 || series.metric.is_gauge();
        // A zero takes one byte, and nearly all readings begin with a counter that is not.
        self.cells.first() == Some(&0) && self.unpack().iter().all(is_nothing)
    }

    pub fn unpack(&self) -> Values {
        let mut cells = &self.cells[..];
        let next = |&series| {
            let value;
            (value, cells) = postcard::take_from_bytes(cells).expect("`pack` wrote it");
            (series, value)
        };
        Values::of_sorted(self.columns.iter().map(next).collect())
    }
}

#[derive(Default)]
pub struct Packer {
    /// The sets of columns that have been met.
    known: HashSet<Arc<[Series]>>,
    columns: Vec<Series>,
    cells: Vec<u8>,
}

impl Packer {
    pub fn pack(&mut self, values: &Values) -> PackedValues {
        self.columns.clear();
        self.cells.clear();
        for (series, value) in values.iter() {
            self.columns.push(series);
            let mut cell = [0; MAX_CELL_BYTES];
            self.cells.extend(&*postcard::to_slice(&value, &mut cell).expect("it has room"));
        }
        let columns = self.known.get(&self.columns[..]).cloned().unwrap_or_else(|| {
            let new: Arc<[Series]> = self.columns[..].into();
            self.known.insert(new.clone());
            new
        });
        PackedValues { columns, cells: self.cells[..].into() }
    }
}
