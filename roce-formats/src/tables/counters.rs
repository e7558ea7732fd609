//! The table of counters. It is gone through twice: first to learn how it writes numbers and dates.

use std::collections::BTreeSet;

use anyhow::{Context, Result, anyhow, bail, ensure};
use csv::StringRecord;
use foldhash::HashMap;
use roce_model::text::printable;
use roce_model::timeline::{Builder, PackedValues};
use roce_model::{Gap, Metric, MetricColumn, Series, Values};

use super::numbers::{self, Ambiguous, CellNumber, Decimal, Proof};
use super::sheet::{Sheet, has_digit};
use crate::dates::{Dates, epoch_seconds};
use crate::tables::{cell, is_total, is_unknown};

/// A table that starts at 0 counts seconds from its own start, for at most a year.
const LONGEST_OWN_TIME: f64 = 366.0 * 86_400.0;
/// The units that a row under the header may name, by the end of the names of their columns.
const UNITS: [(&str, &[&str]); 7] = [
    ("_us", &["us", "µs", "μs", "usec", "microseconds"]),
    ("_seconds", &["s", "sec", "secs", "seconds"]),
    ("_gbps", &["gb/s", "gbps", "gbit/s"]),
    ("_mbps", &["mb/s", "mbps", "mbit/s"]),
    ("_bps", &["b/s", "bps", "bit/s", "bits/s"]),
    ("_bytes", &["b", "byte", "bytes", "octets"]),
    (
        "no column",
        &[
            "ms",
            "msec",
            "milliseconds",
            "ns",
            "nanoseconds",
            "quanta",
            "k",
            "m",
            "kb",
            "mb",
            "gb",
            "tb",
            "kib",
            "mib",
            "gib",
            "tib",
            "bit",
            "bits",
            "cells",
            "%",
            "pps",
            "kbps",
            "thousands",
            "millions",
        ],
    ),
];

/// Words that such a row may have for the time, besides its unit.
const OF_TIMES: [&str; 11] =
    ["", "utc", "gmt", "local", "epoch", "since", "the", "unix", "iso", "time", "timestamp"];

struct CounterTable<'a> {
    sheet: &'a Sheet<'a>,
    time: usize,
    /// The columns of the node and the port.
    names: [Option<usize>; 2],
    /// Each with its column, and what to multiply its values by.
    known: Vec<(usize, (Series, f64))>,
    /// For each column.
    proofs: Vec<Proof>,
    dates: Dates,
    starts_at_zero: bool,
}

/// Nothing is taken from it before all of it has been read, as half a table would mislead.
pub fn read(name: &str, sheet: &Sheet<'_>, priority: u8, builder: &mut Builder) -> Result<()> {
    let table = CounterTable::survey(sheet, priority)?;
    let mut rounded = BTreeSet::new();
    // Each port's number and its latest row.
    let mut ports: HashMap<(String, String), (usize, usize)> = HashMap::default();
    let mut rows: Vec<(usize, f64, PackedValues)> = Vec::new();
    let mut last_time = (String::new(), None);
    sheet.each_row(|row| {
        if !table.is_reading(row) {
            return Ok(());
        }
        let [node, port] = table.names.map(|column| cell(row, column));
        ensure!(!node.is_empty() && !port.is_empty(), "its node or port is empty: fill both in");
        let counters = table.counters(row, &mut rounded)?;
        let text = cell(row, Some(table.time));
        let time = match &last_time {
            (last, Some(time)) if last == text => *time,
            _ => *last_time.1.insert(table.seconds(text)?),
        };
        text.clone_into(&mut last_time.0);
        let new = (ports.len(), rows.len());
        let (number, latest) = ports.entry((node.into(), port.into())).or_insert(new);
        if let Some((_, then, before)) = rows.get(std::mem::replace(latest, rows.len()))
            && *then == time
        {
            let before = before.unpack();
            let differs = |(series, value)| before.get(series).is_some_and(|it| it != value);
            ensure!(
                !counters.iter().any(differs),
                "its port has other counts at the same time: give the times with their seconds, \
                 and one row for each port and time"
            );
        }
        rows.push((*number, time, builder.pack(&counters)));
        ensure!(
            ports.len() <= Builder::MAX_PORTS,
            "it has more than the limit of {} ports: give a part of the fabric",
            Builder::MAX_PORTS
        );
        Ok(())
    })?;
    ensure!(!rows.is_empty(), "it has a header and no rows");
    if !rounded.is_empty() {
        let columns = rounded.into_iter().map(|at| sheet.columns[at].clone()).collect();
        builder.gaps.push(Gap::Rounded { file: name.into(), columns });
    }
    let mut ports: Vec<_> = ports.into_iter().collect();
    ports.sort_unstable_by_key(|(_, (number, _))| *number);
    let handles = ports.into_iter().map(|((node, port), _)| builder.port(&node, &port));
    let handles = handles.collect::<Result<Vec<_>>>()?;
    rows.into_iter()
        .try_for_each(|(port, time, counts)| builder.reading(handles[port], time, counts))
}

impl<'a> CounterTable<'a> {
    fn survey(sheet: &'a Sheet<'a>, priority: u8) -> Result<Self> {
        let time = sheet.column("time").context(
            "a table needs the column time for counters, or peer and peer_port for links",
        )?;
        let named = |(at, name): (usize, &String)| {
            let column = MetricColumn::named(name)?;
            Some((at, (column.metric.for_priority(priority), column.factor)))
        };
        let known: Vec<_> = sheet.columns.iter().enumerate().filter_map(named).collect();
        ensure!(
            !known.is_empty(),
            "it has no counter, such as tx_bytes, rx_pause_us or ecn_marked"
        );
        sheet.limit_rows(Builder::MAX_STEPS, "give a shorter time")?;
        let mut table = Self {
            sheet,
            time,
            names: ["node", "port"].map(|name| sheet.column(name)),
            known,
            proofs: vec![Proof::None; sheet.columns.len()],
            dates: Dates::default(),
            starts_at_zero: false,
        };
        let (mut is_timed_otherwise, mut is_under_header) = (false, true);
        sheet.each_row(|row| {
            let text = cell(row, Some(time));
            if !has_digit(row) {
                table.dates.are_utc |= ["utc", "gmt"].contains(&&*unit_in(text));
                is_timed_otherwise |= column_for(text).is_some_and(|end| end != "_seconds");
                return table.check_units(row, is_under_header);
            }
            if table.is_reading(row) {
                is_under_header = false;
                for at in table.known.iter().map(|(at, _)| *at).chain([time]) {
                    table.proofs[at] = table.proofs[at].and(Proof::of(cell(row, Some(at))));
                }
                table.dates.note(text);
                let is_zero = text.starts_with('0') && text.bytes().all(|it| b"0.,".contains(&it));
                table.starts_at_zero |= is_zero;
                is_timed_otherwise |= text.bytes().take_while(u8::is_ascii_digit).count() > 9;
            }
            Ok(())
        })?;
        table.starts_at_zero &= !is_timed_otherwise;
        Ok(table)
    }

    fn is_reading(&self, row: &StringRecord) -> bool {
        let [node, port] = self.names.map(|column| cell(row, column));
        has_digit(row)
            && !is_total(row, node, port)
            && !is_total(row, cell(row, Some(self.time)), port)
    }

    /// Words under the header are units, so one that is not known is refused. Later ones may be prose.
    fn check_units(&self, row: &StringRecord, is_under_header: bool) -> Result<()> {
        let is_unknown_unit = |unit: &str| {
            is_under_header && column_for(unit).is_none() && unit.contains(char::is_alphabetic)
        };
        let of_time = cell(row, Some(self.time));
        let is_plain = unit_in(of_time)
            .split([' ', ','])
            .all(|word| OF_TIMES.contains(&word) || column_for(word).is_some());
        ensure!(
            is_plain || !is_unknown_unit(of_time),
            "time is in {:?}: give seconds since the epoch, or each time with its offset from UTC",
            printable(of_time)
        );
        for &(at, _) in &self.known {
            let (column, unit) = (&self.sheet.columns[at], cell(row, Some(at)));
            let names_a_unit = UNITS.iter().any(|(end, _)| column.ends_with(end));
            let fits = match column_for(unit) {
                Some(end) => column.ends_with(end),
                None if names_a_unit && is_unknown_unit(unit) => false,
                None => !unit_in(unit).ends_with("/s"),
            };
            ensure!(
                fits,
                "{column} is in {:?}: give it in the unit that its name says, and counters as totals",
                printable(unit)
            );
        }
        Ok(())
    }

    /// "1,412" is read as the other cells of its column are, or else those of the table.
    fn number(&self, at: usize, text: &str) -> Result<Option<CellNumber>> {
        let column = &self.sheet.columns[at];
        let sign = || {
            let of_table = || self.proofs.iter().copied().fold(Proof::None, Proof::and);
            match Some(self.proofs[at]).filter(|it| *it != Proof::None).unwrap_or_else(of_table) {
                Proof::Only(sign) => return Some(sign),
                Proof::Both => return None,
                Proof::None => {}
            }
            // Packets come whole; and where commas part the cells, a point is a decimal one.
            let is_whole =
                !["time", "_us", "_seconds", "_gbps"].iter().any(|it| column.ends_with(it));
            match (is_whole, text.contains('.'), self.sheet.delimiter == b',') {
                (false, true, true) | (true, false, _) => Some(Decimal::Point),
                (true, true, false) => Some(Decimal::Comma),
                _ => None,
            }
        };
        numbers::number(text, sign).map_err(|Ambiguous| {
            anyhow!(
                "{column} is {text:?}, which may have decimals or thousands, and the other cells do \
                 not tell: save it without separators of thousands, and with a fourth decimal"
            )
        })
    }

    /// The columns whose counts have lost digits are added to `rounded`.
    fn counters(&self, row: &StringRecord, rounded: &mut BTreeSet<usize>) -> Result<Values> {
        let mut counters = Values::default();
        for &(at, (counter, factor)) in &self.known {
            let text = cell(row, Some(at));
            // Linux gives -1 for a speed that it does not know.
            if is_unknown(text) || counter.metric == Metric::SpeedMbps && text == "-1" {
                continue;
            }
            let scaled =
                |value: f64| Some((value * factor).round()).filter(|it| *it < u64::MAX as f64);
            let value = match self.number(at, text)? {
                Some(CellNumber::Exact(exact)) if factor == 1.0 => Some(exact),
                Some(CellNumber::Rounded(_)) if !counter.metric.is_gauge() => {
                    rounded.insert(at);
                    continue;
                }
                Some(CellNumber::Exact(exact)) => scaled(exact as f64).map(|it| it as u64),
                Some(CellNumber::Fraction(value) | CellNumber::Rounded(value)) => {
                    scaled(value).map(|it| it as u64)
                }
                None => None,
            };
            let column = &self.sheet.columns[at];
            ensure!(
                value.is_some(),
                "{column} is {:?}: give a number that a counter can hold, or leave it empty",
                printable(text)
            );
            counters.set(counter, value);
        }
        Ok(counters)
    }

    fn seconds(&self, text: &str) -> Result<f64> {
        let refusal = |why: &dyn std::fmt::Display| {
            anyhow!(
                "the time {:?} {why}: give seconds since the epoch, or the like of 2026-12-25 03:10:00Z",
                printable(text)
            )
        };
        let value = match self.number(self.time, text)? {
            Some(CellNumber::Exact(whole)) => whole as f64,
            Some(CellNumber::Fraction(value)) => value,
            Some(CellNumber::Rounded(_)) => {
                bail!(
                    "a spreadsheet has rounded the time {text}: format it as a number with decimals"
                )
            }
            None => {
                let time = self.dates.seconds(text).map_err(|why| refusal(&why))?;
                ensure!(time >= 0.0, refusal(&"is before 1970, as one that was never set"));
                return Ok(time);
            }
        };
        let own = (self.starts_at_zero && value < LONGEST_OWN_TIME).then_some(value);
        own.or_else(|| epoch_seconds(value)).ok_or_else(|| {
            refusal(&"is no time since the epoch, and may be a spreadsheet's days or an uptime")
        })
    }
}

fn unit_in(cell: &str) -> String {
    cell.trim_matches(['(', ')', '[', ']']).to_lowercase()
}

/// The end of the names of the columns that are in the unit which `cell` names.
fn column_for(cell: &str) -> Option<&'static str> {
    let unit = unit_in(cell);
    UNITS.iter().find(|(_, units)| units.contains(&&*unit)).map(|(end, _)| *end)
}
