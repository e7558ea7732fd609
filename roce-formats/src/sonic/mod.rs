//! SONiC's databases, as `sonic-db-dump` and `show techsupport` save them.
//!
//! COUNTERS_DB does not say whose it is, so the files of one switch are told by where they lie:
//! in one folder, and with the same start to their names.

mod counters;
mod database;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Context, Error, Result, ensure};
use regex::Regex;
use roce_model::Metric;
use roce_model::text::some_of;
use roce_model::timeline::{Builder, LinkTrust, NO_TIME, PortSettings, Role};

use self::database::Database;
pub use self::database::each_row;
use crate::dates::moment;

/// The switch's part of a file's name, and the number of the reading.
static FILE_NAME: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i)^(?<switch>.*?)[-_.]?(?:(?:counters?|config|appl?)(?:[-_]?db)?|lldp|date\.counter)(?:_(?<round>[0-9]+))?").expect("it is constant")
});
const MANAGEMENT_PORT: &str = "eth0";

pub fn is_its_file(name: &str, text: &str) -> bool {
    let tables = [
        "\"COUNTERS_PORT_NAME_MAP\"",
        "\"LLDP_ENTRY_TABLE",
        "\"PORT_TABLE:",
        "\"DEVICE_METADATA",
        "\"PORT_QOS_MAP",
    ];
    name.contains("date.counter_")
        || text.trim_start().starts_with('{') && tables.iter().any(|table| text.contains(table))
}

/// sonic-utilities, scripts/generate_dump. Its COUNTERS_DB.json has no time, and two that do lie beside it.
pub fn is_other_part_of_dump(path: &Path) -> bool {
    let is_in_dump = path
        .parent()
        .into_iter()
        .flatten()
        .any(|part| part.as_encoded_bytes().starts_with(b"sonic_dump_"));
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_in_folder = path.parent().is_some_and(|folder| folder.ends_with("dump"));
    let is_read = ["APPL_DB.json", "CONFIG_DB.json", "COUNTERS_DB_", "date.counter_"]
        .iter()
        .any(|start| name.starts_with(start));
    is_in_dump && !(is_in_folder && is_read)
}

/// By their folder and the start of their files' names.
#[derive(Default)]
pub struct Switches(BTreeMap<(String, String), SonicSwitch>);

#[derive(Default)]
struct SonicSwitch {
    names: BTreeSet<String>,
    addresses: Vec<IpAddr>,
    ports: BTreeMap<String, SonicPort>,
    rounds: Vec<Round>,
    /// From `date.counter_N`, in our own time zone.
    dates: BTreeMap<String, f64>,
}

#[derive(Default)]
struct SonicPort {
    alias: Option<String>,
    settings: PortSettings,
    is_down: bool,
    is_shut: bool,
    /// When it last went down.
    went_down: Option<f64>,
    neighbours: Vec<(LinkTrust, String, String)>,
}

struct Round {
    number: String,
    time: Option<f64>,
    priority: u8,
    ports: Vec<(String, counters::PortAndQueues)>,
}

impl Switches {
    /// `qos` is what the same file says of RoCE's queue at each port, if it is a configuration.
    pub fn read(
        &mut self,
        name: &str,
        text: &str,
        priority: u8,
        qos: Vec<(String, PortSettings)>,
    ) -> Result<()> {
        let (folder, file) = name.rsplit_once('/').unwrap_or(("", name));
        let parts = FILE_NAME.captures(file);
        let part = |name| {
            parts
                .as_ref()
                .and_then(|parts| parts.name(name))
                .map(|part| part.as_str().to_owned())
                .unwrap_or_default()
        };
        let key = (folder.to_owned(), part("switch"));
        if file.contains("date.counter_") {
            let date = jiff::civil::DateTime::strptime("%d/%m/%Y %H:%M:%S:%6f", text.trim()).ok();
            self.0
                .entry(key)
                .or_default()
                .dates
                .extend(date.and_then(|date| Some((part("round"), moment(&date.to_string())?))));
            return Ok(());
        }
        let database = Database::parse(text)?;
        let switch = self.0.entry(key).or_default();
        let ports = counters::of_ports(&database, priority);
        if !ports.is_empty() {
            switch.rounds.push(Round {
                number: part("round"),
                time: database.time,
                priority,
                ports,
            });
        }
        switch.read_state(&database);
        switch.read_configuration(&database);
        for (name, settings) in qos {
            switch.ports.entry(name).or_default().settings.fill(settings);
        }
        Ok(())
    }

    /// Returns the switches that could not be used, and why.
    pub fn finish(self, builder: &mut Builder) -> Vec<(String, Error)> {
        let add = |((folder, start), switch): ((String, String), SonicSwitch)| {
            let error = switch.add(&folder, &start, builder).err()?;
            Some((format!("{folder}/{start}*"), error))
        };
        self.0.into_iter().filter_map(add).collect()
    }
}

impl SonicSwitch {
    /// APPL_DB: sonic-dbsyncd, src/lldp_syncd/daemon.py; and sonic-swss, orchagent/portsorch.cpp.
    fn read_state(&mut self, database: &Database) {
        self.names
            .extend(database.field("LLDP_LOC_CHASSIS", "lldp_loc_sys_name").map(String::from));
        for (name, row) in
            database.table("LLDP_ENTRY_TABLE:").filter(|(name, _)| *name != MANAGEMENT_PORT)
        {
            let field = |name: &str| row.get(name).filter(|text| !text.is_empty()).cloned();
            let is_mac = field("lldp_rem_port_id_subtype").as_deref() == Some("3");
            let port = if is_mac {
                field("lldp_rem_port_desc").or(field("lldp_rem_port_id"))
            } else {
                field("lldp_rem_port_id")
            };
            if let Some((node, port)) =
                field("lldp_rem_sys_name").or(field("lldp_rem_chassis_id")).zip(port)
            {
                self.ports.entry(name.into()).or_default().neighbours.push((
                    LinkTrust::Heard,
                    node,
                    port,
                ));
            }
        }
        for (name, row) in
            database.table("PORT_TABLE:").filter(|(_, row)| row.contains_key("oper_status"))
        {
            let port = self.ports.entry(name.into()).or_default();
            let is = |field: &str, value: &str| row.get(field).is_some_and(|found| found == value);
            port.is_down = is("oper_status", "down");
            port.is_shut = is("admin_status", "down");
            port.alias = row.get("alias").cloned().or(port.alias.take());
            port.settings.megabits =
                row.get("speed").and_then(|speed| speed.parse().ok()).or(port.settings.megabits);
            let went_down = row.get("last_down_time").and_then(|time| {
                jiff::civil::DateTime::strptime("%a %b %d %H:%M:%S %Y", time).ok()
            });
            port.went_down = went_down.and_then(|time| moment(&format!("{time}Z")));
        }
    }

    fn read_configuration(&mut self, database: &Database) {
        self.names
            .extend(database.field("DEVICE_METADATA|localhost", "hostname").map(String::from));
        for (name, row) in database.table("PORT|") {
            let port = self.ports.entry(name.into()).or_default();
            port.alias = row.get("alias").cloned().or(port.alias.take());
            port.settings.megabits =
                port.settings.megabits.or(row.get("speed").and_then(|speed| speed.parse().ok()));
        }
        for (name, row) in
            database.table("DEVICE_NEIGHBOR|").filter(|(name, _)| *name != MANAGEMENT_PORT)
        {
            if let Some((node, port)) = row.get("name").zip(row.get("port")) {
                self.ports.entry(name.into()).or_default().neighbours.push((
                    LinkTrust::Planned,
                    node.clone(),
                    port.clone(),
                ));
            }
        }
        let own = database.table("MGMT_INTERFACE|").chain(database.table("LOOPBACK_INTERFACE|"));
        self.addresses.extend(own.filter_map(|(key, _)| {
            key.split_once('|')?.1.split('/').next()?.parse::<IpAddr>().ok()
        }));
    }

    fn add(mut self, folder: &str, start: &str, builder: &mut Builder) -> Result<()> {
        let hosts: BTreeSet<String> = self
            .names
            .iter()
            .filter_map(|name| Some(name.split('.').next()?.to_lowercase()))
            .collect();
        ensure!(
            hosts.len() <= 1,
            "these files are of several switches ({}): give each a folder, or start their names with it",
            some_of(&self.names, 3)
        );
        let by_place = if start.is_empty() {
            folder.trim_end_matches("/dump").rsplit('/').next().unwrap_or_default()
        } else {
            start
        };
        let node = self
            .names
            .pop_first()
            .unwrap_or(if by_place.is_empty() { "the switch" } else { by_place }.into());
        let time_of = |round: &Round| round.time.or(self.dates.get(&round.number).copied());
        let times: Option<Vec<f64>> = self.rounds.iter().map(time_of).collect();
        let times = match times {
            None if self.rounds.len() == 1 => vec![NO_TIME],
            times => times.context(
                "its counters have no times: dump them with `sonic-db-dump -n COUNTERS_DB -y`",
            )?,
        };
        builder.begin_input(&format!("the databases of {node}"));
        for (round, &time) in self.rounds.iter().zip(&times) {
            for (name, counters) in &round.ports {
                let port = builder.port(&node, name)?;
                builder.role(port, Role::Switch);
                let known = self.ports.get(name);
                let went_down = known.and_then(|port| port.went_down);
                // Under the stock maps, a priority has the queue and the group of its number.
                let queue = known.and_then(|port| port.settings.queue).unwrap_or(round.priority);
                let group = known.and_then(|port| port.settings.priority_group);
                let mut counters = counters.of_roce(queue, group.unwrap_or(round.priority));
                counters.set(Metric::LinkDowns, went_down.map(|down| u64::from(down <= time)));
                let counters = builder.pack(&counters);
                builder.reading(port, time, counters)?;
            }
        }
        for (name, mut known) in self.ports.into_iter().filter(|(_, port)| !port.is_shut) {
            let port = builder.port(&node, &name)?;
            builder.role(port, Role::Switch);
            builder.alias(port, known.alias.as_ref().unwrap_or(&name));
            if known.is_down {
                known.settings.megabits = Some(0);
            }
            builder.settings(port).fill(known.settings);
            for (trust, peer, peer_port) in known.neighbours {
                let other = builder.announced(&peer, &peer_port)?;
                builder.link(trust, port, other);
            }
        }
        self.addresses.into_iter().for_each(|address| builder.node_address(&node, address));
        Ok(())
    }
}
