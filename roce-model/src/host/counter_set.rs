//! What a NIC counts for chosen queue pairs.

use serde::{Deserialize, Serialize};

use super::vocabulary::translate;
use super::{CounterSets, Raw};
use crate::{Metric, Values};

/// One set of a NIC's counters, since it was bound.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CounterSet {
    /// Its number on its device.
    pub id: u32,
    /// How many have counted into it.
    pub queue_pairs: usize,
    /// The packets include the marked ones, whatever the driver does.
    pub values: Values,
    /// The packets that `RxBytes` is the sum of, where those are not all.
    pub measured_packets: Option<u64>,
}

/// Whether a port can count CE marks and CNPs for each queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EcnCounting {
    /// While counter sets are bound.
    OnRequest,
    NeedsNewerDriver,
    /// The NIC or its firmware does not, or no version of its driver.
    Unsupported,
    /// Soft-RoCE, whose packets the datapath can count.
    InPackets,
}

impl EcnCounting {
    pub const VERSIONS: &str = "the mlx5 of Linux 6.15 or of OFED 25.04";
}

impl CounterSet {
    pub fn new(id: u32, queue_pairs: usize, mut raw: Raw, driver: &CounterSets) -> Self {
        raw.retain(|name, _| !driver.never_filled.contains(&name.as_str()));
        let mut values = translate(&raw, &[]);
        let mut measured_packets = None;
        if driver.counts_marks_apart
            && let Some(unmarked) = values.get(Metric::RxPackets)
        {
            measured_packets = Some(unmarked);
            values.set(Metric::RxPackets, values.sum(&[Metric::RxPackets, Metric::CeReceived]));
        }
        Self { id, queue_pairs, values, measured_packets }
    }

    /// The share of the received packets that had CE. `None` until one has come.
    pub fn ce_share(&self) -> Option<f64> {
        let packets = self.values.get(Metric::RxPackets).filter(|packets| *packets > 0)?;
        Some((self.values.get(Metric::CeReceived)? as f64 / packets as f64).min(1.0))
    }
}
