//! Somewhere that has counts: a port by its counters, or a path by its packets.
//!
//! A detector asks a place for metrics, and so holds for either kind of evidence.

use roce_model::flows::{Flow, SourceKind};
use roce_model::text::duration;
use roce_model::{Finding, Kind, Metric, Observation, Status, Values};

use crate::lists::those;
use crate::path::HostPair;

#[derive(Clone, Copy)]
pub enum PortOrPair<'a> {
    Port(&'a Observation<'a>),
    Path(&'a HostPair<'a>),
}

impl<'a> PortOrPair<'a> {
    pub fn get(self, metric: Metric) -> Option<u64> {
        match self {
            Self::Port(port) => port.values.get(metric),
            Self::Path(path) => path.get(metric),
        }
    }

    /// For how long a port counted.
    pub fn seconds(self) -> Option<f64> {
        let Self::Port(port) = self else { return None };
        Some(port.time?.as_secs_f64())
    }

    /// Those of `metrics` that are known here.
    pub fn values(self, metrics: &[Metric]) -> Values {
        metrics.iter().filter_map(|&metric| Some((metric, self.get(metric)?))).collect()
    }

    /// The flows here that `has` picks. A port's counters do not tell flows apart.
    pub fn flows(self, has: impl Fn(&Flow) -> bool) -> Vec<&'a Flow> {
        match self {
            Self::Port(_) => Vec::new(),
            Self::Path(path) => those(path.flows, has),
        }
    }

    pub fn name(self) -> String {
        match self {
            Self::Port(port) => port.meter.port.name(),
            Self::Path(path) => path.entity().to_string(),
        }
    }

    pub fn finding(self, kind: &'static Kind, status: Status, evidence: &str) -> Finding {
        let port = match self {
            Self::Path(path) => return Finding::about(kind, status, path.entity(), evidence),
            Self::Port(port) => port,
        };
        // What was counted before we looked may be long past.
        let (status, when) = match port.time {
            Some(time) => (status, format!("in {}", duration(time))),
            None => (status.max(Status::Warn), "since the counters started".into()),
        };
        let mut message = format!("{evidence} {when}");
        // sFlow numbers a port, and the switch's own commands name it.
        if let (SourceKind::Sflow, Some(name)) = (port.meter.source, &port.meter.port.netdev) {
            message += &format!(", on {name}");
        }
        Finding::about(kind, status, port.meter.entity(), message)
    }
}
