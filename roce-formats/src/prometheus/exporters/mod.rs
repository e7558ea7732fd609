//! What each exporter calls the series of a port.

mod counter_names;
pub mod node_exporter;
pub mod rdma_exporter;

use roce_model::policy::{Neighbours, SwitchMetrics};
use roce_model::{Metric, Split, Unit};

use super::only::Only;
use super::series::TimeSeries;

/// Megabits in a byte.
const MEGABITS: f64 = 8e-6;

pub struct Exporter {
    pub ports: PortKind,
    /// The label that names the node, and those that name its port.
    pub node: String,
    port: Vec<String>,
    /// Of two for one metric, the first that a port has counts.
    pub counters: Vec<Counter>,
    pub speed: Speed,
    pub links: Option<Neighbours>,
    /// Series whose labels tell more of a port.
    pub info: Vec<String>,
    /// Every port has one of these series, or those of its links or its speed.
    pub roll_call: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PortKind {
    Rdma,
    /// A host's interface, which need not be an RDMA port's.
    Netdev,
    Switch,
}

pub struct Counter {
    pub metric: Metric,
    /// It is their sum, times `factor`.
    pub selectors: Vec<String>,
    pub factor: f64,
}

pub enum Speed {
    Unknown,
    Gauge {
        selector: String,
        /// It gives Mb/s.
        factor: f64,
        /// The port's `enum ib_port_state`, where one that is down keeps a speed.
        state: Option<&'static str>,
    },
    /// As the text of sysfs, in the labels of [`rdma_exporter::INFO`].
    InLabels,
}

/// The values of an exporter's labels for the node and the port.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub target: String,
    pub port: String,
}

impl Counter {
    fn new(metric: Metric, selector: impl Into<String>, factor: f64) -> Self {
        Self { metric, selectors: vec![selector.into()], factor }
    }
}

impl Exporter {
    fn of_hosts(ports: PortKind, counters: Vec<Counter>, speed: Speed) -> Self {
        let mut port = vec!["device".into()];
        if ports == PortKind::Rdma {
            port.push("port".into());
        }
        let (node, info, roll_call) = ("instance".into(), Vec::new(), Vec::new());
        Self { ports, node, port, counters, speed, links: None, info, roll_call }
    }

    pub fn agents(priority: u8) -> Self {
        let counter = |metric: Metric| {
            let mut selector = format!("rocemark_port_{}_total", metric.name_in_seconds());
            if metric.split() == Split::Priority {
                selector += &format!("{{priority=\"{priority}\"}}");
            }
            let factor = if metric.unit() == Unit::Microseconds { 1e6 } else { 1.0 };
            Counter::new(metric, selector, factor)
        };
        let counters = Metric::of_ports().filter(|metric| metric.fits_a_column()).map(counter);
        let selector = "rocemark_port_speed_bytes_per_second".into();
        let speed = Speed::Gauge { selector, factor: MEGABITS, state: None };
        let links = Neighbours {
            selector: "rocemark_link_info".into(),
            peer: "switch".into(),
            peer_port: "switch_port".into(),
        };
        let info = vec!["rocemark_port_info".into()];
        Self {
            links: Some(links),
            info,
            ..Self::of_hosts(PortKind::Rdma, counters.collect(), speed)
        }
    }

    pub fn switches(metrics: &SwitchMetrics) -> Self {
        let (mut counters, mut speed) = (Vec::new(), Speed::Unknown);
        for (metric, selector, factor) in metrics.counters.iter().cloned() {
            match metric {
                Metric::SpeedMbps => speed = Speed::Gauge { selector, factor, state: None },
                _ => counters.push(Counter::new(metric, selector, factor)),
            }
        }
        let roll_call = match (&speed, counters.first()) {
            (Speed::Unknown, Some(first)) => first.selectors.clone(),
            _ => Vec::new(),
        };
        Self {
            ports: PortKind::Switch,
            node: metrics.node.clone(),
            port: vec![metrics.port.clone()],
            counters,
            speed,
            links: metrics.neighbours.clone(),
            info: Vec::new(),
            roll_call,
        }
    }

    pub fn labels(&self) -> String {
        format!("{}, {}", self.node, self.port.join(", "))
    }

    pub fn key(&self, series: &TimeSeries) -> Key {
        let port: Vec<&str> = self.port.iter().map(|name| series.label(name)).collect();
        Key { target: series.label(&self.node).into(), port: port.join("/") }
    }

    /// The ports with this [`Key::port`], and a device's others.
    pub fn only_port(&self, port: &str) -> Only {
        let first = port.rsplitn(self.port.len(), '/').last().unwrap_or(port);
        Only::value(&self.port[0], first)
    }

    /// The first selector of each counter for these `metrics`.
    pub fn selectors_of(&self, metrics: &[Metric]) -> Vec<String> {
        let wanted = self.counters.iter().filter(|counter| metrics.contains(&counter.metric));
        wanted.map(|counter| counter.selectors[0].clone()).collect()
    }
}
