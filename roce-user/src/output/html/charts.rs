//! The page's charts, which need no script.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use minijinja::{Value, context};
use roce_model::flows::{Bin, Flow, Overlap, TimeBins, Traffic};

use crate::output::units::scaled;

/// The time axis has so many intervals.
const TICKS: usize = 5;
/// With more, a bar would stand for too few packets to show a rate.
const MOST_BARS: usize = 150;
const MOST_HOSTS: usize = 32;

/// A chart's title, its unit, and what it plots.
type Plot = (&'static str, &'static str, fn(&Bin) -> u64);
const LANES: [Plot; 5] = [
    ("Throughput", "b/s", |bin| bin.bytes.saturating_mul(8)),
    ("CE marks", "/s", |bin| bin.ce),
    ("CNPs", "/s", |bin| bin.cnp),
    ("NAKs", "/s", |bin| bin.nak),
    ("Pause frames", "/s", |bin| bin.pause_frames),
];

/// Each bar is a share of the highest in its lane.
pub fn over_time(over_time: &TimeBins) -> Value {
    let (_, bins) = over_time.bins();
    let merged = bins.len().div_ceil(MOST_BARS).max(1);
    let bar_time = Duration::from_nanos(over_time.bin_width_ns().saturating_mul(merged as u64));
    let lanes = LANES.map(|(title, unit, value)| {
        let sum = |bins: &[Bin]| bins.iter().map(|bin| value(bin) as f64).sum();
        let sums: Vec<f64> = bins.chunks(merged).map(sum).collect();
        let peak = sums.iter().copied().fold(0.0, f64::max);
        context! {
            title,
            peak => (peak > 0.0).then(|| scaled(peak / bar_time.as_secs_f64()) + unit),
            bars => Value::from_iter(sums.iter().map(|sum| sum / peak.max(1.0))),
        }
    });
    let bars = bins.len().div_ceil(merged).max(1);
    let tick = |tick| format!("{:.1?}", bar_time.mul_f64((bars * tick) as f64 / TICKS as f64));
    context! { lanes, ticks => Value::from_iter((0..=TICKS).map(tick)) }
}

/// All that one host sent to another.
#[derive(Default)]
struct HostPair {
    bytes: f64,
    packets: f64,
    ce: f64,
    /// NAKs against it, or else resent packets.
    lost: u64,
    untraced_naks: u64,
    trouble: f64,
}

impl HostPair {
    fn add(&mut self, flow: &Flow) {
        let counts = flow.counts();
        self.packets += counts.packets() as f64;
        self.ce += counts.ce() as f64;
        let resent = flow.retransmits().unwrap_or(0).saturating_sub(flow.disorder().late);
        self.lost += resent.max(flow.received().map_or(0, |received| received.nak));
        self.trouble += flow.trouble() as f64;
    }

    fn values(&self) -> Value {
        let lost = self.lost.max(self.untraced_naks);
        context! {
            bytes => scaled(self.bytes),
            marked => self.ce / self.packets.max(1.0),
            lost => (lost > 0).then(|| scaled(lost as f64)),
        }
    }
}

pub fn heat_map(traffic: &Traffic) -> Value {
    let mut cells: BTreeMap<(IpAddr, IpAddr), HostPair> = BTreeMap::new();
    let mut repeats = traffic.repeats.iter().peekable();
    for (at, flow) in traffic.flows.iter().enumerate() {
        let overlap = repeats.next_if(|repeat| repeat.at == at).and_then(|repeat| repeat.packets);
        let bytes = flow.counts().bytes();
        cells.entry(flow.hosts()).or_default().bytes +=
            bytes.saturating_sub(Overlap::of(overlap, bytes)) as f64;
    }
    // Marks and loss are those of the sighting by which the findings judge each flow.
    for flow in &roce_model::flows::sightings::distinct(&traffic.flows) {
        cells.entry(flow.hosts()).or_default().add(flow);
        // NAKs that were traced to no flow still tell of loss on the way to their sender.
        if let Some(carried) = flow.carried().filter(|carried| carried.nak > 0)
            && flow.received().is_none()
        {
            let (src, dst) = flow.hosts();
            cells.entry((dst, src)).or_default().untraced_naks += carried.nak;
        }
    }
    let worst = |side: fn(&(IpAddr, IpAddr)) -> IpAddr| {
        let mut sums: BTreeMap<IpAddr, (f64, f64)> = BTreeMap::new();
        for (hosts, cell) in &cells {
            let (trouble, bytes) = sums.entry(side(hosts)).or_default();
            *trouble += cell.trouble;
            *bytes += cell.bytes;
        }
        let mut hosts: Vec<IpAddr> = sums.keys().copied().collect();
        hosts.sort_by(|a, b| sums[b].0.total_cmp(&sums[a].0).then(sums[b].1.total_cmp(&sums[a].1)));
        hosts.truncate(MOST_HOSTS);
        hosts.sort();
        hosts
    };
    let senders = worst(|hosts| hosts.0);
    let receivers = worst(|hosts| hosts.1);
    let row = |sender: &IpAddr| {
        let cell = |receiver: &IpAddr| cells.get(&(*sender, *receiver)).map(HostPair::values);
        (sender.to_string(), Value::from_iter(receivers.iter().map(cell)))
    };
    context! {
        most => MOST_HOSTS,
        receivers => Value::from_iter(receivers.iter().map(IpAddr::to_string)),
        rows => Value::from_iter(senders.iter().map(row)),
    }
}
