//! What the series of agents and of switches are called.

use roce_model::policy::{Neighbours, Policy};
use roce_model::timeline::{Counter, Role};

use super::client::Series;
use super::label;

pub struct Exporter {
    pub role: Role,
    /// The label that names the node, and those that name its port.
    pub node: String,
    port: Vec<String>,
    /// A selector for each counter, and what to multiply its values by. Of two, the greater counts.
    pub counters: Vec<(Counter, String, f64)>,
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
    let total = |name: &str| format!("rocemark_port_{name}_total");
    let plain = [
        Counter::RxBytes,
        Counter::TxBytes,
        Counter::CeReceived,
        Counter::CnpHandled,
        Counter::OutOfSequence,
        Counter::NakReceived,
        Counter::AckTimeouts,
        Counter::RetriesExceeded,
        Counter::CrcErrors,
        Counter::LinkDowns,
    ];
    let mut counters = plain.map(|counter| (counter, total(counter.name()), 1.0)).to_vec();
    for (counter, direction, unit, factor) in [
        (Counter::RxPause, "rx", "", 1.0),
        (Counter::TxPause, "tx", "", 1.0),
        (Counter::RxPauseUs, "rx", "_seconds", 1e6),
        (Counter::TxPauseUs, "tx", "_seconds", 1e6),
    ] {
        let of_priority =
            format!("{}{{priority=\"{priority}\"}}", total(&format!("{direction}_pause{unit}")));
        counters.extend(
            [of_priority, total(&format!("{direction}_link_pause{unit}"))]
                .map(|selector| (counter, selector, factor)),
        );
    }
    counters.push((Counter::SpeedMbps, "rocemark_port_speed_bytes_per_second".into(), 8e-6));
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
    pub fn key(&self, series: &Series) -> (String, String) {
        let port: Vec<&str> = self.port.iter().map(|name| label(series, name)).collect();
        (label(series, &self.node).into(), port.join("/"))
    }

    /// Series that every port has, unless those of its speed are such.
    pub fn roll_call(&self) -> Option<&str> {
        match self.role {
            // Older agents export no links.
            Role::Host => Some(r#"rocemark_port_info{link_layer!="InfiniBand"}"#),
            Role::Switch
                if self.counters.iter().any(|(counter, ..)| *counter == Counter::SpeedMbps) =>
            {
                None
            }
            Role::Switch => self.counters.first().map(|(_, selector, _)| selector.as_str()),
        }
    }
}
