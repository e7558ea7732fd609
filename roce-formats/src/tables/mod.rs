//! The two tables that anything can be exported to: links, and counters.

mod counters;
mod numbers;
mod sheet;

use std::collections::BTreeSet;
use std::net::IpAddr;

use anyhow::{Context, Result, bail, ensure};
use csv::StringRecord;
use roce_model::MetricColumn;
use roce_model::text::{printable, some_of};
use roce_model::timeline::{Builder, LinkTrust};

use self::sheet::{Sheet, bare, has_digit};

/// Both have these columns.
const KEYS: [&str; 2] = ["node", "port"];
const OF_LINKS: [&str; 5] = ["node", "port", "peer", "peer_port", "address"];
/// Of one port, as many as mlx5 has GIDs.
const MAX_ADDRESSES: usize = 256;
const UNKNOWN: [&str; 9] = ["", "-", "?", "n/a", "#n/a", "na", "null", "none", "nan"];
/// What spreadsheets call a row that sums up others.
const TOTALS: [&str; 9] =
    ["all", "total", "totals", "subtotal", "grand total", "sum", "average", "avg", "mean"];

pub(crate) fn is_table(text: &str) -> bool {
    Sheet::find(text, &KEYS).is_some()
}

/// Pauses and discards in a table are those of RoCE's `priority`.
pub fn read(name: &str, text: &str, priority: u8, builder: &mut Builder) -> Result<()> {
    let sheet = Sheet::find(text, &KEYS).context("it has no header with node and port")?;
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
        _ => column == "time" || KEYS.contains(&column) || MetricColumn::named(column).is_some(),
    };
    let unknown: Vec<_> = sheet.columns.iter().filter(|column| !is_known(column)).collect();
    if !unknown.is_empty() {
        log::info!("{name}: these columns are passed over: {}", some_of(unknown, 8));
    }
    if is_links { links(&sheet, builder) } else { counters::read(name, &sheet, priority, builder) }
}

fn cell(row: &StringRecord, column: Option<usize>) -> &str {
    column.and_then(|at| row.get(at)).map_or("", bare)
}

fn is_unknown(cell: &str) -> bool {
    UNKNOWN.iter().any(|word| word.eq_ignore_ascii_case(cell))
}

/// Whether a row is named as a total: in its first cell, or in place of its node or port.
fn is_total(row: &StringRecord, node: &str, port: &str) -> bool {
    let first = row.iter().find(|cell| !cell.is_empty()).map_or("", bare);
    let is_word = |cell: &str| {
        let cell = cell.trim_end_matches(':');
        TOTALS.iter().any(|word| word.eq_ignore_ascii_case(cell))
    };
    // A pivot table's "gpu1 Total" has no port.
    let has_word = |cell: &str| cell.split(' ').any(is_word);
    is_word(node) || is_word(port) || port.is_empty() && (has_word(first) || has_word(node))
}

/// Nothing is taken from a table before all of it has been read, as half a table would mislead.
fn links(sheet: &Sheet<'_>, builder: &mut Builder) -> Result<()> {
    ensure!(
        sheet.column("peer_port").is_some(),
        "a table of links needs the columns node, port, peer and peer_port"
    );
    let columns = OF_LINKS.map(|name| sheet.column(name));
    sheet.limit_rows(Builder::MAX_PORTS, "give a part of the fabric")?;
    let link = |row: &StringRecord| {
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
        let addresses = addresses.take(MAX_ADDRESSES + 1).collect::<Result<Vec<_>>>()?;
        ensure!(
            addresses.len() <= MAX_ADDRESSES,
            "it has more than the limit of {MAX_ADDRESSES} addresses"
        );
        Ok(([node, port, peer, peer_port].map(String::from), addresses))
    };
    let mut rows = Vec::new();
    sheet.each_row(|row| {
        match link(row) {
            _ if is_total(row, cell(row, columns[0]), cell(row, columns[1])) => {}
            Err(_) if !has_digit(row) => {}
            link => rows.push(link?),
        }
        Ok(())
    })?;
    ensure!(!rows.is_empty(), "it has a header and no rows");
    for ([node, port, peer, peer_port], addresses) in rows {
        let own = builder.port(&node, &port)?;
        addresses.into_iter().for_each(|address| builder.address(own, address));
        if !peer.is_empty() {
            let other = builder.port(&peer, &peer_port)?;
            builder.link(LinkTrust::Stated, own, other);
        }
    }
    Ok(())
}
