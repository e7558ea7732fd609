//! One self-contained page about a capture.

mod charts;
mod file;
pub mod why;

use std::io::{self, Write};

use roce_model::Finding;
use roce_model::flows::{Flow, Traffic};
use roce_model::listing::abridge;
use roce_model::text::{printable, some_of};
use serde_json::{Value, json};

pub use self::file::PageFile;
use super::traffic::in_words;

/// The page stays quick up to here, and says so if there were more.
pub const MAX_FLOWS: usize = 200_000;

const COLUMNS: [&str; 13] = [
    "Source",
    "Destination",
    "Seen at",
    "DSCP",
    "Packets",
    "Bytes",
    "Peak bit/s",
    "CE",
    "CNP",
    "NAK",
    "Resent",
    "Mismarked",
    "CE to CNP, µs",
];

fn escape(text: &str) -> String {
    printable(text)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}

/// `flows` are those for the table, in their order, out of `admitted`.
pub fn write(
    mut out: impl Write,
    files: &[String],
    traffic: &Traffic,
    findings: &[Finding],
    (flows, admitted): (&[&Flow], usize),
) -> io::Result<()> {
    let title = escape(&some_of(files, 3));
    let duration =
        traffic.duration.map_or(String::new(), |duration| format!(" Over {duration:.1?}."));
    let findings: String = if findings.is_empty() {
        "<p>None, in what this capture shows.</p>".into()
    } else {
        abridge(findings).iter().map(finding).collect()
    };
    let left_out = if flows.len() < admitted {
        format!(
            "<p>The first {} of {admitted}; <code>--format csv</code> has them all.</p>",
            flows.len()
        )
    } else {
        String::new()
    };
    let header: String =
        COLUMNS.iter().map(|title| format!("<th><button>{title}</button></th>")).collect();
    write!(
        out,
        r#"<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<title>rocemark: {title}</title><style>{style}</style>
<h1>{title}</h1><p>{summary}{duration}</p>
<h2>Findings</h2>{findings}
<h2>Over time</h2>{timeline}
<h2>Senders by receivers</h2>{heat_map}
<h2>Flows</h2>{left_out}
<p><input id="filter" type="search" placeholder="Filter by address or QP" aria-label="Filter">
<button id="previous">Previous</button> <button id="next">Next</button>
<span id="position"></span></p>
<div class="wide"><table id="flows"><thead><tr>{header}</tr></thead><tbody id="rows"></tbody></table></div>
<p class="faint">ADDRESS#QP names a queue pair. CNP and NAK are those that came back against the flow.
? is unknown. Made by rocemark {version}.</p>
<script id="data" type="application/json">["#,
        style = include_str!("report.css"),
        summary = in_words(&traffic.totals.summary_of_traffic()),
        timeline = charts::timeline(&traffic.timeline),
        heat_map = charts::heat_map(traffic),
        version = env!("CARGO_PKG_VERSION"),
    )?;
    for (at, flow) in flows.iter().enumerate() {
        // No name can then end the script element.
        write!(
            out,
            "{}{}",
            if at == 0 { "" } else { "," },
            row(flow, files.len() > 1).to_string().replace('<', "\\u003c")
        )?;
    }
    write!(out, "]</script>\n<script>{}</script></html>\n", include_str!("report.js"))?;
    out.flush()
}

fn finding(finding: &Finding) -> String {
    let line = |label: &str, text: &Option<String>| {
        text.as_ref().map_or(String::new(), |text| {
            format!("<p><span class=\"faint\">{label}:</span> {}</p>", escape(text))
        })
    };
    let status = finding.status.name();
    let id = finding.kind.id;
    let subject = escape(&finding.subject);
    let message = escape(&finding.message);
    format!(
        "<div class=\"finding {status}\"><h3><span>{status}</span> {id}: \
         {subject}</h3><p>{message}</p>{}{}</div>",
        line("Likely cause", &finding.cause),
        line("Next step", &finding.fix.as_ref().map(ToString::to_string))
    )
}

fn row(flow: &Flow, has_several_files: bool) -> Value {
    let (src, dst) = flow.ends();
    let counts = &flow.reading.counts;
    let timing = flow.timing.as_deref();
    let sampled = flow.sampling.as_ref().map(|sampling| format!("(samples, 1:{})", sampling.rate));
    let place = [
        if has_several_files { flow.origin.file.as_ref() } else { None },
        flow.origin.interface.as_ref(),
        sampled.as_ref(),
    ];
    let place =
        place.into_iter().flatten().map(|name| printable(name)).collect::<Vec<_>>().join(" ");
    let for_roce = |value: Option<u64>| if flow.is_roce() { json!(value) } else { json!("") };
    let delay = timing
        .and_then(|timing| timing.ce_to_cnp.percentiles())
        .map_or(json!(""), |delays| json!(delays.p50.as_micros() as u64));
    let cnp = for_roce(flow.received.map(|received| received.cnp));
    let nak = for_roce(flow.received.and_then(|received| Some(received.naks()?.0)));
    let dscp = flow.marking().map(|(dscp, _)| dscp);
    let peak = timing.and_then(|timing| timing.peak_rate).map(|rate| rate as u64);
    json!([
        src,
        dst,
        place,
        dscp,
        counts.packets(),
        counts.bytes(),
        peak,
        counts.ce(),
        cnp,
        nak,
        for_roce(flow.retransmits()),
        counts.mismarked(),
        delay
    ])
}
