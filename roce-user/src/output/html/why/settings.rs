//! The settings of the involved ports. Those of hosts are whatever `check host` looks at.

use std::collections::BTreeSet;

use minijinja::{Value, context};
use roce_audit::host::check;
use roce_diagnose::explain::Involved;
use roce_model::host::{self, Snapshot};
use roce_model::policy::Policy;
use roce_model::timeline::{Ecn, PortId, PortSettings, Timeline};
use roce_model::{Finding, Status};

use super::inventory::MOST_PORTS;
use crate::output::course::port_name;
use crate::output::make::{nic, snapshot};
use crate::output::units::UNKNOWN;

/// Ports whose settings are alike share a column, and so many columns fit on paper.
const MOST_COLUMNS: usize = 4;

#[derive(PartialEq)]
struct Setting {
    /// With its position among a port's settings of that name.
    name: (String, usize),
    value: Option<String>,
    status: Status,
    /// What the policy asks for, where it is not that.
    wanted: Option<String>,
}

impl Setting {
    fn plain(name: &str, value: Option<String>) -> Self {
        Self { name: (name.into(), 0), value, status: Status::Pass, wanted: None }
    }
}

fn is_about(finding: &Finding, nic: &host::Port) -> bool {
    let first = finding.subject.split([' ', ',']).next().unwrap_or_default();
    first == nic.name() || nic.names().any(|name| name == first)
}

/// Those of the port, and those of its host.
fn judged(host: &Snapshot, nic: &host::Port, policy: &Policy) -> Vec<Finding> {
    let mut findings = check(host, policy);
    findings.retain(|it| is_about(it, nic) || !host.ports.iter().any(|port| is_about(it, port)));
    findings
}

/// The values alone. `check` passes over a port that is down, and a paste may show only a part of a
/// table, so neither can be judged.
fn unjudged(nic: &host::Port, policy: &Policy) -> Vec<Finding> {
    let port = host::Port { state: None, ..nic.clone() };
    let findings =
        check(&Snapshot { ports: vec![port], ..Snapshot::default() }, policy).into_iter();
    let own = findings.filter(|it| is_about(it, nic) && it.found.is_some());
    own.map(|finding| Finding { status: Status::Pass, ..finding }).collect()
}

fn of_host(timeline: &Timeline, port: PortId, policy: &Policy) -> Vec<Setting> {
    let Some(nic) = nic(timeline, port) else { return Vec::new() };
    let host = snapshot(timeline, timeline.ports[port].node);
    let mut findings = host.map(|host| judged(host, nic, policy)).unwrap_or_default();
    let mut more = unjudged(nic, policy);
    more.retain(|it| findings.iter().all(|known| known.kind != it.kind));
    findings.append(&mut more);
    let mut settings: Vec<Setting> = Vec::new();
    for finding in findings {
        let is_own = is_about(&finding, nic);
        let Finding { kind, status, subject, setting, found, wanted, message, .. } = finding;
        let is_value = wanted.is_some();
        let mut name = setting.map_or(kind.id.into(), |it| {
            it.trim_start_matches("the ").trim_end_matches(',').to_owned()
        });
        if !is_own && is_value && subject != "host" {
            name = format!("{subject}: {name}");
        }
        settings.push(Setting {
            name: (name.clone(), settings.iter().filter(|it| it.name.0 == name).count()),
            value: if is_value || status == Status::Unknown { found } else { Some(message) },
            status,
            wanted: if status <= Status::Warn { wanted } else { None },
        });
    }
    let parameters = nic.links.iter().take(1).flat_map(|link| &link.dcqcn_parameters);
    settings.extend(parameters.map(|(name, value)| Setting::plain(name, Some(value.to_string()))));
    settings
}

fn of_switch(
    PortSettings { queue, priority_group, ecn, is_lossless, .. }: &PortSettings,
) -> Vec<Setting> {
    let ecn = ecn.map(|ecn| match ecn {
        Ecn::Off => "off".into(),
        Ecn::From(bytes) => format!("from {bytes} bytes"),
    });
    let all = [
        ("RoCE's queue", queue.map(|it| it.to_string())),
        ("RoCE's priority group", priority_group.map(|it| it.to_string())),
        ("ECN", ecn),
        ("PFC", is_lossless.map(|it| if it { "on" } else { "off" }.into())),
    ];
    all.into_iter().map(|(name, value)| Setting::plain(name, value)).collect()
}

/// `None` if nothing is known of any.
fn table(ports: impl Iterator<Item = (String, Vec<Setting>)>) -> Option<Value> {
    let mut columns: Vec<(Vec<String>, Vec<Setting>)> = Vec::new();
    for (name, settings) in ports.filter(|(_, all)| all.iter().any(|it| it.value.is_some())) {
        match columns.iter_mut().find(|(_, known)| *known == settings) {
            Some((names, _)) => names.push(name),
            None => columns.push((vec![name], settings)),
        }
    }
    let left_out: usize = columns.iter().skip(MOST_COLUMNS).map(|(names, _)| names.len()).sum();
    columns.truncate(MOST_COLUMNS);
    let mut seen = BTreeSet::new();
    let names =
        columns.iter().flat_map(|(_, all)| all).map(|it| &it.name).filter(|it| seen.insert(*it));
    let row = |name: &(String, usize)| {
        let cells = columns.iter().map(|(_, all)| all.iter().find(|it| it.name == *name));
        let cells = cells.map(|setting| match setting {
            Some(it) => (it.value.as_deref().unwrap_or(UNKNOWN), it.status, it.wanted.as_deref()),
            None => ("-", Status::Pass, None),
        });
        let cells = cells
            .map(|(value, status, wanted)| context! { value, wanted, status => status.name() });
        (name.0.clone(), Value::from_iter(cells))
    };
    let rows = Value::from_iter(names.map(row));
    let ports = Value::from_iter(columns.iter().map(|(names, _)| names.clone()));
    (!columns.is_empty()).then(|| context! { ports, rows, left_out })
}

/// A table for the hosts' ports and one for the switches', as far as anything is known.
pub fn tables(timeline: &Timeline, involved: &Involved, policy: &Policy) -> Value {
    let ports = involved.ports.iter().take(MOST_PORTS).map(|(port, _)| *port);
    let (hosts, switches): (Vec<PortId>, Vec<PortId>) = ports.partition(|&it| timeline.is_host(it));
    let name = |port| port_name(timeline, port);
    let hosts = table(hosts.into_iter().map(|it| (name(it), of_host(timeline, it, policy))));
    let switches =
        table(switches.into_iter().map(|it| (name(it), of_switch(&timeline.ports[it].settings))));
    hosts.into_iter().chain(switches).collect()
}
