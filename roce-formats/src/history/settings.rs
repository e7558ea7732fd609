//! Changes to the node's settings and to rocemark's own.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use roce_model::host::{Port, Snapshot};
use roce_model::{Entity, Span};
use rusqlite::{Connection, params};
use serde::Serialize;
use serde_json::Value;

use super::IntervalEntry;

const HOST: &str = "host";
const OWN: &str = "rocemark";
/// The one of rocemark's own settings that holds the policy's text.
pub const POLICY: &str = "policy";
/// The setting that tells whether a port is there.
const PRESENT: &str = "present";

/// A setting that had another value than at the reading before.
#[derive(Debug, Default, Serialize)]
#[serde(tag = "type", rename = "setting")]
pub struct SettingRecord {
    /// When it was noticed.
    pub time: f64,
    pub subject: String,
    pub setting: String,
    pub from: String,
    pub to: String,
}

impl SettingRecord {
    /// Whose setting it is.
    pub fn entity(&self) -> Entity {
        match &*self.subject {
            HOST | OWN => Entity::named(&self.subject),
            port => Entity::Port { node: None, port: port.into() },
        }
    }
}

/// Values by their subject and setting.
type SettingValues = BTreeMap<(String, String), String>;

/// The latest known value of each setting. One that cannot be read for a while has not changed.
pub struct KnownSettings {
    values: SettingValues,
    host: Option<Arc<Snapshot>>,
}

impl KnownSettings {
    /// So a change that was made while nothing recorded is noticed too.
    pub fn resume(database: &Connection) -> Result<Self> {
        let mut statement = database.prepare("SELECT subject, setting, value FROM settings")?;
        let values =
            statement.query_map([], |row| Ok(((row.get(0)?, row.get(1)?), row.get(2)?)))?;
        Ok(Self { values: values.collect::<Result<_, _>>()?, host: None })
    }

    pub fn update(&mut self, database: &Connection, entry: &IntervalEntry) -> Result<()> {
        let own = entry
            .own_settings
            .iter()
            .map(|(name, value)| ((OWN.into(), name.to_string()), value.clone()));
        let mut now: SettingValues = own.collect();
        if let Some(host) = &entry.host
            && self.host.replace(host.clone()).is_none_or(|before| !Arc::ptr_eq(&before, host))
        {
            let ports = self.values.keys().filter(|(_, setting)| setting == PRESENT);
            now.extend(ports.map(|key| (key.clone(), false.to_string())));
            add_host(&mut now, host)?;
        }
        for (key, value) in now {
            let old = self.values.get(&key);
            if old == Some(&value) {
                continue;
            }
            let (subject, setting) = &key;
            if let Some(old) = old {
                let sql =
                    "INSERT INTO changes (time, subject, setting, old, new) VALUES (?, ?, ?, ?, ?)";
                database.prepare_cached(sql)?.execute(params![
                    entry.end.wall,
                    subject,
                    setting,
                    old,
                    value
                ])?;
            }
            database
                .prepare_cached("INSERT OR REPLACE INTO settings VALUES (?, ?, ?)")?
                .execute([subject, setting, &value])?;
            self.values.insert(key, value);
        }
        Ok(())
    }
}

fn add_host(settings: &mut SettingValues, host: &Snapshot) -> Result<()> {
    flatten(settings, HOST, "kernel", serde_json::to_value(&host.kernel)?);
    flatten(settings, HOST, "tcp", serde_json::to_value(&host.tcp)?);
    for port in &host.ports {
        let name = port.name();
        let mut fields = serde_json::to_value(port)?;
        fields[PRESENT] = true.into();
        // "None" is a value here, and not a failure to read one.
        if port.forced_class.as_ref().is_some_and(|class| class.tos.is_none()) {
            fields["forced_class"]["tos"] = "none".into();
        }
        if port.is_vf() {
            fields["is_spare"] = port.is_spare.into();
        }
        fields["links"] = port.link_names().collect();
        flatten(settings, &name, "", fields);
        for link in &port.links {
            flatten(settings, &name, &link.name, serde_json::to_value(link)?);
        }
    }
    Ok(())
}

fn flatten(settings: &mut SettingValues, subject: &str, path: &str, value: Value) {
    let text = match value {
        Value::Null => return,
        Value::Object(fields) => {
            for (name, value) in fields {
                let path = if path.is_empty() { name } else { format!("{path}.{name}") };
                flatten(settings, subject, &path, value);
            }
            return;
        }
        Value::String(text) => text,
        other => other.to_string(),
    };
    settings.insert((subject.into(), path.into()), text);
}

/// Leaves of the policy only the times at which it changed.
pub(super) fn withhold_policy(database: &Connection) -> Result<()> {
    for statement in
        ["DELETE FROM settings", "UPDATE changes SET old = '(withheld)', new = '(withheld)'"]
    {
        database
            .execute(&format!("{statement} WHERE subject = ? AND setting = ?"), [OWN, POLICY])?;
    }
    Ok(())
}

pub fn read(database: &Connection, span: Span) -> Result<Vec<SettingRecord>> {
    let sql = "SELECT time, subject, setting, old, new FROM changes WHERE time BETWEEN ? AND ? ORDER BY id";
    let mut statement = database.prepare(sql)?;
    let changes = statement.query_map([span.start, span.end], |row| {
        let (time, subject, setting, from, to) = row.try_into()?;
        Ok(SettingRecord { time, subject, setting, from, to })
    })?;
    Ok(changes.collect::<Result<_, _>>()?)
}

/// Gives `port`, which has its latest settings, the names, state and MTU that it had at `time`.
pub fn rewind(database: &Connection, port: &mut Port, time: f64) -> Result<()> {
    let sql = "SELECT setting, old FROM changes WHERE subject = ? AND time > ? ORDER BY id DESC";
    let mut statement = database.prepare_cached(sql)?;
    let changes = statement.query_map(params![port.name(), time], |row| row.try_into())?;
    for change in changes {
        let (setting, old): (String, String) = change?;
        match &*setting {
            "netdev" => port.netdev = Some(old),
            "state" => port.state = Some(old),
            "is_spare" => port.is_spare = old == "true",
            "rate" => port.rate = Some(old),
            "mtu" => port.mtu = old.parse().ok(),
            "links" => {
                let names: Vec<String> = serde_json::from_str(&old).unwrap_or_default();
                port.links.resize_with(names.len(), Default::default);
                port.links.iter_mut().zip(names).for_each(|(link, name)| link.name = name);
            }
            other => rewind_neighbour(port, other, old),
        }
    }
    Ok(())
}

fn rewind_neighbour(port: &mut Port, setting: &str, old: String) {
    let Some((name, field)) = setting.rsplit_once(".neighbour.") else { return };
    let link = port.links.iter_mut().find(|link| link.name == name);
    let Some(neighbour) = link.and_then(|link| link.neighbour.as_mut()) else { return };
    if field == "switch" {
        neighbour.switch = old;
    } else {
        neighbour.port = old;
    }
}
