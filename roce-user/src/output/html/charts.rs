//! The page's charts, which need no script.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use roce_model::flows::{Bin, Flow, Overlap, TimeBins, Traffic};

use crate::output::units::scaled;

const LEFT: usize = 130;
const WIDTH: usize = 860;
const LANE: usize = 62;
/// With more, a bar would stand for too few packets to show a rate.
const MOST_BARS: usize = 150;
const MOST_HOSTS: usize = 32;

type Lane = (&'static str, &'static str, fn(&Bin) -> u64);
const LANES: [Lane; 5] = [
    ("Throughput", "bit/s", |bin| bin.bytes.saturating_mul(8)),
    ("CE marks", "/s", |bin| bin.ce),
    ("CNPs", "/s", |bin| bin.cnp),
    ("NAKs", "/s", |bin| bin.nak),
    ("Pause frames", "/s", |bin| bin.pause_frames),
];

pub fn timeline(timeline: &TimeBins) -> String {
    let (_, bins) = timeline.bins();
    let merged = bins.len().div_ceil(MOST_BARS).max(1);
    let bar_time = Duration::from_nanos(timeline.bin_width_ns().saturating_mul(merged as u64));
    let bars = bins.len().div_ceil(merged).max(1);
    let bottom = LANES.len() * LANE;
    let mut svg = format!(
        r#"<svg viewBox="0 0 {} {}" role="img" aria-label="Traffic and its signals over time">"#,
        LEFT + WIDTH + 30,
        bottom + 24
    );
    for (lane, (title, unit, value)) in LANES.into_iter().enumerate() {
        let values: Vec<f64> = bins
            .chunks(merged)
            .map(|bins| bins.iter().map(|bin| value(bin) as f64).sum())
            .collect();
        let peak = values.iter().copied().fold(0.0, f64::max);
        let base = (lane + 1) * LANE;
        let note = if peak == 0.0 {
            "none".into()
        } else {
            format!("up to {}{unit}", scaled(peak / bar_time.as_secs_f64()))
        };
        let step = WIDTH as f64 / bars as f64;
        let outline: String = values
            .iter()
            .map(|value| {
                format!(
                    "V{:.1}h{step:.2}",
                    base as f64 - (LANE - 10) as f64 * value / peak.max(1.0)
                )
            })
            .collect();
        svg += &format!(
            r#"<text x="0" y="{}">{title}</text><text class="faint" x="0" y="{}">{note}</text>"#,
            base - 28,
            base - 12
        );
        svg += &format!(
            r#"<path class="lane{lane}" d="M{LEFT} {base}{outline}V{base}Z"/><path class="axis" d="M{LEFT} {base}h{WIDTH}"/>"#
        );
    }
    for tick in 0..=5 {
        let x = LEFT + WIDTH * tick / 5;
        let time = bar_time.mul_f64((bars * tick) as f64 / 5.0);
        svg += &format!(
            r#"<path class="axis" d="M{x} 0V{}"/><text class="faint" text-anchor="middle" x="{x}" y="{}">{time:.1?}</text>"#,
            bottom + 4,
            bottom + 18
        );
    }
    svg + "</svg>"
}

/// All that one host sent to another.
#[derive(Default)]
struct Cell {
    bytes: f64,
    packets: f64,
    ce: f64,
    /// NAKs against it, or else resent packets.
    lost: u64,
    untraced_naks: u64,
    trouble: f64,
}

impl Cell {
    fn add(&mut self, flow: &Flow) {
        let counts = &flow.reading.counts;
        self.packets += counts.packets() as f64;
        self.ce += counts.ce() as f64;
        let resent = flow.retransmits().unwrap_or(0).saturating_sub(flow.disorder().late);
        self.lost += resent.max(flow.received.map_or(0, |received| received.nak));
        self.trouble += flow.trouble() as f64;
    }

    fn html(&self, title: &str) -> String {
        let marked = self.ce / self.packets.max(1.0);
        let mut notes = String::new();
        let mut colour = "128,128,128,0.08".to_owned();
        if self.ce > 0.0 {
            notes += &format!("<b>{:.1}% CE</b>", 100.0 * marked);
            colour = format!("245,158,11,{:.2}", 0.15 + 0.5 * marked.sqrt());
        }
        let lost = self.lost.max(self.untraced_naks);
        if lost > 0 {
            notes += &format!("<b>{} lost or resent</b>", scaled(lost as f64));
            colour = "239,68,68,0.45".into();
        }
        let bytes = scaled(self.bytes);
        format!(r#"<td style="background:rgba({colour})" title="{title}">{bytes}B{notes}</td>"#)
    }
}

pub fn heat_map(traffic: &Traffic) -> String {
    let mut cells: BTreeMap<(IpAddr, IpAddr), Cell> = BTreeMap::new();
    let mut repeats = traffic.repeats.iter().peekable();
    for (at, flow) in traffic.flows.iter().enumerate() {
        let overlap = repeats.next_if(|repeat| repeat.at == at).and_then(|repeat| repeat.packets);
        let bytes = flow.reading.counts.bytes();
        cells.entry(flow.hosts()).or_default().bytes +=
            bytes.saturating_sub(Overlap::of(overlap, bytes)) as f64;
    }
    // Marks and loss are those of the sighting by which the findings judge each flow.
    for flow in &roce_model::flows::sightings::distinct(&traffic.flows) {
        cells.entry(flow.hosts()).or_default().add(flow);
        // NAKs that were traced to no flow still tell of loss on the way to their sender.
        if let Some(carried) = flow.carried().filter(|carried| carried.nak > 0)
            && flow.received.is_none()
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
    let cell = |sender, receiver| match cells.get(&(sender, receiver)) {
        None => "<td></td>".into(),
        Some(cell) => cell.html(&format!("{sender} to {receiver}")),
    };
    let header: String = receivers.iter().map(|receiver| format!("<th>{receiver}</th>")).collect();
    let rows: String = senders
        .iter()
        .map(|&sender| {
            format!(
                "<tr><th>{sender}</th>{}</tr>",
                receivers.iter().map(|&receiver| cell(sender, receiver)).collect::<String>()
            )
        })
        .collect();
    format!(
        r#"<p class="faint">From each row to each column: red for loss, amber for CE marks. It shows up to {MOST_HOSTS} hosts, the most troubled and then the busiest.</p><div class="wide"><table class="heat"><tr><td></td>{header}</tr>{rows}</table></div>"#
    )
}
