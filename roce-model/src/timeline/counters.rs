//! The few counters from which causes are told, for hosts and switches alike.

use strum::{EnumCount, EnumString, IntoStaticStr, VariantArray};

use crate::{Metric, Span, Values};

/// Its name is that of its column in a table. Pauses, marks and queues are those of RoCE's priority.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumCount, EnumString, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Counter {
    RxBytes,
    TxBytes,
    RxPackets,
    TxPackets,
    CeReceived,
    CnpHandled,
    OutOfSequence,
    NakReceived,
    AckTimeouts,
    RetriesExceeded,
    RxPause,
    TxPause,
    RxPauseUs,
    TxPauseUs,
    /// By this port's queue.
    EcnMarked,
    /// What that queue sent. While it stands still, so do the queue's other counters.
    QueuePackets,
    CrcErrors,
    TxDiscards,
    LinkDowns,
    /// Times that a switch's PFC watchdog found this port's queue stuck.
    WatchdogStorms,
    /// A gauge: 1 while it does.
    Stormed,
    /// A gauge, which is 0 while the link is down.
    SpeedMbps,
    /// A gauge: the most since the reading before.
    QueuePeakBytes,
}

impl Counter {
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// The counter that a column of this name holds, and what to multiply its values by.
    pub fn of_column(name: &str) -> Option<(Self, f64)> {
        Some(match name {
            "speed_gbps" => (Self::SpeedMbps, 1e3),
            "speed_bps" => (Self::SpeedMbps, 1e-6),
            "rx_pause_seconds" => (Self::RxPauseUs, 1e6),
            "tx_pause_seconds" => (Self::TxPauseUs, 1e6),
            _ => (name.parse().ok()?, 1.0),
        })
    }

    /// Every name that [`Self::of_column`] knows.
    pub fn columns() -> impl Iterator<Item = &'static str> {
        let scaled = ["speed_gbps", "speed_bps", "rx_pause_seconds", "tx_pause_seconds"];
        Self::VARIANTS.iter().map(|counter| counter.name()).chain(scaled)
    }

    pub fn is_gauge(self) -> bool {
        matches!(self, Self::Stormed | Self::SpeedMbps | Self::QueuePeakBytes)
    }

    /// The kind of node that alone has it.
    pub fn role(self) -> Option<super::Role> {
        match self {
            Self::CeReceived
            | Self::CnpHandled
            | Self::OutOfSequence
            | Self::NakReceived
            | Self::AckTimeouts
            | Self::RetriesExceeded => Some(super::Role::Host),
            Self::EcnMarked
            | Self::QueuePackets
            | Self::WatchdogStorms
            | Self::Stormed
            | Self::QueuePeakBytes => Some(super::Role::Switch),
            _ => None,
        }
    }
}

/// A large fabric has millions of these, so one value stands for "unknown".
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Counters([u64; Counter::COUNT]);

const UNKNOWN: u64 = u64::MAX;

impl Default for Counters {
    fn default() -> Self {
        Self([UNKNOWN; Counter::COUNT])
    }
}

impl Counters {
    pub fn get(&self, counter: Counter) -> Option<u64> {
        Some(self.0[counter as usize]).filter(|value| *value != UNKNOWN)
    }

    pub fn set(&mut self, counter: Counter, value: Option<u64>) {
        self.0[counter as usize] = value.unwrap_or(UNKNOWN);
    }

    pub fn iter(&self) -> impl Iterator<Item = (Counter, u64)> {
        Counter::VARIANTS.iter().filter_map(|&counter| Some((counter, self.get(counter)?)))
    }

    /// Takes from `other` what this does not know.
    pub fn fill(&mut self, other: &Self) {
        for (counter, value) in other.iter() {
            self.set(counter, self.get(counter).or(Some(value)));
        }
    }

    /// Of a NIC's or an sFlow port's metrics. Link pause stops RoCE's `priority` too.
    pub fn of(values: &Values, priority: u8) -> Self {
        let paused = |of_priority: Metric, of_link| {
            values.get(of_priority.at(priority)).max(values.get(of_link))
        };
        let most =
            |metrics: &[Metric]| metrics.iter().filter_map(|&metric| values.get(metric)).max();
        let mut counters = Self::default();
        for (counter, value) in [
            (Counter::RxBytes, values.get(Metric::RxBytes)),
            (Counter::TxBytes, values.get(Metric::TxBytes)),
            (Counter::RxPackets, values.get(Metric::RxPackets)),
            (Counter::TxPackets, values.get(Metric::TxPackets)),
            (Counter::CeReceived, values.get(Metric::CeReceived)),
            (
                Counter::CnpHandled,
                crate::stretch(values, crate::flows::Signal::Cnp).map(|cnps| cnps.marks),
            ),
            (Counter::OutOfSequence, values.get(Metric::OutOfSequence)),
            (Counter::NakReceived, values.sum(&[Metric::NakReceived, Metric::ImpliedNaks])),
            (Counter::AckTimeouts, values.get(Metric::AckTimeouts)),
            (Counter::RetriesExceeded, values.get(Metric::RetriesExceeded)),
            (Counter::RxPause, paused(Metric::RxPause, Metric::RxLinkPause)),
            (Counter::TxPause, paused(Metric::TxPause, Metric::TxLinkPause)),
            (Counter::RxPauseUs, paused(Metric::RxPauseUs, Metric::RxLinkPauseUs)),
            (Counter::TxPauseUs, paused(Metric::TxPauseUs, Metric::TxLinkPauseUs)),
            (Counter::CrcErrors, most(&[Metric::CrcErrors, Metric::FecErrors])),
            (Counter::TxDiscards, values.get(Metric::TxDiscards)),
            (Counter::LinkDowns, values.get(Metric::LinkDowns)),
        ] {
            counters.set(counter, value);
        }
        counters
    }

    /// The growth from `before` to this reading. A counter that fell was cleared, and is unknown.
    pub fn since(&self, before: &Self) -> Self {
        let mut step = Self::default();
        for (counter, now) in self.iter() {
            let growth = before.get(counter).and_then(|then| now.checked_sub(then));
            step.set(counter, if counter.is_gauge() { Some(now) } else { growth });
        }
        if before.get(Counter::SpeedMbps) > Some(0) && self.get(Counter::SpeedMbps) == Some(0) {
            step.set(Counter::LinkDowns, step.get(Counter::LinkDowns).max(Some(1)));
        }
        // SONiC reads its queues every 10 s, and its ports every second.
        if step.get(Counter::QueuePackets) == Some(0) && step.get(Counter::TxBytes) > Some(0) {
            step.set(Counter::EcnMarked, None);
        }
        step
    }
}

/// Where counts come from. Of two that tell of one port and time, the first counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, VariantArray)]
pub enum Witness {
    Readings,
    Recording,
    Prometheus,
    Capture,
}

/// What a port counted in some time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Step {
    pub span: Span,
    /// How much of the span was counted. Zero for gauges that were read once.
    pub seconds: f64,
    pub witness: Witness,
    pub counts: Counters,
}

impl Step {
    pub fn new(span: Span, witness: Witness, counts: Counters) -> Self {
        Self { span, seconds: span.end - span.start, witness, counts }
    }
}
