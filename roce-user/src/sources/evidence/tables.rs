//! The two tables that anything can be exported to: links, and counters.

use std::collections::BTreeSet;
use std::net::IpAddr;

use anyhow::{Context, Result, bail, ensure};
use csv::StringRecord;
use roce_model::Metric;
use roce_model::fabric::{Builder, Counter, Counters, Standing};
use roce_model::text::{printable, some_of};

use super::sheet::{Number, Sheet};

/// Both have these columns.
pub const KEYS: [&str; 2] = ["node", "port"];
const OF_LINKS: [&str; 5] = ["node", "port", "peer", "peer_port", "address"];
const UNKNOWN: [&str; 9] = ["", "-", "?", "n/a", "#n/a", "na", "null", "none", "nan"];
/// Seconds since the epoch lie in here, from 2001 on.
const SECONDS: std::ops::Range<f64> = 1e9..1e10;

pub fn read(name: &str, sheet: Sheet<'_>, builder: &mut Builder) -> Result<()> {
    let mut columns = BTreeSet::new();
    if let Some(twice) =
        sheet.columns.iter().find(|column| !column.is_empty() && !columns.insert(*column))
    {
        bail!("it has the column {} twice: remove one", printable(twice));
    }
    let is_links = sheet.column("peer").is_some() && sheet.column("time").is_none();
    let is_known = |column: &str| match column {
        "" => true,
        _ if is_links => OF_LINKS.contains(&column),
        _ => {
            column == "time"
                || KEYS.contains(&column)
                || Counter::of_column(column).is_some()
                || Metric::named(column).is_some()
        }
    };
    let unknown: Vec<_> = sheet.columns.iter().filter(|column| !is_known(column)).collect();
    if !unknown.is_empty() {
        log::info!("{name}: these columns are passed over: {}", some_of(unknown, 8));
    }
    if is_links { links(&sheet, builder) } else { counters(name, &sheet, builder) }
}

fn cell(row: &StringRecord, column: Option<usize>) -> &str {
    column.and_then(|at| row.get(at)).unwrap_or_default()
}

fn is_unknown(cell: &str) -> bool {
    UNKNOWN.iter().any(|word| word.eq_ignore_ascii_case(cell))
}

/// Nothing is taken from a table before all of it has been read, as half a table would mislead.
fn links(sheet: &Sheet<'_>, builder: &mut Builder) -> Result<()> {
    ensure!(
        sheet.column("peer_port").is_some(),
        "a table of links needs the columns node, port, peer and peer_port"
    );
    let columns = OF_LINKS.map(|name| sheet.column(name));
    let mut rows = Vec::new();
    sheet.each_row(|row| {
        let [node, port, peer, peer_port, addresses] = columns.map(|column| cell(row, column));
        ensure!(!node.is_empty() && !port.is_empty(), "its node or port is empty: fill both in");
        ensure!(peer.is_empty() || !peer_port.is_empty(), "its peer_port is empty: fill it in");
        let address = |text: &str| {
            let bare = text.split('/').next().unwrap_or_default();
            bare.parse::<IpAddr>()
                .map(|address| address.to_canonical())
                .with_context(|| format!("{:?} is no IP address", printable(text)))
        };
        let addresses =
            addresses.split([' ', ',', ';']).filter(|text| !is_unknown(text)).map(address);
        rows.push((
            [node, port, peer, peer_port].map(String::from),
            addresses.collect::<Result<Vec<_>>>()?,
        ));
        Ok(())
    })?;
    for ([node, port, peer, peer_port], addresses) in rows {
        let own = builder.port(&node, &port)?;
        addresses.into_iter().for_each(|address| builder.address(own, address));
        if !peer.is_empty() {
            let other = builder.port(&peer, &peer_port)?;
            builder.link(Standing::Stated, own, other);
        }
    }
    Ok(())
}

fn counters(name: &str, sheet: &Sheet<'_>, builder: &mut Builder) -> Result<()> {
    ensure!(
        sheet.column("time").is_some(),
        "a table needs the column time for counters, or peer and peer_port for links"
    );
    let [time, node, port] = ["time", "node", "port"].map(|name| sheet.column(name));
    let known = sheet
        .columns
        .iter()
        .enumerate()
        .filter_map(|(at, column)| Some((at, Counter::of_column(column)?)));
    let known: Vec<(usize, (Counter, f64))> = known.collect();
    ensure!(!known.is_empty(), "it has no counter, such as tx_bytes, rx_pause_us or ecn_marked");
    let mut rounded = BTreeSet::new();
    let mut rows = Vec::new();
    sheet.each_row(|row| {
        ensure!(
            !cell(row, node).is_empty() && !cell(row, port).is_empty(),
            "its node or port is empty: fill both in"
        );
        let mut counters = Counters::default();
        for &(at, (counter, factor)) in &known {
            let text = cell(row, Some(at));
            let value = match sheet.number(text) {
                Some(Number::Exact(exact)) if factor == 1.0 => exact,
                Some(Number::Exact(exact)) => (exact as f64 * factor) as u64,
                Some(Number::Rounded(_)) if !counter.is_gauge() => {
                    rounded.insert(&*sheet.columns[at]);
                    continue;
                }
                Some(Number::Fraction(value) | Number::Rounded(value)) => {
                    (value * factor).round() as u64
                }
                None if is_unknown(text) => continue,
                None => bail!(
                    "{} is {:?}: give a number, or leave it empty",
                    sheet.columns[at],
                    printable(text)
                ),
            };
            counters.set(counter, Some(value));
        }
        rows.push((
            builder.port(cell(row, node), cell(row, port))?,
            seconds(sheet, cell(row, time))?,
            counters,
        ));
        Ok(())
    })?;
    if !rounded.is_empty() {
        let columns = some_of(rounded, 4);
        builder.unseen.push(format!("In {name}, {columns}: a spreadsheet has rounded them, as in 8.57E+12. Format them as whole numbers."));
    }
    rows.into_iter().try_for_each(|(port, time, counters)| builder.reading(port, time, counters))
}

fn seconds(sheet: &Sheet<'_>, text: &str) -> Result<f64> {
    let help = || {
        format!(
            "the time {:?} cannot be read: give seconds since the epoch, or the like of 2026-12-25 03:10:00",
            printable(text)
        )
    };
    let value = match sheet.number(text) {
        Some(Number::Exact(whole)) => whole as f64,
        Some(Number::Fraction(value)) => value,
        Some(Number::Rounded(_)) => {
            bail!("a spreadsheet has rounded the time {text}: format it as a number with decimals")
        }
        None => return super::moment(text).with_context(help),
    };
    // Exports also count in milliseconds, microseconds or nanoseconds.
    let scaled = [1e3, 1e6, 1e9]
        .map(|unit| value / unit)
        .into_iter()
        .find(|scaled| SECONDS.contains(scaled));
    Ok(scaled.unwrap_or(value))
}
