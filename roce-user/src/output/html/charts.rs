//! The page's charts, which need no script.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use roce_model::flows::{Bin, Flow, Timeline};

use crate::output::units::scaled;

const LEFT: usize = 130;
const WIDTH: usize = 860;
const LANE: usize = 62;
/// With more, a bar would stand for too few packets to show a rate.
const MOST_BARS: usize = 150;
const MOST_HOSTS: usize = 24;

type Lane = (&'static str, &'static str, fn(&Bin) -> u64);
const LANES: [Lane; 5] = [
    ("Throughput", "bit/s", |bin| bin.bytes.saturating_mul(8)),
    ("CE marks", "/s", |bin| bin.ce),
    ("CNPs", "/s", |bin| bin.cnp),
    ("NAKs", "/s", |bin| bin.nak),
    ("Pause frames", "/s", |bin| bin.pause_frames),
];

pub fn timeline(timeline: &Timeline) -> String {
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

pub fn heat_map(flows: &[Flow]) -> String {
    // Bytes, packets and CE marks.
    let mut cells: BTreeMap<(IpAddr, IpAddr), [f64; 3]> = BTreeMap::new();
    for flow in flows {
        let cell = cells.entry(flow.hosts()).or_default();
        let counts = &flow.reading.counts;
        cell.iter_mut()
            .zip([counts.bytes(), counts.packets(), counts.ce()])
            .for_each(|(sum, count)| *sum += count as f64);
    }
    let busiest = |side: fn(&(IpAddr, IpAddr)) -> IpAddr| {
        let mut bytes: BTreeMap<IpAddr, f64> = BTreeMap::new();
        cells.iter().for_each(|(hosts, cell)| *bytes.entry(side(hosts)).or_default() += cell[0]);
        let mut hosts: Vec<IpAddr> = bytes.keys().copied().collect();
        hosts.sort_by(|a, b| bytes[b].total_cmp(&bytes[a]));
        hosts.truncate(MOST_HOSTS);
        hosts.sort();
        hosts
    };
    let (senders, receivers) = (busiest(|hosts| hosts.0), busiest(|hosts| hosts.1));
    let most = cells.values().map(|cell| cell[0]).fold(1.0, f64::max);
    let cell = |sender, receiver| match cells.get(&(sender, receiver)) {
        None => "<td></td>".into(),
        Some([bytes, packets, ce]) => {
            let marks = if *ce > 0.0 {
                format!("<b>{:.1}% CE</b>", 100.0 * ce / packets)
            } else {
                String::new()
            };
            format!(
                r#"<td style="background:rgba(59,130,246,{:.2})" title="{sender} to {receiver}">{}B{marks}</td>"#,
                0.06 + 0.5 * bytes / most,
                scaled(*bytes)
            )
        }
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
        r#"<p class="faint">Bytes from each row to each column, for up to {MOST_HOSTS} of the busiest hosts.</p><div class="wide"><table class="heat"><tr><td></td>{header}</tr>{rows}</table></div>"#
    )
}
