//! SONiC's config_db.json and qos.json, in each of their key and reference styles.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use roce_formats::json;
use roce_formats::sonic::each_row;
use roce_model::text;
use serde_json::Value;
use serde_json::value::RawValue;

/// Rows and their fields. Keys with lists multiply out.
const MAX_VALUES: usize = 1 << 20;
/// Of the keys, once they are multiplied out.
const MAX_KEY_BYTES: usize = 32 << 20;
/// Of one port's name, list of queues, or field.
const MAX_TEXT_BYTES: usize = 1024;
const MAX_PORTS: usize = 1 << 16;
/// The fields of PORT_QOS_MAP that name a row, and its table (sonic-swss e6b0c5b,
/// orchagent/qosorch.cpp, `qos_to_ref_table_map`).
pub const MAPS: [(&str, &str); 12] = [
    ("dscp_to_tc_map", "DSCP_TO_TC_MAP"),
    ("tc_to_queue_map", "TC_TO_QUEUE_MAP"),
    ("tc_to_pg_map", "TC_TO_PRIORITY_GROUP_MAP"),
    ("pfc_to_queue_map", "MAP_PFC_PRIORITY_TO_QUEUE"),
    ("pfc_to_pg_map", "PFC_PRIORITY_TO_PRIORITY_GROUP_MAP"),
    ("dot1p_to_tc_map", "DOT1P_TO_TC_MAP"),
    ("mpls_tc_to_tc_map", "MPLS_TC_TO_TC_MAP"),
    ("tc_to_dot1p_map", "TC_TO_DOT1P_MAP"),
    ("tc_to_dscp_map", "TC_TO_DSCP_MAP"),
    ("dscp_to_fc_map", "DSCP_TO_FC_MAP"),
    ("exp_to_fc_map", "EXP_TO_FC_MAP"),
    ("scheduler", "SCHEDULER"),
];
const QOS_TABLES: [&str; 3] = ["PORT_QOS_MAP", "QUEUE", "WRED_PROFILE"];
/// These alone do not make a file one of QoS.
const OTHER_TABLES: [&str; 7] = [
    "PORT",
    "DEVICE_METADATA",
    "CABLE_LENGTH",
    "BUFFER_PG",
    "BUFFER_QUEUE",
    "BUFFER_PROFILE",
    "PFC_WD",
];
/// Those whose keys end in a number or a range of them.
const INDEXED_TABLES: [&str; 3] = ["QUEUE", "BUFFER_PG", "BUFFER_QUEUE"];
const NOT_JSON: &str = "it is not SONiC's JSON (save it with `show runningconfiguration all`)";
/// The row of PORT_QOS_MAP that holds for every port.
const GLOBAL: &str = "global";

/// The rows that one key stands for share their texts.
type Text = Rc<str>;

#[derive(Debug, Default)]
struct QosTable {
    keys: BTreeSet<Text>,
    /// By key and field. A map for each row would take ten times the memory.
    values: BTreeMap<(Text, Text), Text>,
}

/// The QoS tables, with one row for each port and queue, and plain references.
#[derive(Debug, Default)]
pub struct Sonic {
    tables: HashMap<&'static str, QosTable>,
    values: usize,
    key_bytes: usize,
    /// The other ASICs of a file that has several.
    pub left_out: Vec<String>,
}

impl Sonic {
    /// Keeps the QoS tables in `text`, and passes over the rest.
    pub fn parse(text: &str) -> Result<Self> {
        let top: &RawValue = serde_json::from_str(text).context(NOT_JSON)?;
        ensure!(json::is_object(top), NOT_JSON);
        let mut sonic = Self::default();
        sonic.add(top)?;
        // A switch's whole configuration with no QoS in it is that of a lossy switch.
        let is_whole = sonic.has_table("PORT") && sonic.has_table("DEVICE_METADATA");
        if !sonic.has_qos() && !is_whole {
            sonic.add_wrapped(top)?;
        }
        ensure!(
            sonic.has_qos() || is_whole,
            "it has no QoS table such as PORT_QOS_MAP: give SONiC's config_db.json or qos.json"
        );
        ensure!(
            sonic.ports().len() <= MAX_PORTS,
            "it has more than the limit of {MAX_PORTS} ports: give one switch's file"
        );
        Ok(sonic)
    }

    fn has_qos(&self) -> bool {
        self.tables.keys().any(|table| !OTHER_TABLES.contains(table))
    }

    /// Whether the table has any row.
    pub fn has_table(&self, table: &str) -> bool {
        self.tables.contains_key(table)
    }

    /// As "5m".
    pub fn cable_length(&self, port: &str) -> Option<&str> {
        let row = self.keys("CABLE_LENGTH").next()?;
        self.field("CABLE_LENGTH", row, &short_name(port).to_lowercase())
    }

    /// Whether a port's `pfc_enable` or `pfcwd_sw_enable` has a priority. orchagent reads each
    /// item with `stoi` (orchagent/qosorch.cpp, `handlePortQosMapTable`), so "2-4" is 2.
    pub fn lists_priority(&self, port: &str, field: &str, priority: u8) -> bool {
        let list = self.of_port(port, field).unwrap_or_default();
        list.split(',').any(|item| leading_number(item) == Some(priority))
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
        for (name, wrapped) in json::members(top, |_, value| json::is_object(value))? {
            if !self.has_qos() {
                self.tables.clear();
                self.add(wrapped)?;
            } else if !json::members(wrapped, |name, _| name == "PORT_QOS_MAP")?.is_empty() {
                require_short("the file", &name)?;
                self.left_out.push(name.into());
            }
        }
        Ok(())
    }

    fn add(&mut self, top: &RawValue) -> Result<()> {
        let add = |name: &str, row: &RawValue| match table_of(name).zip(name.split_once('|')) {
            Some((table, (_, key))) => self.add_row(table, key, row),
            None => Ok(()),
        };
        each_row(top, |name| table_of(name).is_some(), add).map(drop)
    }

    fn add_row(&mut self, table: &'static str, key: &str, row: &RawValue) -> Result<()> {
        let fields = fields(table, row)?;
        let is_indexed = INDEXED_TABLES.contains(&table);
        let (ports, suffixes) =
            if is_indexed { split_range(key)? } else { (key, vec![String::new()]) };
        let is_list = is_indexed || table == "PORT_QOS_MAP";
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
        let mut ports: Vec<&str> =
            self.keys("QUEUE").filter_map(|key| Some(key.rsplit_once('|')?.0)).collect();
        // A port's queues are adjacent, so dropping the repeats now leaves less to sort.
        ports.dedup();
        ports.retain(|port| self.is_local(port));
        let short: HashSet<&str> = ports.iter().copied().map(short_name).collect();
        ports.extend(self.keys("PORT_QOS_MAP").filter(|port| !short.contains(port)));
        ports.retain(|port| *port != GLOBAL && *port != "CPU");
        ports.sort_by_key(|port| text::natural(port));
        ports.dedup();
        ports
    }

    /// A chassis also has queues for the ports of its other ASICs (orchagent/qosorch.cpp,
    /// `handleQueueTable`). Without its own name, they are those that have no maps.
    fn is_local(&self, port: &str) -> bool {
        let Some((asic, short)) = port.rsplit_once('|') else { return true };
        let own = |field| self.field("DEVICE_METADATA", "localhost", field);
        match own("hostname").zip(own("asic_name")) {
            Some((host, name)) => asic.eq_ignore_ascii_case(&format!("{host}|{name}")),
            None => {
                self.has("PORT_QOS_MAP", short)
                    || self.keys("PORT_QOS_MAP").all(|key| key == GLOBAL)
            }
        }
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

    /// A field of the port's row in PORT_QOS_MAP. Of the global row, orchagent takes only the DSCP
    /// map (orchagent/qosorch.cpp, `handleGlobalQosMap`).
    pub fn of_port(&self, port: &str, field: &str) -> Option<&str> {
        let of = |key| self.field("PORT_QOS_MAP", key, field);
        if field == "dscp_to_tc_map" {
            of(port).or(of(short_name(port))).or(of(GLOBAL))
        } else if port == GLOBAL {
            None
        } else {
            of(port).or(of(short_name(port)))
        }
    }
}

/// "Ethernet0" of a chassis's "host|asic|Ethernet0".
pub fn short_name(port: &str) -> &str {
    port.rsplit('|').next().unwrap_or(port)
}

/// The table in "TABLE" or "TABLE|key", if it is one that we read.
fn table_of(name: &str) -> Option<&'static str> {
    let table = name.split('|').next()?;
    let mut tables = MAPS.map(|(_, table)| table).into_iter().chain(QOS_TABLES).chain(OTHER_TABLES);
    tables.find(|known| known.eq_ignore_ascii_case(table))
}

/// "Ethernet0|3-4" is the port "Ethernet0" with the suffixes "|3" and "|4". As in orchagent/orch.cpp,
/// `parseIndexRange`, "2,3" is 2, and a range that does not rise is nothing.
fn split_range(key: &str) -> Result<(&str, Vec<String>)> {
    let Some((ports, range)) = key.rsplit_once('|') else { return Ok((key, Vec::new())) };
    require_short("QUEUE", range)?;
    let ends: Vec<Option<u8>> = range.split('-').map(leading_number).collect();
    let numbers = match ends[..] {
        [Some(only)] => only..=only,
        [Some(first), Some(last)] if first < last => first..=last,
        _ => return Ok((ports, Vec::new())),
    };
    Ok((ports, numbers.map(|number| format!("|{number}")).collect()))
}

/// A row's names, in lower case, and values.
fn fields(table: &str, row: &RawValue) -> Result<Vec<(Text, Text)>> {
    let is_read = |name: &str| match table {
        "PORT" => ["admin_status", "speed"].iter().any(|own| name.eq_ignore_ascii_case(own)),
        "DEVICE_METADATA" => ["hostname", "asic_name", "buffer_model"].contains(&name),
        _ => true,
    };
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

/// The number that a text starts with.
fn leading_number(text: &str) -> Option<u8> {
    text.trim_start().split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}
