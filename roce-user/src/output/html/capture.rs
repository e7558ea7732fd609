//! One self-contained page about a capture.

use std::io::Write;

use anyhow::Result;
use minijinja::context;
use roce_model::Finding;
use roce_model::flows::{Flow, Traffic};
use roce_model::text::{printable, some_of};
use serde_json::{Value, json};

use super::{cards, charts, render};
use crate::output::CommandOptions;
use crate::output::traffic::in_words;

/// The page stays quick up to here, and says so if there were more.
pub const MAX_FLOWS: usize = 200_000;

const COLUMNS: [&str; 14] = [
    "Source",
    "Destination",
    "Seen at",
    "DSCP",
    "Packets",
    "Bytes",
    "Peak, Gb/s",
    "CE",
    "CE %",
    "CNP",
    "NAK",
    "Resent",
    "Mismarked",
    "CE to CNP, µs",
];

/// `flows` are those for the table, in their order, out of `admitted`.
pub fn write(
    out: impl Write,
    files: &[String],
    traffic: &Traffic,
    findings: &[Finding],
    (flows, admitted): (&[&Flow], usize),
    options: &CommandOptions,
) -> Result<()> {
    let rows = flows.iter().map(|flow| row(flow, files.len() > 1).to_string());
    let values = context! {
        title => some_of(files, 3),
        summary => in_words(&traffic.totals.summary_of_traffic()),
        duration => traffic.duration.map(|duration| format!("{duration:.1?}")),
        findings => cards(findings, options),
        chart => charts::over_time(&traffic.timeline),
        heat_map => charts::heat_map(traffic),
        columns => COLUMNS,
        rows => Vec::from_iter(rows),
        listed => flows.len(),
        admitted,
    };
    render(out, "capture.html", values)
}

/// One value for each of [`COLUMNS`], as JSON for the page's script.
fn row(flow: &Flow, has_several_files: bool) -> Value {
    let (src, dst) = flow.ends();
    let counts = flow.counts();
    let timing = flow.timing.as_deref();
    let sampled = flow.sampling().map(|sampling| format!("(samples, 1:{})", sampling.rate));
    let place = [
        if has_several_files { flow.origin.file.as_ref() } else { None },
        flow.origin.interface.as_ref(),
        sampled.as_ref(),
    ];
    let place =
        place.into_iter().flatten().map(|name| printable(name)).collect::<Vec<_>>().join(" ");
    let for_roce = |value: Option<u64>| if flow.is_roce() { json!(value) } else { json!("") };
    let delay = timing
        .and_then(|timing| timing.incidents().ce_to_cnp.percentiles())
        .map_or(json!(""), |delays| json!(delays.p50.as_micros() as u64));
    let cnp = for_roce(flow.received().map(|received| received.cnp));
    let nak = for_roce(flow.received().and_then(|received| Some(received.naks()?.0)));
    let dscp = flow.marking().map(|(dscp, _)| dscp);
    let peak = timing.and_then(|timing| timing.peak_rate).map(|rate| (rate / 1e6).ceil() / 1e3);
    let ce_percent = (counts.packets() > 0)
        .then(|| (1e5 * counts.ce() as f64 / counts.packets() as f64).round() / 1e3);
    json!([
        src,
        dst,
        place,
        dscp,
        counts.packets(),
        counts.bytes(),
        peak,
        counts.ce(),
        ce_percent,
        cnp,
        nak,
        for_roce(flow.retransmits()),
        counts.mismarked(),
        delay
    ])
}
