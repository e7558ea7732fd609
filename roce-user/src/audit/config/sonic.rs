//! SONiC's config_db.json and qos.json, in each of their key and reference styles.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use roce_model::text;
use serde_json::Value;
use serde_json::value::RawValue;

use super::json;
use crate::sys::input;

const MAX_BYTES: usize = 32 << 20;
/// Rows and their fields. Keys with lists multiply out.
const MAX_VALUES: usize = 1 << 20;
/// Of the keys, once they are multiplied out.
const MAX_KEY_BYTES: usize = 32 << 20;
/// Of one port's name, list of queues, or field.
const MAX_TEXT_BYTES: usize = 1024;
const MAX_PORTS: usize = 1 << 16;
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
const NOT_JSON: &str = "it is not SONiC's JSON (save it with `show runningconfiguration all`)";
/// The row of PORT_QOS_MAP that holds for every port.
pub const GLOBAL: &str = "global";

/// The rows that one key stands for share their texts.
type Text = Rc<str>;

#[derive(Debug, Default)]
struct Table {
    keys: BTreeSet<Text>,
    /// By key and field. A map for each row would take ten times the memory.
    values: BTreeMap<(Text, Text), Text>,
}

/// The QoS tables, with one row for each port and queue, and plain references.
#[derive(Debug, Default)]
pub struct Sonic {
    tables: HashMap<&'static str, Table>,
    values: usize,
    key_bytes: usize,
}

impl Sonic {
    /// Reads the file at `path`.
    pub fn load(path: &Path) -> Result<Self> {
        Self::parse(&input::read(path, MAX_BYTES)?).with_context(|| text::printable_path(path))
    }

    /// Keeps the QoS tables in `text`, and passes over the rest.
    pub fn parse(text: &str) -> Result<Self> {
        let top: &RawValue = serde_json::from_str(text).context(NOT_JSON)?;
        ensure!(json::is_object(top), NOT_JSON);
        let mut sonic = Self::default();
        sonic.add(top)?;
        if !sonic.has_qos() {
            sonic.add_wrapped(top)?;
        }
        ensure!(
            sonic.has_qos(),
            "it has no QoS table such as PORT_QOS_MAP: give SONiC's config_db.json or qos.json"
        );
        ensure!(
            sonic.ports().len() <= MAX_PORTS,
            "it has more than the limit of {MAX_PORTS} ports: give one switch's file"
        );
        Ok(sonic)
    }

    fn has_qos(&self) -> bool {
        self.tables.keys().any(|table| *table != "PORT")
    }

    fn keys(&self, table: &str) -> impl Iterator<Item = &str> {
        self.tables.get(table).into_iter().flat_map(|table| &table.keys).map(Rc::as_ref)
    }

    /// The ports that are switched on, with QoS settings or without.
    pub fn active_ports(&self) -> impl Iterator<Item = &str> {
        self.keys("PORT").filter(|port| self.field("PORT", port, "admin_status") == Some("up"))
    }

    /// Samples and exports wrap the tables in one more object.
    fn add_wrapped(&mut self, top: &RawValue) -> Result<()> {
        for (_, wrapped) in json::members(top, |_, value| json::is_object(value))? {
            self.add(wrapped)?;
            if self.has_qos() {
                break;
            }
        }
        Ok(())
    }

    fn add(&mut self, top: &RawValue) -> Result<()> {
        for (name, value) in json::members(top, |name, _| table_of(name).is_some())? {
            let Some(table) = table_of(&name) else { continue };
            if let Some((_, key)) = name.split_once('|') {
                // redis-dump puts the fields under "value".
                let inner =
                    json::members(value, |name, inner| name == "value" && json::is_object(inner))?;
                self.add_row(table, key, inner.first().map_or(value, |(_, inner)| inner))?;
                continue;
            }
            for (key, row) in json::members(value, |_, _| true)? {
                self.add_row(table, &key, row)?;
            }
        }
        Ok(())
    }

    fn add_row(&mut self, table: &'static str, key: &str, row: &RawValue) -> Result<()> {
        let fields = fields(table, row)?;
        let (ports, suffixes) = match table {
            "QUEUE" => split_queues(key)?,
            _ => (key, vec![String::new()]),
        };
        let is_list = matches!(table, "QUEUE" | "PORT_QOS_MAP");
        for port in ports.split(|c| c == ',' && is_list) {
            require_short(table, port)?;
            for suffix in &suffixes {
                self.insert(table, format!("{}{suffix}", port.trim()).into(), &fields)?;
            }
        }
        Ok(())
    }

    fn insert(&mut self, table: &'static str, key: Text, fields: &[(Text, Text)]) -> Result<()> {
        self.values += 1 + fields.len();
        self.key_bytes += key.len();
        ensure!(
            self.values <= MAX_VALUES && self.key_bytes <= MAX_KEY_BYTES,
            "its keys multiply out to more than the limit of {MAX_VALUES} values or {} MiB: give \
             one switch's file",
            MAX_KEY_BYTES >> 20
        );
        let table = self.tables.entry(table).or_default();
        for (field, value) in fields {
            table.values.insert((key.clone(), field.clone()), value.clone());
        }
        table.keys.insert(key);
        Ok(())
    }

    /// Every port that has a map or a queue. On a chassis, a name is "host|asic|port".
    pub fn ports(&self) -> Vec<&str> {
        let of_queues = self.keys("QUEUE").filter_map(|key| Some(key.rsplit_once('|')?.0));
        let mut ports: Vec<&str> = self
            .keys("PORT_QOS_MAP")
            .chain(of_queues)
            .filter(|port| *port != GLOBAL && *port != "CPU")
            .collect();
        // A port's queues are neighbours, and there is less to sort without them.
        ports.dedup();
        ports.sort_by_key(|port| text::natural(port));
        ports.dedup();
        ports
    }

    /// Whether the table has this row.
    pub fn has(&self, table: &str, key: &str) -> bool {
        self.tables.get(table).is_some_and(|table| table.keys.contains(key))
    }

    /// A value, unless it is missing or empty.
    pub fn field(&self, table: &str, key: &str, field: &str) -> Option<&str> {
        let value = self.tables.get(table)?.values.get(&(key.into(), field.into()))?;
        if value.is_empty() { None } else { Some(value) }
    }

    /// A field of the port's row in PORT_QOS_MAP, or else of the global row.
    pub fn of_port(&self, port: &str, field: &str) -> Option<&str> {
        [port, port.rsplit('|').next()?, GLOBAL]
            .into_iter()
            .find_map(|key| self.field("PORT_QOS_MAP", key, field))
    }
}

/// The table in "TABLE" or "TABLE|key", if it is one that we read.
fn table_of(name: &str) -> Option<&'static str> {
    let table = name.split('|').next()?;
    TABLES.into_iter().find(|known| known.eq_ignore_ascii_case(table))
}

/// "Ethernet0|3-4" is the port "Ethernet0" with the suffixes "|3" and "|4".
fn split_queues(key: &str) -> Result<(&str, Vec<String>)> {
    let Some((ports, queues)) = key.rsplit_once('|') else { return Ok((key, Vec::new())) };
    require_short("QUEUE", queues)?;
    Ok((ports, numbers(queues).map(|queue| format!("|{queue}")).collect()))
}

/// A row's names, in lower case, and values.
fn fields(table: &str, row: &RawValue) -> Result<Vec<(Text, Text)>> {
    let is_read = |name: &str| table != "PORT" || name.eq_ignore_ascii_case("admin_status");
    let mut fields = Vec::new();
    for (name, value) in json::members(row, |name, _| is_read(name))? {
        require_short(table, &name)?;
        require_short(table, value.get())?;
        let value = serde_json::from_str(value.get()).context(NOT_JSON)?;
        fields.push((name.to_lowercase().into(), plain(&value).into()));
    }
    Ok(fields)
}

/// Findings repeat these texts for each port.
fn require_short(table: &str, text: &str) -> Result<()> {
    ensure!(
        text.len() <= MAX_TEXT_BYTES,
        "{table} has a name or value longer than the limit of {MAX_TEXT_BYTES} bytes: shorten {:?}...",
        &text[..text.floor_char_boundary(40)]
    );
    Ok(())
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

/// The numbers in "3", "3-4" or "3,4", each once.
pub fn numbers(list: &str) -> impl Iterator<Item = u8> {
    let mut is_listed = [false; 256];
    let mut end = 0;
    for part in list.split(',') {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        if let Ok(first) = first.trim().parse::<u8>()
            && let Ok(last) = last.trim().parse::<u8>()
            && first <= last
        {
            is_listed[first.into()..=last.into()].fill(true);
            end = end.max(last);
        }
    }
    (0..=end).filter(move |number| is_listed[usize::from(*number)])
}
