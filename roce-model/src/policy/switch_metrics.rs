//! What a site's Prometheus calls the counters of its switches.

use super::section::{Parsed, Value};
use crate::{Metric, MetricColumn};

#[derive(Clone, Debug, PartialEq)]
pub struct SwitchMetrics {
    /// The labels that name the switch and its port.
    pub node: String,
    pub port: String,
    /// A selector for each counter, and what to multiply its values by.
    pub counters: Vec<(Metric, String, f64)>,
    pub neighbours: Option<Neighbours>,
}

/// Series that have each port's LLDP neighbour in two more labels.
#[derive(Clone, Debug, PartialEq)]
pub struct Neighbours {
    pub selector: String,
    pub peer: String,
    pub peer_port: String,
}

impl SwitchMetrics {
    pub(super) fn parse(value: Value<'_>) -> Parsed<Self> {
        let own = ["node", "port", "neighbours", "peer", "peer_port"];
        let keys: Vec<&str> =
            own.into_iter().chain(MetricColumn::all().iter().map(|column| &*column.name)).collect();
        let section = value.section("[[switch_metrics]]", &keys)?;
        let label = |key: &str| match section.optional(key, label_name)? {
            Some(name) => Ok(name),
            None => value.fault(format!("`{key}` is missing: give the name of that label")),
        };
        let mut counters = Vec::new();
        for MetricColumn { name, metric, factor } in MetricColumn::all() {
            let selector = section.optional(name, selector)?;
            counters.extend(selector.map(|selector| (*metric, selector, *factor)));
        }
        let neighbours = match section.optional("neighbours", selector)? {
            Some(selector) => {
                Some(Neighbours { selector, peer: label("peer")?, peer_port: label("peer_port")? })
            }
            None => None,
        };
        Ok(Self { node: label("node")?, port: label("port")?, counters, neighbours })
    }
}

fn is_name(text: &str, also: char) -> bool {
    text.starts_with(|c: char| !c.is_ascii_digit())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == also)
}

fn label_name(value: Value<'_>) -> Parsed<String> {
    let name = value.string()?;
    if is_name(&name, '_') {
        Ok(name)
    } else {
        value.fault("expected a label's name, such as \"instance\"")
    }
}

fn selector(value: Value<'_>) -> Parsed<String> {
    let text = value.string()?;
    let is_selector = match text.split_once('{') {
        Some((name, labels)) => (name.is_empty() || is_name(name, ':')) && labels.ends_with('}'),
        None => is_name(&text, ':'),
    };
    if is_selector {
        Ok(text)
    } else {
        value.fault("expected a metric with any labels, such as 'pfc_rx{priority=\"3\"}', and no function or sum")
    }
}
