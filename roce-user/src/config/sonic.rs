//! SONiC's config_db.json and qos.json, in each of their key and reference styles.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::{Map, Value};

use crate::text;

const MAX_BYTES: usize = 32 << 20;
const MAX_QUEUES: u8 = 16;
/// Keys with lists multiply out.
const MAX_ROWS: usize = 1 << 20;
const TABLES: [&str; 9] = [
    "PORT",
    "PORT_QOS_MAP",
    "QUEUE",
    "DSCP_TO_TC_MAP",
    "TC_TO_QUEUE_MAP",
    "TC_TO_PRIORITY_GROUP_MAP",
    "MAP_PFC_PRIORITY_TO_QUEUE",
    "WRED_PROFILE",
    "SCHEDULER",
];
pub const GLOBAL: &str = "global";

type Row = HashMap<String, String>;

/// The QoS tables, with one row for each port and queue, and plain references.
#[derive(Debug, Default)]
pub struct Sonic {
    tables: HashMap<String, BTreeMap<String, Row>>,
    rows: usize,
}

impl Sonic {
    pub fn load(path: &Path) -> Result<Self> {
        Self::parse(&text::read(path, MAX_BYTES)?).with_context(|| text::printable_path(path))
    }

    pub fn parse(text: &str) -> Result<Self> {
        let top: Map<String, Value> = serde_json::from_str(text)
            .context("it is not SONiC's JSON (save it with `show runningconfiguration all`)")?;
        let mut sonic = Self::default();
        sonic.add(&top)?;
        // Samples and exports wrap the tables in one more object.
        for wrapped in top.values().filter_map(Value::as_object) {
            if !sonic.has_qos() {
                sonic.add(wrapped)?;
            }
        }
        ensure!(
            sonic.has_qos(),
            "it has no QoS table such as PORT_QOS_MAP: give SONiC's config_db.json or qos.json"
        );
        Ok(sonic)
    }

    fn has_qos(&self) -> bool {
        self.tables.keys().any(|table| table != "PORT")
    }

    /// The ports that are switched on, with QoS settings or without.
    pub fn active_ports(&self) -> impl Iterator<Item = &str> {
        let ports = self.tables.get("PORT").into_iter().flat_map(BTreeMap::keys);
        ports
            .map(String::as_str)
            .filter(|port| self.field("PORT", port, "admin_status") == Some("up"))
    }

    fn add(&mut self, top: &Map<String, Value>) -> Result<()> {
        for (name, value) in top {
            let (table, key) = name
                .split_once('|')
                .map_or((name.as_str(), None), |(table, key)| (table, Some(key)));
            let table = table.to_uppercase();
            match key {
                _ if !TABLES.contains(&table.as_str()) => {}
                // redis-dump puts the fields under "value".
                Some(key) => self.add_row(
                    &table,
                    key,
                    value.get("value").filter(|inner| inner.is_object()).unwrap_or(value),
                )?,
                None => value
                    .as_object()
                    .into_iter()
                    .flatten()
                    .try_for_each(|(key, row)| self.add_row(&table, key, row))?,
            }
        }
        Ok(())
    }

    fn add_row(&mut self, table: &str, key: &str, fields: &Value) -> Result<()> {
        let row: Row = fields
            .as_object()
            .into_iter()
            .flatten()
            .map(|(field, value)| (field.to_lowercase(), plain(value)))
            .collect();
        let (ports, queues) = match table {
            "QUEUE" => key.rsplit_once('|').map_or((key, Vec::new()), |(ports, queues)| {
                (ports, numbers(queues).map(|queue| format!("|{queue}")).collect())
            }),
            _ => (key, vec![String::new()]),
        };
        let is_list = matches!(table, "QUEUE" | "PORT_QOS_MAP");
        for port in ports.split(|c| c == ',' && is_list) {
            for queue in &queues {
                self.rows += 1 + row.len();
                ensure!(
                    self.rows <= MAX_ROWS,
                    "its keys multiply out to more than {MAX_ROWS} values"
                );
                self.tables
                    .entry(table.into())
                    .or_default()
                    .entry(format!("{}{queue}", port.trim()))
                    .or_default()
                    .extend(row.clone());
            }
        }
        Ok(())
    }

    /// Every port that has a map or a queue. On a chassis, a name is "host|asic|port".
    pub fn ports(&self) -> Vec<&str> {
        let keys = |table: &str| self.tables.get(table).into_iter().flat_map(BTreeMap::keys);
        let of_queues = keys("QUEUE").filter_map(|key| Some(key.rsplit_once('|')?.0));
        let mut ports: Vec<&str> = keys("PORT_QOS_MAP")
            .map(String::as_str)
            .chain(of_queues)
            .filter(|port| *port != GLOBAL && *port != "CPU")
            .collect();
        ports.sort_by_key(|port| text::natural(port));
        ports.dedup();
        ports
    }

    pub fn has(&self, table: &str, key: &str) -> bool {
        self.tables.get(table).is_some_and(|rows| rows.contains_key(key))
    }

    pub fn field(&self, table: &str, key: &str, field: &str) -> Option<&str> {
        self.tables
            .get(table)?
            .get(key)?
            .get(field)
            .map(String::as_str)
            .filter(|value| !value.is_empty())
    }

    /// A field of the port's row in PORT_QOS_MAP, or else of the global row.
    pub fn of_port(&self, port: &str, field: &str) -> Option<&str> {
        [port, port.rsplit('|').next()?, GLOBAL]
            .into_iter()
            .find_map(|key| self.field("PORT_QOS_MAP", key, field))
    }
}

/// A value as text. "[TABLE|name]" becomes "name".
fn plain(value: &Value) -> String {
    match value {
        Value::String(text) => text
            .strip_prefix('[')
            .and_then(|text| text.strip_suffix(']')?.split_once('|'))
            .map_or(text.trim(), |(_, name)| name)
            .into(),
        Value::Array(items) => items.iter().map(plain).collect::<Vec<_>>().join(","),
        other => other.to_string(),
    }
}

/// The numbers in "3", "3-4" or "3,4".
pub fn numbers(list: &str) -> impl Iterator<Item = u8> {
    let ranges = list.split(',').take(MAX_QUEUES.into()).filter_map(|part| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.trim().parse().ok()?..=last.trim().parse::<u8>().ok()?.min(MAX_QUEUES))
    });
    ranges.flatten()
}
