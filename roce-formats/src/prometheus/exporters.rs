//! What the series of agents and of switches are called.

use roce_model::policy::{Neighbours, Policy};
use roce_model::timeline::Role;
use roce_model::{Metric, Split, Unit};

use super::client::TimeSeries;
use super::label;

pub struct Exporter {
    pub role: Role,
    /// The label that names the node, and those that name its port.
    pub node: String,
    port: Vec<String>,
    /// A selector for each metric, and what to multiply its values by.
    pub counters: Vec<(Metric, String, f64)>,
    pub links: Option<Neighbours>,
}

pub fn of(policy: &Policy) -> Vec<Exporter> {
    let switches = policy.switch_metrics.iter().map(|metrics| Exporter {
        role: Role::Switch,
        node: metrics.node.clone(),
        port: vec![metrics.port.clone()],
        counters: metrics.counters.clone(),
        links: metrics.neighbours.clone(),
    });
    [agents(policy.roce.priority)].into_iter().chain(switches).collect()
}

fn agents(priority: u8) -> Exporter {
    let counter = |metric: Metric| {
        let mut selector = format!("rocemark_port_{}_total", metric.name_in_seconds());
        if metric.split() == Split::Priority {
            selector += &format!("{{priority=\"{priority}\"}}");
        }
        (metric, selector, if metric.unit() == Unit::Microseconds { 1e6 } else { 1.0 })
    };
    let mut counters: Vec<_> =
        Metric::of_ports().filter(|metric| metric.fits_a_column()).map(counter).collect();
    counters.push((Metric::SpeedMbps, "rocemark_port_speed_bytes_per_second".into(), 8e-6));
    let links = Neighbours {
        selector: "rocemark_link_info".into(),
        peer: "switch".into(),
        peer_port: "switch_port".into(),
    };
    Exporter {
        role: Role::Host,
        node: "instance".into(),
        port: vec!["device".into(), "port".into()],
        counters,
        links: Some(links),
    }
}

impl Exporter {
    pub fn labels(&self) -> String {
        format!("{}, {}", self.node, self.port.join(", "))
    }

    /// The node and the port of a series.
    pub fn key(&self, series: &TimeSeries) -> (String, String) {
        let port: Vec<&str> = self.port.iter().map(|name| label(series, name)).collect();
        (label(series, &self.node).into(), port.join("/"))
    }

    pub fn speed(&self) -> Option<&(Metric, String, f64)> {
        self.counters.iter().find(|(metric, ..)| *metric == Metric::SpeedMbps)
    }

    /// Series that every port has, unless those of its links or its speed are such.
    pub fn roll_call(&self) -> Option<&str> {
        let first = self.counters.first().filter(|_| self.speed().is_none());
        first.map(|(_, selector, _)| selector.as_str())
    }
}
