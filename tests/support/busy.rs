//! The hosts of the simulated busy clusters, as their agents would read them.

use std::collections::BTreeMap;
use std::path::Path;

use roce_model::host::vocabulary::{Holder, WORD_COUNTERS};
use roce_model::host::{Netdev, Port, Raw};
use roce_model::{Metric, MetricColumn};

use super::dice::Dice;
use super::*;

pub const SECONDS_TO_PAGE: f64 = 120.0;
/// So few events between two readings come one by one, whether the port is busy or not.
const STRAY: u64 = 5;
const PRIORITY: &str = "3";
const MARKS_AND_PAUSES: [Metric; 7] = [
    Metric::CeReceived,
    Metric::CnpSent,
    Metric::CnpHandled,
    Metric::RxPause,
    Metric::TxPause,
    Metric::RxPauseUs,
    Metric::TxPauseUs,
];

#[derive(Clone)]
pub struct BusyHosts {
    pub name: String,
    pub truth: Value,
    /// Each host's readings, in the order of time.
    pub hosts: BTreeMap<String, Vec<HostReading>>,
}

#[derive(Clone)]
pub struct HostReading {
    pub time: f64,
    pub ports: Vec<PortReading>,
}

#[derive(Clone)]
pub struct PortReading {
    pub device: String,
    pub gigabits: u64,
    pub counters: BTreeMap<Metric, u64>,
}

impl BusyHosts {
    /// `ROCEMARK_BUSY` names another folder of such scenarios.
    fn folder() -> PathBuf {
        std::env::var_os("ROCEMARK_BUSY").map_or_else(|| project("tests/data/busy"), PathBuf::from)
    }

    fn truth_of(name: &str) -> Option<Value> {
        let truth = std::fs::read(Self::folder().join(name).join("truth.json")).ok()?;
        Some(serde_json::from_slice(&truth).unwrap())
    }

    fn those(are_healthy: bool) -> Vec<Self> {
        let folders = files_in(&Self::folder());
        let names = folders.iter().filter_map(|it| Path::new(it).file_name()?.to_str());
        let is_wanted = |truth: Value| (truth["causes"] == json!([])) == are_healthy;
        names.filter(|name| Self::truth_of(name).is_some_and(is_wanted)).map(Self::named).collect()
    }

    pub fn healthy() -> Vec<Self> {
        Self::those(true)
    }

    pub fn faulty() -> Vec<Self> {
        Self::those(false)
    }

    pub fn named(name: &str) -> Self {
        let table = decompressed(&Self::folder().join(name).join("counters.csv.zst"));
        let mut table = csv::Reader::from_reader(&table[..]);
        let header = table.headers().unwrap().clone();
        let [time, node, port, speed, of_hosts] =
            ["time", "node", "port", "speed_gbps", "ce_received"]
                .map(|name| header.iter().position(|column| column == name).unwrap());
        let metric = |column| Some(MetricColumn::named(column)?.metric);
        let metrics = Vec::from_iter(header.iter().map(metric));
        let mut hosts: BTreeMap<String, Vec<HostReading>> = BTreeMap::new();
        for row in table.records().map(Result::unwrap).filter(|row| !row[of_hosts].is_empty()) {
            let readings = hosts.entry(row[node].into()).or_default();
            let time = row[time].parse().unwrap();
            if readings.last().is_none_or(|last| last.time != time) {
                readings.push(HostReading { time, ports: Vec::new() });
            }
            let counters = metrics.iter().zip(&row).filter_map(|(metric, cell)| {
                Some((metric.filter(|it| *it != Metric::SpeedMbps)?, cell.parse().ok()?))
            });
            readings.last_mut().unwrap().ports.push(PortReading {
                device: row[port].into(),
                gigabits: row[speed].parse().unwrap(),
                counters: counters.collect(),
            });
        }
        Self { name: name.into(), truth: Self::truth_of(name).unwrap(), hosts }
    }

    pub fn with_twice_the_marks_and_pauses(mut self) -> Self {
        let ports = self.hosts.values_mut().flatten().flat_map(|reading| &mut reading.ports);
        for (metric, count) in ports.flat_map(|port| &mut port.counters) {
            if MARKS_AND_PAUSES.contains(metric) {
                *count *= 2;
            }
        }
        self
    }

    /// The id of each planted cause that a host can see, and that host.
    pub fn faults_at_hosts(&self) -> Vec<(&str, &str)> {
        let causes = self.truth["causes"].as_array().unwrap().iter();
        let at_hosts = causes.filter(|cause| cause["hosts_can_place"] == true).map(|cause| {
            let host = if cause["id"] == "incast" { "peer" } else { "node" };
            (cause["id"].as_str().unwrap(), cause[host].as_str().unwrap())
        });
        at_hosts.collect()
    }

    /// When one of the truth's `fault_spans` begins.
    pub fn fault_start(&self, span: usize) -> f64 {
        self.truth["fault_spans"][span][0].as_f64().unwrap()
    }
}

impl PortReading {
    pub fn netdev(&self) -> String {
        format!("e{}", self.device)
    }

    pub fn port(&self) -> Port {
        Port {
            device: self.device.clone(),
            port: 1,
            state: Some(Port::ACTIVE.into()),
            rate: Some(format!("{} Gb/sec (4X)", self.gigabits)),
            driver: Some("mlx5_core".into()),
            firmware: Some("28.39.1002".into()),
            links: vec![Netdev { name: self.netdev(), ..Netdev::default() }],
            ..Port::default()
        }
    }

    /// Under mlx5's own names. Those of the netdev are behind its name and a slash.
    pub fn raw(&self) -> Raw {
        let named = |(&metric, &count): (&Metric, &u64)| match mlx5_name(metric) {
            (Holder::Netdev, name) => {
                (format!("{}/{}", self.netdev(), name.replace('#', PRIORITY)), count)
            }
            (_, name) if WORD_COUNTERS.contains(&name) => (name.into(), count / 4),
            (_, name) => (name.into(), count),
        };
        self.counters.iter().map(named).collect()
    }
}

fn mlx5_name(metric: Metric) -> (Holder, &'static str) {
    match metric {
        Metric::RxBytes => (Holder::Device, "port_rcv_data"),
        Metric::TxBytes => (Holder::Device, "port_xmit_data"),
        Metric::RxPackets => (Holder::Device, "port_rcv_packets"),
        Metric::TxPackets => (Holder::Device, "port_xmit_packets"),
        Metric::CeReceived => (Holder::Device, "np_ecn_marked_roce_packets"),
        Metric::CnpSent => (Holder::Device, "np_cnp_sent"),
        Metric::CnpHandled => (Holder::Device, "rp_cnp_handled"),
        Metric::OutOfSequence => (Holder::Device, "out_of_sequence"),
        Metric::NakReceived => (Holder::Device, "packet_seq_err"),
        Metric::AckTimeouts => (Holder::Device, "local_ack_timeout_err"),
        Metric::RxPause => (Holder::Netdev, "rx_prio#_pause"),
        Metric::TxPause => (Holder::Netdev, "tx_prio#_pause"),
        Metric::RxPauseUs => (Holder::Netdev, "rx_prio#_pause_duration"),
        Metric::TxPauseUs => (Holder::Netdev, "tx_prio#_pause_duration"),
        Metric::CrcErrors => (Holder::Netdev, "rx_crc_errors_phy"),
        Metric::LinkDowns => (Holder::Netdev, "link_down_events_phy"),
        other => panic!("no host of these clusters counts {other:?}"),
    }
}

/// A reading each second, with the traffic in bursts as a training step has it.
pub fn in_bursts(readings: &[HostReading]) -> Vec<HostReading> {
    let mut dice = Dice(readings[0].time.to_bits());
    let mut all = vec![readings[0].clone()];
    for [before, after] in readings.array_windows() {
        let seconds = (after.time - before.time).round() as usize;
        let ports = before.ports.iter().zip(&after.ports);
        let mut ports = Vec::from_iter(
            ports.map(|(before, after)| each_second(before, after, seconds, &mut dice).into_iter()),
        );
        all.extend((1..=seconds).map(|second| HostReading {
            time: before.time + (after.time - before.time) * second as f64 / seconds as f64,
            ports: ports.iter_mut().map(|port| port.next().unwrap()).collect(),
        }));
    }
    all
}

/// A port is busy in a quarter of the seconds, or in as many as its speed takes.
fn each_second(
    before: &PortReading,
    after: &PortReading,
    seconds: usize,
    dice: &mut Dice,
) -> Vec<PortReading> {
    let was_reset = after.counters.iter().any(|(metric, count)| *count < before.counters[metric]);
    let first = |metric: &Metric| if was_reset { 0 } else { before.counters[metric] };
    let growth = |metric: &Metric| after.counters[metric] - first(metric);
    let bytes = growth(&Metric::RxBytes).max(growth(&Metric::TxBytes));
    let on_the_wire = bytes.div_ceil(125_000_000 * after.gigabits.max(1)) as usize;
    let bursts = seconds.div_ceil(4).max(on_the_wire).min(seconds);
    let mut all = vec![after.clone(); seconds];
    for metric in after.counters.keys() {
        let growth = growth(metric);
        let strays =
            (growth <= STRAY).then(|| Vec::from_iter((0..growth).map(|_| dice.below(seconds))));
        for (second, reading) in all.iter_mut().enumerate() {
            let so_far = match &strays {
                Some(strays) => strays.iter().filter(|at| **at <= second).count() as u64,
                None => growth * ((second + 1) * bursts / seconds) as u64 / bursts as u64,
            };
            reading.counters.insert(*metric, first(metric) + so_far);
        }
    }
    all
}
