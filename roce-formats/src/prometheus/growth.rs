//! What one counter did at all of an exporter's ports.
//!
//! Most counters stand still on most nodes. So each is first asked for by node, and by port only at
//! the nodes where it grew or some port lacks it.

use std::collections::BTreeMap;

use anyhow::Result;
use foldhash::HashMap;
use roce_model::Metric::*;

use super::client::{Client, QueryResult, at_once};
use super::exporters::{Counter, Exporter, PortKind};
use super::only::Only;
use super::points::{Points, Window};
use super::roll_call::Roll;
use super::series::TimeSeries;

/// It is zero at all ports of the `nodes`, unless `ports` says otherwise.
#[derive(Default)]
pub struct Growth {
    pub nodes: Vec<TimeSeries>,
    pub ports: QueryResult,
}

/// For each of the exporter's counters, in a second. For a gauge, its peak.
pub fn of_all(client: &Client, roll: &Roll, points: Points) -> Result<Vec<Growth>> {
    let (exporter, targets) = (&roll.exporter, roll.targets());
    at_once(&exporter.counters, |counter| growth(client, exporter, counter, &targets, points))
}

fn by_port(exporter: &Exporter, counter: &Counter, only: &Only, window: Window) -> String {
    let of = |function: &str, window: Window| {
        let labels = exporter.labels();
        let term = |selector: &String| {
            format!("max by ({labels}) ({function}({}{window}))", only.of(selector))
        };
        format!("({})", counter.selectors.iter().map(term).collect::<Vec<_>>().join(" + "))
    };
    match counter.metric {
        metric if metric.is_gauge() => of("max_over_time", window),
        // Each one of these matters. Prometheus's `rate` misses one that falls between the samples of
        // two windows, and makes up for that by counting another twice.
        LinkDowns | RetriesExceeded | RnrRetriesExceeded | PauseStorms => {
            let [now, before] = [window, window.before()].map(|it| of("last_over_time", it));
            format!("(({now} - {before} > 0) / {} or {})", window.seconds, of("rate", window))
        }
        // `increase` would not do: VictoriaMetrics takes the first value of a new series for growth.
        _ => of("rate", window),
    }
}

fn growth(
    client: &Client,
    exporter: &Exporter,
    counter: &Counter,
    port_counts: &BTreeMap<&str, usize>,
    points: Points,
) -> Result<Growth> {
    let all = Only::default();
    let of_ports = |only| client.range(&|window| by_port(exporter, counter, only, window), points);
    // A count of interfaces would include some that are no ports.
    if matches!(counter.metric, RxBytes | TxBytes | RxPackets | TxPackets)
        || exporter.ports == PortKind::Netdev
    {
        return Ok(Growth { nodes: Vec::new(), ports: of_ports(&all)? });
    }
    // Most ports count nothing, and need not be sent. But one that has no series is not zero.
    let node = &exporter.node;
    // The series of zeros are counted. A node may have more series than ports, so one that grew
    // outweighs them all.
    let zeros = |window| {
        let has_grown = format!("{} != bool 0", by_port(exporter, counter, &all, window));
        format!("sum by ({node}) (1 - 1e9 * ({has_grown}))")
    };
    let QueryResult { series: mut nodes, warnings } = client.range(&zeros, points)?;
    let mut calm_points: HashMap<&str, usize> = HashMap::default();
    for series in &nodes {
        if let Some((target, &ports)) = port_counts.get_key_value(series.label(node)) {
            let calm = series.values.iter().filter(|(_, zeros)| zeros.0 >= ports as f64);
            *calm_points.entry(target).or_default() += calm.count();
        }
    }
    let is_calm = |target: &str| calm_points.get(target) >= Some(&points.count);
    nodes.retain(|series| is_calm(series.label(node)));
    let others: Vec<&str> = port_counts.keys().copied().filter(|it| !is_calm(it)).collect();
    let mut ports = QueryResult { series: Vec::new(), warnings };
    let parts = Only::nodes(node, &others, port_counts.len());
    for only in &parts {
        ports = ports.join(of_ports(only)?);
    }
    Ok(Growth { nodes, ports })
}
