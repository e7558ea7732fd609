//! What a port counted in some time, packed so that a fleet's millions of steps fit in memory.

use std::sync::Arc;

use foldhash::HashSet;

use crate::{Series, Span, Values};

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

    pub fn unpack(&self) -> Values {
        let cells: Vec<u64> = postcard::from_bytes(&self.cells).expect("`pack` wrote them");
        self.columns.iter().copied().zip(cells).collect()
    }
}

/// The sets of columns that have been met.
#[derive(Default)]
pub struct Packer(HashSet<Arc<[Series]>>);

impl Packer {
    pub fn pack(&mut self, values: &Values) -> PackedValues {
        let (columns, cells): (Vec<Series>, Vec<u64>) = values.iter().unzip();
        let columns = self.0.get(&columns[..]).cloned().unwrap_or_else(|| {
            let new: Arc<[Series]> = columns.into();
            self.0.insert(new.clone());
            new
        });
        let cells = postcard::to_allocvec(&cells).expect("numbers can be written");
        PackedValues { columns, cells: cells.into() }
    }
}
