//! SONiC's tables, as orchagent and the buffer managers apply them (sonic-swss e6b0c5b).

pub mod render;

use std::collections::HashSet;

use super::chain::{
    Classified, Curve, Dialect, EIGHT, Ingress, Lookup, LookupResult, PORT, Schedule, SwitchPorts,
};
use super::sizes::{self, Cable};
use crate::config::sonic::{MAPS, Sonic, short_name};

const WHOLE_FILE: &str = "check the whole config_db.json, or add it";
/// orchagent/qosorch.cpp, `ecn_map`. Packets are green unless a policer says otherwise.
const MARKS_GREEN: [&str; 4] = ["ecn_all", "ecn_green", "ecn_green_yellow", "ecn_green_red"];

impl Sonic {
    /// A file with the PORT table is a whole configuration: what it lacks, the switch lacks.
    fn missing<T>(&self, what: String) -> Lookup<T> {
        let lookup =
            if self.has_table("PORT") { Lookup::broken(what) } else { Lookup::unknown(what) };
        lookup.fix(WHOLE_FILE)
    }

    /// Follows `key` through one of a port's maps. Returns `None` if the port has no such map.
    fn look_up(&self, port: &str, field: &str, key: u8, wanted: u8) -> Option<Lookup<u8>> {
        let (_, table) = MAPS.into_iter().find(|(own, _)| *own == field)?;
        let map = self.of_port(port, field)?;
        let row = format!("{table}|{map}");
        if !self.has(table, map) {
            return Some(self.missing(format!("{row} is not in the file")));
        }
        let lookup = match self.field(table, map, &key.to_string()) {
            Some(value) => Lookup::number(value, row.as_str()),
            None => Lookup::broken(format!("{row} has no entry for {key}")),
        };
        Some(lookup.fix(format!("set \"{key}\": \"{wanted}\" in {row}")))
    }

    /// As `look_up`, for a map whose gaps the platform fills.
    fn look_up_or_unknown(&self, port: &str, field: &str, key: u8, wanted: u8) -> Lookup<u8> {
        match self.look_up(port, field, key, wanted) {
            Some(lookup) if lookup.value().is_none() => {
                Lookup::unknown(lookup.basis).fix(lookup.fix)
            }
            Some(lookup) => lookup,
            None => Lookup::unknown(format!("PORT_QOS_MAP names no {field}")),
        }
    }

    /// A field of a queue's row, or of a priority group's. A chassis has long and short keys.
    fn of_index(&self, table: &str, port: &str, index: u8, field: &str) -> Option<&str> {
        let of = |port| self.field(table, &format!("{port}|{index}"), field);
        of(port).or_else(|| of(short_name(port)))
    }

    fn group(&self, traffic: Ingress<'_>, class: u8) -> Lookup<u8> {
        self.look_up_or_unknown(traffic.port, "tc_to_pg_map", class, traffic.wanted_priority)
    }

    fn cable(&self, port: &str) -> Option<Cable> {
        let megabits: u32 = self.field("PORT", short_name(port), "speed")?.parse().ok()?;
        let metres: f64 = self.cable_length(port)?.strip_suffix('m')?.parse().ok()?;
        Some((f64::from(megabits) / 1000.0, metres))
    }

    /// Of a priority group with no profile of its own: cfgmgr/buffermgr.cpp, `doSpeedUpdateTask`,
    /// and cfgmgr/buffermgrdyn.cpp, which never reads `pfc_enable`.
    fn computed_headroom(&self, port: &str, group: u8, has_row: bool) -> Lookup<()> {
        let is_dynamic =
            self.field("DEVICE_METADATA", "localhost", "buffer_model") == Some("dynamic");
        let cable = self.cable_length(port);
        let set_cable = format!("config interface cable-length {PORT} 5m, or the true length");
        if cable == Some("0m") {
            let why = format!("with a cable length of 0m, priority group {group} gets no headroom");
            return Lookup::broken(why).fix_with(set_cable);
        }
        match (is_dynamic, has_row, cable) {
            (true, true, Some(cable)) => Lookup::is((), format!("computed for {cable} of cable")),
            (true, false, _) => Lookup::broken(format!("BUFFER_PG has no row for priority group {group}"))
                .fix_with(format!("config interface buffer priority-group lossless add {PORT} {group}")),
            (_, _, None) => self.missing("CABLE_LENGTH does not have the port".into()).fix_with(set_cable),
            (false, _, Some(_)) => Lookup::unknown(
                "the buffer manager adds it at start, if pg_profile_lookup.ini has this speed and cable",
            )
            .fix("check the running configuration: `show runningconfiguration all`"),
        }
    }
}

impl Dialect for Sonic {
    type Class = u8;
    const NAME: &str = "SONiC";
    const TARGET: &str = "sonic";

    fn ports(&self) -> SwitchPorts<'_> {
        let configured = Sonic::ports(self);
        let names: HashSet<&str> = configured.iter().copied().map(short_name).collect();
        let bare = self.active_ports().filter(|port| !names.contains(port)).collect();
        SwitchPorts { configured, bare }
    }

    fn class(&self, traffic: Ingress<'_>) -> LookupResult<u8> {
        // orchagent/qosorch.cpp, `handlePortQosMapTable`, waits until every reference resolves.
        for (field, table) in MAPS {
            if let Some(map) = self.of_port(traffic.port, field).filter(|map| !self.has(table, map))
            {
                return Ok(self.missing(format!(
                    "{table}|{map} is not in the file, and without it nothing is applied to the port"
                )));
            }
        }
        let found = self.look_up(
            traffic.port,
            "dscp_to_tc_map",
            traffic.dscp.value(),
            traffic.wanted_priority,
        );
        found.ok_or_else(|| Lookup::broken("PORT_QOS_MAP names no dscp_to_tc_map"))
    }

    fn stock_class(&self, priority: u8) -> Option<u8> {
        Some(priority)
    }

    fn classes(&self) -> Vec<u8> {
        EIGHT.collect()
    }

    fn priority(&self, traffic: Ingress<'_>, class: &u8) -> LookupResult<u8> {
        let grouped = self.group(traffic, *class);
        let Some(&group) = grouped.value() else { return Ok(grouped) };
        // A priority that the map leaves out has the group of its own number.
        let group_of = |priority: u8| {
            let mapped = self.look_up(traffic.port, "pfc_to_pg_map", priority, group);
            mapped.and_then(|lookup| lookup.value().copied()).unwrap_or(priority)
        };
        let mut priorities = [traffic.wanted_priority, group].into_iter().chain(0..8);
        let lookup = match priorities.find(|priority| group_of(*priority) == group) {
            Some(priority) => Lookup::is(priority, grouped.basis),
            None => Lookup::broken(format!("pfc_to_pg_map gives no priority its group {group}")),
        };
        Ok(lookup.fix(grouped.fix))
    }

    fn queue(&self, traffic: Ingress<'_>, class: &u8) -> LookupResult<u8> {
        Ok(self.look_up_or_unknown(traffic.port, "tc_to_queue_map", *class, *class))
    }

    fn pfc(&self, at: &Classified<'_, u8>) -> LookupResult<()> {
        let port = at.traffic.port;
        let list = self.of_port(port, "pfc_enable").unwrap_or("none");
        let basis = format!("pfc_enable: {list}");
        let lookup = if self.lists_priority(port, "pfc_enable", at.priority) {
            Lookup::is((), basis)
        } else if list.contains('-') {
            Lookup::broken(format!("{basis}, of which a range gives only its first number"))
        } else {
            Lookup::broken(basis)
        };
        let lookup =
            lookup.field(list, "PORT_QOS_MAP pfc_enable", &at.traffic.wanted_priority.to_string());
        Ok(lookup.fix_with(format!("config interface pfc priority {PORT} {} on", at.priority)))
    }

    fn paused_queue(&self, at: &Classified<'_, u8>) -> Option<Lookup<u8>> {
        let lookup = self.look_up(at.traffic.port, "pfc_to_queue_map", at.priority, at.queue)?;
        lookup.value().is_some().then_some(lookup)
    }

    fn priority_group(&self, at: &Classified<'_, u8>) -> Option<u8> {
        self.group(at.traffic, *at.class).value().copied()
    }

    fn headroom(&self, at: &Classified<'_, u8>) -> LookupResult<()> {
        let port = at.traffic.port;
        if !self.has_table("BUFFER_PG") && self.cable_length(port) != Some("0m") {
            return Ok(Lookup::dangling("BUFFER_PG").fix("check the whole config_db.json"));
        }
        let group = self.priority_group(at).unwrap_or(at.priority);
        let has_row = [port, short_name(port)]
            .iter()
            .any(|port| self.has("BUFFER_PG", &format!("{port}|{group}")));
        let profile =
            self.of_index("BUFFER_PG", port, group, "profile").filter(|name| *name != "NULL");
        let field = |name| self.field("BUFFER_PROFILE", profile?, name);
        let lookup = match profile {
            Some(name) if !self.has("BUFFER_PROFILE", name) => {
                self.missing(format!("BUFFER_PROFILE|{name} is not in the file"))
            }
            Some(name) if field("headroom_type") != Some("dynamic") => match field("xoff") {
                None | Some("0") => Lookup::broken(format!(
                    "priority group {group} has no headroom: BUFFER_PROFILE|{name} has no xoff"
                ))
                .fix(format!("give BUFFER_PG|{PORT}|{group} a lossless profile")),
                Some(xoff) => {
                    let basis = format!("BUFFER_PROFILE|{name}: xoff {xoff}");
                    match xoff.parse() {
                        Ok(bytes) => sizes::headroom(bytes, self.cable(port), basis),
                        Err(_) => Lookup::unknown(format!("{basis} is no number")),
                    }
                }
            },
            _ => self.computed_headroom(port, group, has_row),
        };
        // The name is that of sonic-buildimage 086b03b, files/build_templates/buffers_config.j2.
        let egress = self.of_index("BUFFER_QUEUE", port, at.queue, "profile");
        if lookup.value().is_some() && egress == Some("egress_lossy_profile") {
            let lookup = Lookup::broken(format!("queue {} has egress_lossy_profile", at.queue));
            return Ok(lookup
                .fix(format!("give BUFFER_QUEUE|{PORT}|{} egress_lossless_profile", at.queue)));
        }
        Ok(lookup)
    }

    fn ecn(&self, at: &Classified<'_, u8>) -> LookupResult<Curve> {
        let Some(profile) = self.of_index("QUEUE", at.traffic.port, at.queue, "wred_profile")
        else {
            let lookup = Lookup::broken("it has no WRED profile").field(
                "none",
                "QUEUE wred_profile",
                "a profile with ecn_all",
            );
            return Ok(lookup.fix(format!("give QUEUE|{PORT}|{} a wred_profile", at.queue)));
        };
        let row = format!("WRED_PROFILE|{profile}");
        if !self.has("WRED_PROFILE", profile) {
            return Ok(self.missing(format!("{row} is not in the file")));
        }
        let field = |name| self.field("WRED_PROFILE", profile, name);
        let number = |name| field(name).and_then(|value| value.parse::<u64>().ok());
        // orchagent minds letter case. What is left out is off, or the whole buffer, in SAI.
        let ecn = field("ecn").unwrap_or("ecn_none");
        let enabled = field("wred_green_enable").unwrap_or("false");
        if !MARKS_GREEN.contains(&ecn) || enabled != "true" {
            let lookup =
                Lookup::broken(format!("{row} has ecn {ecn} and wred_green_enable {enabled}"))
                    .field(ecn, &row, "ecn_all");
            return Ok(lookup
                .fix(format!(r#"set "ecn": "ecn_all" and "wred_green_enable": "true" in {row}"#)));
        }
        let fix = format!(
            "in {row}, put green_min_threshold below green_max_threshold, and \
             green_drop_probability above 0"
        );
        let Some(thresholds) = number("green_min_threshold").zip(number("green_max_threshold"))
        else {
            let why = format!("{row} lacks a green threshold, so it waits for a full buffer");
            return Ok(Lookup::broken(why).fix(fix));
        };
        let percent = number("green_drop_probability");
        let curve = Curve { thresholds: Some(thresholds.into()), unit: "bytes".into(), percent };
        Ok(Lookup::is(curve, format!("{row}: {ecn}")).field(ecn, &row, "ecn_all").fix(fix))
    }

    fn scheduler(&self, at: &Classified<'_, u8>) -> LookupResult<Schedule> {
        let Some(name) = self.of_index("QUEUE", at.traffic.port, at.queue, "scheduler") else {
            return Ok(Lookup::unknown("the file gives it no scheduler").fix(WHOLE_FILE));
        };
        let row = format!("SCHEDULER|{name}");
        // orchagent/qosorch.cpp, `handleQueueTable`, waits for the scheduler.
        let stuck = "so the queue gets neither it nor its WRED profile";
        if !self.has("SCHEDULER", name) {
            return Ok(self.missing(format!("{row} is not in the file, {stuck}")));
        }
        let weight: Option<u64> =
            self.field("SCHEDULER", name, "weight").and_then(|weight| weight.parse().ok());
        let fix = format!("set \"type\": \"DWRR\" and a weight above 0 in {row}");
        let Some(kind) = self.field("SCHEDULER", name, "type") else {
            return Ok(Lookup::unknown(format!("{row} has no type")).fix(fix));
        };
        let lookup = match kind {
            "STRICT" => {
                Lookup::is(Schedule::Strict, row.as_str()).field(kind, &row, "a weight above 0")
            }
            "DWRR" | "WRR" => {
                let found =
                    weight.map_or(kind.into(), |weight| format!("{kind} with weight {weight}"));
                Lookup::is(Schedule::Shared(weight), format!("{row}: {kind}")).field(
                    &found,
                    &row,
                    "a weight above 0",
                )
            }
            _ => Lookup::broken(format!("{kind} in {row} is no type that SONiC knows, {stuck}"))
                .field(kind, &row, "DWRR, WRR or STRICT"),
        };
        Ok(lookup.fix(fix))
    }

    /// orchagent/pfcwdorch.cpp: the row starts it, and `pfcwd_sw_enable` chooses the queues.
    /// Releases before that field watch the queues of `pfc_enable`.
    fn watchdog(&self, at: &Classified<'_, u8>) -> LookupResult<()> {
        let port = at.traffic.port;
        let Some(action) = self.field("PFC_WD", short_name(port), "detection_time") else {
            let lookup = self.missing("PFC_WD has no row for the port".into());
            return Ok(lookup.fix_with(format!("pfcwd start --action drop {PORT} 400")));
        };
        let list = self.of_port(port, "pfcwd_sw_enable");
        Ok(match list {
            Some(list) if !self.lists_priority(port, "pfcwd_sw_enable", at.priority) => {
                Lookup::broken(format!("pfcwd_sw_enable is {list}"))
                    .fix(format!("add {} to it in PORT_QOS_MAP|{PORT}", at.priority))
            }
            _ if action == "0" => Lookup::broken("PFC_WD has a detection_time of 0")
                .fix_with(format!("pfcwd start --action drop {PORT} 400")),
            _ => Lookup::is((), format!("PFC_WD: after {action} ms")),
        })
    }

    fn unread(&self) -> Vec<String> {
        let advise = |name: &String| {
            format!("the tables of {name} were not judged: give them as a file of their own")
        };
        self.left_out.iter().map(advise).collect()
    }
}
