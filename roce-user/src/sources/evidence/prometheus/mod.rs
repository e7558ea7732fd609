//! A fleet's counters and links from Prometheus: the agents' own, and those of the site's switches.
//!
//! Most counters stand still on most ports. So each is first asked for by node, which tells who has
//! it, and by port only where it grew.

mod client;
mod exporters;
mod route;

use std::collections::{BTreeSet, HashMap};

use anyhow::{Result, ensure};
use roce_model::Span;
use roce_model::policy::Policy;
use roce_model::timeline::{Builder, Counter, Counters, Draft, Role, Standing, Step, Witness};

pub use self::client::Client;
use self::client::{Points, Series};
use self::exporters::Exporter;

/// A rate takes two samples, and Prometheus scrapes every minute by default.
const SHORTEST_STEP: f64 = 120.0;
const MOST_POINTS: usize = 720;
/// Of ports times points.
const MOST_STEPS: usize = 1 << 20;
const QUERIES_AT_ONCE: usize = 4;

/// `step` is in seconds.
pub fn read(
    client: &Client,
    span: Span,
    step: Option<f64>,
    policy: &Policy,
    builder: &mut Builder,
) -> Result<()> {
    let mut reader = Reader { client, span, builder, warnings: BTreeSet::new() };
    let exporters = exporters::of(policy);
    let mut ports = Vec::new();
    for exporter in &exporters {
        ports.push(reader.ports(exporter)?);
    }
    let total: usize = ports.iter().map(HashMap::len).sum();
    let hint = reader
        .warnings
        .first()
        .map_or("is `rocemark run --listen` scraped, and the time right?", String::as_str);
    ensure!(total > 0, "Prometheus has no port of an agent or a switch for that time: {hint}");
    let most = (MOST_STEPS / total).clamp(1, MOST_POINTS);
    let count = ((span.seconds() / step.unwrap_or(SHORTEST_STEP)) as usize).clamp(1, most);
    let step = (1e3 * span.seconds() / count as f64).floor().max(1.0) / 1e3;
    let points = Points { first: span.end - step * (count - 1) as f64, step, count };
    for (exporter, ports) in exporters.iter().zip(ports).filter(|(_, ports)| !ports.is_empty()) {
        reader.counters(exporter, &ports, points)?;
    }
    reader.builder.is_partial |= !reader.warnings.is_empty();
    reader.builder.unseen.extend(reader.warnings.iter().take(3).map(|warning| {
        format!("A part of what Prometheus has: {}.", &warning[..warning.floor_char_boundary(200)])
    }));
    Ok(())
}

/// By the values of an exporter's labels for the node and the port.
type Ports = HashMap<(String, String), Draft>;

struct Reader<'a> {
    client: &'a Client,
    span: Span,
    builder: &'a mut Builder,
    warnings: BTreeSet<String>,
}

/// What one counter did: the nodes on all of whose ports it is zero, unless `ports` says otherwise.
struct Growth {
    nodes: Vec<Series>,
    ports: Vec<Series>,
    warnings: Vec<String>,
}

fn label<'s>(series: &'s Series, name: &str) -> &'s str {
    series.labels.get(name).map_or("", String::as_str)
}

impl Reader<'_> {
    /// The latest value of each series, with only these labels.
    fn latest(&mut self, selector: &str, labels: &str) -> Result<Vec<Series>> {
        let seconds = self.span.seconds().ceil();
        let query = format!("max by ({labels}) (last_over_time({selector}[{seconds}s]))");
        let answer =
            self.client.range(&query, Points { first: self.span.end, step: seconds, count: 1 })?;
        self.warnings.extend(answer.warnings);
        Ok(answer.series)
    }

    /// Declares the exporter's ports, with their speeds and neighbours.
    fn ports(&mut self, exporter: &Exporter) -> Result<Ports> {
        let own = exporter.labels();
        let mut ports = Ports::new();
        if let Some(links) = &exporter.links {
            let more = if exporter.role == Role::Host { ", hostname, netdev, address" } else { "" };
            for series in self.latest(
                &links.selector,
                &format!("{own}, {}, {}{more}", links.peer, links.peer_port),
            )? {
                let port = self.declare(exporter, &series, &mut ports)?;
                let peer = label(&series, &links.peer);
                let peer_port = label(&series, &links.peer_port);
                if let Some(port) = port
                    && !peer.is_empty()
                {
                    let other = self.builder.announced(peer, peer_port)?;
                    self.builder.link(Standing::Heard, port, other);
                }
            }
        }
        let speed = exporter.counters.iter().find(|(counter, ..)| *counter == Counter::SpeedMbps);
        if let Some((_, selector, factor)) = speed {
            for series in self.latest(selector, &own)? {
                if let Some((port, (_, speed))) =
                    self.declare(exporter, &series, &mut ports)?.zip(series.values.last())
                {
                    self.builder.settings(port).megabits = Some((speed.0 * factor).round() as u64);
                }
            }
        }
        if let Some(roll_call) = exporter.roll_call() {
            for series in self.latest(roll_call, &own)? {
                self.declare(exporter, &series, &mut ports)?;
            }
        }
        Ok(ports)
    }

    /// `None` for a series that lacks the labels.
    fn declare(
        &mut self,
        exporter: &Exporter,
        series: &Series,
        ports: &mut Ports,
    ) -> Result<Option<Draft>> {
        let key = exporter.key(series);
        if key.0.is_empty() || key.1.is_empty() {
            self.warnings.insert(format!("some series lack the labels {}", exporter.labels()));
            return Ok(None);
        }
        if let Some(known) = ports.get(&key) {
            return Ok(Some(*known));
        }
        let node = Some(label(series, "hostname"))
            .filter(|name| !name.is_empty())
            .unwrap_or_else(|| without_tcp_port(&key.0));
        let port = self.builder.port(node, &key.1)?;
        self.builder.role(port, exporter.role);
        if exporter.role == Role::Host {
            let names = [label(series, "device"), label(series, "netdev")];
            names
                .iter()
                .filter(|name| !name.is_empty())
                .for_each(|name| self.builder.alias(port, name));
            if let Ok(address) = label(series, "address").parse() {
                self.builder.address(port, address);
            }
        }
        ports.insert(key, port);
        Ok(Some(port))
    }

    fn counters(&mut self, exporter: &Exporter, ports: &Ports, points: Points) -> Result<()> {
        let places: HashMap<&(String, String), usize> = ports.keys().zip(0..).collect();
        let mut of_node: HashMap<&str, Vec<usize>> = HashMap::new();
        places.iter().for_each(|(key, at)| of_node.entry(&key.0).or_default().push(*at));
        let mut table = vec![vec![Counters::default(); points.count]; ports.len()];
        let wanted: Vec<_> = exporter
            .counters
            .iter()
            .filter(|(counter, ..)| *counter != Counter::SpeedMbps)
            .collect();
        for batch in wanted.chunks(QUERIES_AT_ONCE) {
            let (client, of_node) = (self.client, &of_node);
            let answers: Vec<Result<Growth>> = std::thread::scope(|scope| {
                let start = |(counter, selector, _): &&(Counter, String, f64)| {
                    let counter = *counter;
                    let selector = selector.clone();
                    scope.spawn(move || {
                        growth(client, exporter, (counter, &selector), of_node, points)
                    })
                };
                let threads: Vec<_> = batch.iter().map(start).collect();
                threads
                    .into_iter()
                    .map(|thread| {
                        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
                    })
                    .collect()
            });
            for (&&(counter, _, factor), growth) in batch.iter().zip(answers) {
                let growth = growth?;
                self.warnings.extend(growth.warnings);
                let scale = if counter.is_gauge() { factor } else { factor * points.step };
                let mut raise = |port: usize, series: &Series, scale: f64| {
                    for &(time, sample) in
                        series.values.iter().filter(|(_, sample)| sample.0.is_finite())
                    {
                        let at = ((time - points.first) / points.step).round() as usize;
                        if let Some(counts) = table[port].get_mut(at) {
                            counts.set(
                                counter,
                                counts.get(counter).max(Some((sample.0 * scale).round() as u64)),
                            );
                        }
                    }
                };
                for series in &growth.nodes {
                    if let Some(ports) = of_node.get(label(series, &exporter.node)) {
                        for &port in ports {
                            raise(port, series, 0.0);
                        }
                    }
                }
                for series in &growth.ports {
                    if let Some(&port) = places.get(&exporter.key(series)) {
                        raise(port, series, scale);
                    }
                }
            }
        }
        for (key, at) in places {
            for (number, counts) in std::mem::take(&mut table[at])
                .into_iter()
                .enumerate()
                .filter(|(_, counts)| counts.iter().next().is_some())
            {
                let end = points.first + number as f64 * points.step;
                self.builder.step(
                    ports[key],
                    Step::new(Span { start: end - points.step, end }, Witness::Prometheus, counts),
                )?;
            }
        }
        Ok(())
    }
}

/// `increase` would not do: VictoriaMetrics takes the first value of a new series for growth.
fn growth(
    client: &Client,
    exporter: &Exporter,
    (counter, selector): (Counter, &str),
    ports_of_node: &HashMap<&str, Vec<usize>>,
    points: Points,
) -> Result<Growth> {
    let function = if counter.is_gauge() { "max_over_time" } else { "rate" };
    let inner = format!("{function}({selector}[{}ms])", (points.step * 1e3).round());
    let by_port = format!("max by ({}) ({inner})", exporter.labels());
    let of_ports = |query: &str| {
        let answer = client.range(query, points)?;
        Ok(Growth { nodes: Vec::new(), ports: answer.series, warnings: answer.warnings })
    };
    if matches!(
        counter,
        Counter::RxBytes | Counter::TxBytes | Counter::RxPackets | Counter::TxPackets
    ) {
        return of_ports(&by_port);
    }
    // Most ports count nothing, and need not be sent. But one that has no series is not zero.
    let nodes = client.range(&format!("count by ({}) ({by_port})", exporter.node), points)?;
    if nodes.series.is_empty() {
        return Ok(Growth { nodes: Vec::new(), ports: Vec::new(), warnings: nodes.warnings });
    }
    let has_all = |series: &Series| {
        let ports = ports_of_node.get(label(series, &exporter.node)).map_or(0, Vec::len);
        series.values.iter().all(|(_, count)| count.0 >= ports as f64)
    };
    if !nodes.series.iter().all(has_all) {
        return of_ports(&by_port);
    }
    let mut growth = of_ports(&format!("{by_port} > 0"))?;
    // Nor is what is left out of a partial answer.
    if growth.warnings.is_empty() {
        growth.nodes = nodes.series;
    }
    growth.warnings.extend(nodes.warnings);
    Ok(growth)
}

/// "gpu1" of "gpu1:9479".
fn without_tcp_port(instance: &str) -> &str {
    match instance.rsplit_once(':') {
        Some((host, port))
            if port.parse::<u16>().is_ok() && (!host.contains(':') || host.starts_with('[')) =>
        {
            host.trim_matches(['[', ']'])
        }
        _ => instance,
    }
}
