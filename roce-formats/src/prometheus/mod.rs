//! A fleet's counters and links from Prometheus: the agents' own, and those of the site's switches.
//!
//! Most counters stand still on most ports. So each is first asked for by node, which tells who has
//! it, and by port only where it grew.

mod client;
mod exporters;
mod route;

use std::collections::{BTreeSet, HashMap};
use std::panic::resume_unwind;

use anyhow::{Result, ensure};
use roce_model::policy::Policy;
use roce_model::timeline::{Builder, LinkTrust, PortHandle, Role, StepSource};
use roce_model::{Gap, Metric, Span, Values};

pub use self::client::Client;
use self::client::{Points, TimeSeries};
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
    let mut reader = FleetReader {
        client,
        span,
        priority: policy.roce.priority,
        builder,
        warnings: BTreeSet::new(),
    };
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
    reader.builder.gaps.extend(reader.warnings.iter().take(3).map(|warning| Gap::PartialAnswer {
        why: warning[..warning.floor_char_boundary(200)].into(),
    }));
    Ok(())
}

/// By the values of an exporter's labels for the node and the port.
type PortsByLabels = HashMap<(String, String), PortHandle>;

struct FleetReader<'a> {
    client: &'a Client,
    span: Span,
    priority: u8,
    builder: &'a mut Builder,
    warnings: BTreeSet<String>,
}

/// What one counter did: the nodes on all of whose ports it is zero, unless `ports` says otherwise.
struct Growth {
    nodes: Vec<TimeSeries>,
    ports: Vec<TimeSeries>,
    warnings: Vec<String>,
}

fn label<'s>(series: &'s TimeSeries, name: &str) -> &'s str {
    series.labels.get(name).map_or("", String::as_str)
}

impl FleetReader<'_> {
    /// The latest value of each series, with only these labels.
    fn latest(&mut self, selector: &str, labels: &str) -> Result<Vec<TimeSeries>> {
        self.over_the_span(|range| format!("max by ({labels}) (last_over_time({selector}{range}))"))
    }

    /// Puts one `query`, which is given the range that covers the whole span.
    fn over_the_span(&mut self, query: impl Fn(&str) -> String) -> Result<Vec<TimeSeries>> {
        let seconds = self.span.seconds().ceil();
        let points = Points { first: self.span.end, step: seconds, count: 1 };
        let answer = self.client.range(&query(&format!("[{seconds}s]")), points)?;
        self.warnings.extend(answer.warnings);
        Ok(answer.series)
    }

    /// Declares the exporter's ports, with their speeds and neighbours.
    fn ports(&mut self, exporter: &Exporter) -> Result<PortsByLabels> {
        let own = exporter.labels();
        let mut ports = PortsByLabels::new();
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
                    self.builder.link(LinkTrust::Heard, port, other);
                }
            }
        }
        if let Some((_, selector, factor)) = exporter.speed() {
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
        series: &TimeSeries,
        ports: &mut PortsByLabels,
    ) -> Result<Option<PortHandle>> {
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

    /// Speeds seldom change, and then the latest stand for the whole span.
    fn has_changing_speed(&mut self, exporter: &Exporter) -> Result<bool> {
        let Some((_, selector, _)) = exporter.speed() else { return Ok(false) };
        let changed =
            self.over_the_span(|range| format!("stddev_over_time({selector}{range}) > 0"))?;
        Ok(!changed.is_empty())
    }

    fn counters(
        &mut self,
        exporter: &Exporter,
        ports: &PortsByLabels,
        points: Points,
    ) -> Result<()> {
        let mut port_counts: HashMap<&str, usize> = HashMap::new();
        ports.keys().for_each(|(node, _)| *port_counts.entry(node).or_default() += 1);
        let has_speeds = self.has_changing_speed(exporter)?;
        let mut wanted: Vec<_> = exporter.counters.iter().collect();
        wanted.retain(|(metric, ..)| has_speeds || *metric != Metric::SpeedMbps);
        wanted.sort_by_key(|(metric, ..)| *metric);
        let mut answers = Vec::new();
        for batch in wanted.chunks(QUERIES_AT_ONCE) {
            let (client, port_counts) = (self.client, &port_counts);
            std::thread::scope(|scope| {
                let threads = batch.iter().map(|(metric, selector, _)| {
                    scope.spawn(move || {
                        growth(client, exporter, (*metric, selector), port_counts, points)
                    })
                });
                for thread in Vec::from_iter(threads) {
                    answers.push(thread.join().unwrap_or_else(|panic| resume_unwind(panic))?);
                }
                anyhow::Ok(())
            })?;
        }

        // The series that tell of each node and port, with their metrics and factors.
        let mut of_nodes: HashMap<&str, Vec<_>> = HashMap::new();
        let mut of_ports: HashMap<_, Vec<_>> = HashMap::new();
        for (&&(metric, _, factor), growth) in wanted.iter().zip(&answers) {
            self.warnings.extend(growth.warnings.iter().cloned());
            let column = metric.for_priority(self.priority);
            let scale = if metric.is_gauge() { factor } else { factor * points.step };
            for series in &growth.nodes {
                let node = label(series, &exporter.node);
                of_nodes.entry(node).or_default().push((column, series, 0.0));
            }
            for series in &growth.ports {
                of_ports.entry(exporter.key(series)).or_default().push((column, series, scale));
            }
        }
        for (key, &port) in ports {
            let mut steps = vec![Values::default(); points.count];
            let all = of_nodes.get(&*key.0).into_iter().chain(of_ports.get(key)).flatten();
            for &(column, series, scale) in all {
                for (time, sample) in series.values.iter().filter(|(_, it)| it.0.is_finite()) {
                    let at = ((time - points.first) / points.step).round() as usize;
                    if let Some(counts) = steps.get_mut(at) {
                        counts.set(column, Some((sample.0 * scale).round() as u64));
                    }
                }
            }
            for (number, counts) in steps.iter().enumerate().filter(|(_, it)| !it.is_empty()) {
                let end = points.first + number as f64 * points.step;
                let span = Span { start: end - points.step, end };
                self.builder.step(port, StepSource::Prometheus, span, points.step, counts)?;
            }
        }
        Ok(())
    }
}

/// `increase` would not do: VictoriaMetrics takes the first value of a new series for growth.
fn growth(
    client: &Client,
    exporter: &Exporter,
    (metric, selector): (Metric, &str),
    port_counts: &HashMap<&str, usize>,
    points: Points,
) -> Result<Growth> {
    use Metric::{RxBytes, RxPackets, SpeedMbps, TxBytes, TxPackets};
    let function = match metric {
        SpeedMbps => "last_over_time",
        _ if metric.is_gauge() => "max_over_time",
        _ => "rate",
    };
    let inner = format!("{function}({selector}[{}ms])", (points.step * 1e3).round());
    let by_port = format!("max by ({}) ({inner})", exporter.labels());
    let of_ports = |query: &str| {
        let answer = client.range(query, points)?;
        Ok(Growth { nodes: Vec::new(), ports: answer.series, warnings: answer.warnings })
    };
    if matches!(metric, RxBytes | TxBytes | RxPackets | TxPackets | SpeedMbps) {
        return of_ports(&by_port);
    }
    // Most ports count nothing, and need not be sent. But one that has no series is not zero.
    let nodes = client.range(&format!("count by ({}) ({by_port})", exporter.node), points)?;
    if nodes.series.is_empty() {
        return Ok(Growth { nodes: Vec::new(), ports: Vec::new(), warnings: nodes.warnings });
    }
    let has_all = |series: &TimeSeries| {
        let ports = port_counts.get(label(series, &exporter.node)).copied().unwrap_or(0);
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
