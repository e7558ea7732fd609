//! One Redis database as JSON: in the dump's form, flat, or nested as config_db.json is.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde_json::value::RawValue;

use crate::json;

const MAX_BYTES: usize = 128 << 20;
/// A switch of 512 ports has some 20,000 rows of counters.
const MAX_ROWS: usize = 1 << 18;
/// The keys that are read start with one of these.
const TABLES: [&str; 8] = [
    "COUNTERS",
    "PERIODIC_WATERMARKS:",
    "LLDP_",
    "PORT",
    "DEVICE_METADATA",
    "DEVICE_NEIGHBOR",
    "MGMT_INTERFACE",
    "LOOPBACK_INTERFACE",
];

pub type Fields = BTreeMap<String, String>;

#[derive(Default)]
pub struct Database {
    rows: BTreeMap<String, Fields>,
    /// When it was dumped.
    pub time: Option<f64>,
}

impl Database {
    pub fn parse(text: &str) -> Result<Self> {
        ensure!(
            text.len() <= MAX_BYTES,
            "it is larger than the limit of {} MiB for a switch's database",
            MAX_BYTES >> 20
        );
        let top: &RawValue = serde_json::from_str(text).context("it is not whole JSON")?;
        let mut rows = BTreeMap::new();
        let is_read = |key: &str| TABLES.iter().any(|table| key.starts_with(table));
        let time = each_row(top, is_read, |key, fields| {
            rows.insert(key.into(), row(fields)?);
            ensure!(
                rows.len() <= MAX_ROWS,
                "it has more than the limit of {MAX_ROWS} rows: is it one switch's database?"
            );
            Ok(())
        })?;
        Ok(Self { rows, time })
    }

    pub fn row(&self, key: &str) -> Option<&Fields> {
        self.rows.get(key)
    }

    pub fn field(&self, key: &str, field: &str) -> Option<&str> {
        Some(self.row(key)?.get(field)?)
    }

    /// The rows whose keys have this start, without it.
    pub fn table<'a>(&'a self, start: &'a str) -> impl Iterator<Item = (&'a str, &'a Fields)> {
        self.rows
            .range(start.to_owned()..)
            .map_while(move |(key, row)| Some((key.strip_prefix(start)?, row)))
    }
}

/// Calls `take` with the key and the fields of each row, where the name of its table or its whole
/// key `is_read`. The key of a nested row is "TABLE|name". Returns when it was dumped, if it tells.
pub fn each_row(
    top: &RawValue,
    is_read: impl Fn(&str) -> bool,
    mut take: impl FnMut(&str, &RawValue) -> Result<()>,
) -> Result<Option<f64>> {
    let mut dumped = None;
    for (key, value) in json::members(top, |key, _| is_read(key))? {
        let members =
            json::members(value, |name, inner| name == "expireat" || json::is_object(inner))?;
        let member = |name: &str| members.iter().find(|(own, _)| own == name).map(|(_, it)| *it);
        if let Some(fields) = member("value") {
            // redis-dump adds the time to live to the present time, and that is -0.001 for ever.
            let time = member("expireat").and_then(|time| time.get().parse::<f64>().ok());
            dumped = dumped.or(time.filter(|time| time.is_finite()));
            take(&key, fields)?;
        } else if members.is_empty() || key.contains('|') {
            take(&key, value)?;
        } else {
            members.iter().try_for_each(|(name, fields)| take(&format!("{key}|{name}"), fields))?;
        }
    }
    Ok(dumped)
}

fn row(fields: &RawValue) -> Result<Fields> {
    let text = |value: &RawValue| {
        serde_json::from_str(value.get()).unwrap_or_else(|_| value.get().to_owned())
    };
    Ok(json::members(fields, |_, value| !json::is_object(value))?
        .into_iter()
        .map(|(name, value)| (name.into(), text(value)))
        .collect())
}
