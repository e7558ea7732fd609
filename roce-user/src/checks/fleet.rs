//! Finds the nodes that differ from the policy, from the others, or from their own past.
//!
//! Nodes are nearly all alike, so each distinct fact is kept once and nodes only point at it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::Hash;

use super::{Finding, Status, condense};
use crate::host::{Port, Snapshot};
use crate::policy::{Policy, priority_list};
use crate::text::{count, natural, some_of};

const PRESENCE: &str = "the port";
const FIRMWARE: &str = "the firmware";

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Fact {
    /// A port, or a member of its bond. The same name on every node is one rail.
    rail: String,
    setting: &'static str,
    value: String,
}

/// A finding's id, subject, and the values found and wanted.
type FaultKey = (&'static str, String, Option<String>, Option<String>);

/// The nodes that share one value of a setting.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Camp<'a> {
    hosts: Vec<&'a str>,
    value: &'a str,
}

/// A camp that is outnumbered. The smallest sort first, as they are the likeliest to be at fault.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Minority<'a> {
    size: usize,
    setting: &'a str,
    camp: Camp<'a>,
    usual: &'a str,
    followers: usize,
}

struct Node {
    file: String,
    time: u64,
    facts: Vec<u32>,
    faults: Vec<u32>,
}

struct Interned<K, V> {
    numbers: HashMap<K, u32>,
    values: Vec<V>,
}

impl<K: Hash + Eq, V> Interned<K, V> {
    fn new() -> Self {
        Self { numbers: HashMap::new(), values: Vec::new() }
    }

    fn number(&mut self, key: K, value: V) -> u32 {
        *self.numbers.entry(key).or_insert_with(|| {
            self.values.push(value);
            self.values.len() as u32 - 1
        })
    }
}

pub struct Fleet<'a> {
    policy: &'a Policy,
    facts: Interned<Fact, Fact>,
    faults: Interned<FaultKey, Finding>,
    /// Each node's snapshots.
    nodes: BTreeMap<String, Vec<Node>>,
    damaged: Vec<Finding>,
}

impl<'a> Fleet<'a> {
    pub fn new(policy: &'a Policy) -> Self {
        Self {
            policy,
            facts: Interned::new(),
            faults: Interned::new(),
            nodes: BTreeMap::new(),
            damaged: Vec::new(),
        }
    }

    /// `file` stands in for a host name that the snapshot lacks.
    pub fn add(&mut self, file: &str, snapshot: &Snapshot) {
        let facts = snapshot
            .roce_ports()
            .flat_map(facts)
            .map(|fact| self.facts.number(fact.clone(), fact))
            .collect();
        let faults = super::host::check(snapshot, self.policy)
            .into_iter()
            .filter(|finding| finding.status != Status::Pass);
        let faults = faults
            .map(|fault| {
                self.faults.number(
                    (fault.id, fault.subject.clone(), fault.found.clone(), fault.wanted.clone()),
                    fault,
                )
            })
            .collect();
        self.nodes
            .entry(
                snapshot
                    .host
                    .as_deref()
                    .filter(|host| !host.starts_with("localhost"))
                    .unwrap_or(file)
                    .into(),
            )
            .or_default()
            .push(Node { file: file.into(), time: snapshot.time, facts, faults });
    }

    pub fn add_damaged(&mut self, file: &str, why: String) {
        self.damaged.push(
            Finding::new("damaged-snapshot", Status::Fail, file, why)
                .fix("take it again with `rocemark snapshot`"),
        );
    }

    pub fn findings(mut self) -> Vec<Finding> {
        self.nodes.values_mut().for_each(|history| history.sort_by_key(|node| node.time));
        self.separate_namesakes();
        let mut latest: Vec<(&str, &Node)> = self
            .nodes
            .iter()
            .filter_map(|(host, history)| Some((host.as_str(), history.last()?)))
            .collect();
        latest.sort_by_key(|(host, _)| natural(host));
        let mut findings = [
            self.against_policy(&latest),
            self.against_majority(&latest),
            self.changes(),
            self.damaged.clone(),
        ]
        .concat();
        if !latest.is_empty() && findings.iter().all(|finding| finding.status == Status::Unknown) {
            findings.push(Finding::new(
                "fleet",
                Status::Pass,
                count(latest.len(), "node"),
                "in all that could be read, they agree with the policy and with each other",
            ));
        }
        condense(findings)
    }

    /// Three snapshots within one second come from as many nodes, whatever they call themselves.
    fn separate_namesakes(&mut self) {
        let is_crowd = |_: &String, history: &mut Vec<Node>| {
            history.windows(3).any(|three| three[0].time == three[2].time)
        };
        let crowds: Vec<_> = self.nodes.extract_if(.., is_crowd).collect();
        for node in crowds.into_iter().flat_map(|(_, nodes)| nodes) {
            self.nodes.entry(node.file.clone()).or_default().push(node);
        }
    }

    fn against_policy(&self, latest: &[(&str, &Node)]) -> Vec<Finding> {
        let hosts = hosts_by_number(latest, self.faults.values.len(), |node| &node.faults);
        let mut groups: BTreeMap<_, (&Finding, Vec<&str>)> = BTreeMap::new();
        for (fault, hosts) in
            self.faults.values.iter().zip(&hosts).filter(|(_, hosts)| !hosts.is_empty())
        {
            groups
                .entry((fault.id, &fault.found, &fault.wanted, hosts))
                .or_insert((fault, Vec::new()))
                .1
                .push(&fault.subject);
        }
        groups
            .into_iter()
            .map(|((.., hosts), (fault, rails))| Finding {
                subject: subject(hosts, &rails),
                ..fault.clone()
            })
            .collect()
    }

    fn against_majority(&self, latest: &[(&str, &Node)]) -> Vec<Finding> {
        let hosts = hosts_by_number(latest, self.facts.values.len(), |node| &node.facts);
        let mut camps: BTreeMap<(&str, &str), Vec<Camp<'_>>> = BTreeMap::new();
        for (fact, hosts) in
            self.facts.values.iter().zip(hosts).filter(|(_, hosts)| !hosts.is_empty())
        {
            let camps = camps.entry((fact.setting, &fact.rail)).or_default();
            // A rail that few nodes have is no reason to list all the others.
            let is_common = hosts.len() * 2 > latest.len();
            if fact.setting == PRESENCE && is_common && hosts.len() < latest.len() {
                let present: HashSet<&str> = hosts.iter().copied().collect();
                let all = latest.iter().map(|(host, _)| *host);
                let hosts = all.filter(|host| !present.contains(host)).collect();
                camps.push(Camp { hosts, value: "missing" });
            }
            camps.push(Camp { hosts, value: &fact.value });
        }
        let mut groups: BTreeMap<Minority<'_>, Vec<&str>> = BTreeMap::new();
        for ((setting, rail), mut camps) in camps {
            camps.sort_by_key(|camp| (Reverse(camp.hosts.len()), camp.value));
            let (usual, followers) = (camps[0].value, camps[0].hosts.len());
            for camp in camps.into_iter().skip(1) {
                let minority = Minority { size: camp.hosts.len(), setting, camp, usual, followers };
                groups.entry(minority).or_default().push(rail);
            }
        }
        let findings = groups.into_iter().map(|(minority, rails)| {
            let Minority { setting, camp: Camp { hosts, value }, usual, followers, .. } = minority;
            let others = count(followers, "other node");
            let tie = if hosts.len() == followers { ". Neither side is a majority" } else { "" };
            let message = format!("{setting} is {value}; on {others} it is {usual}{tie}");
            let fix = match setting {
                PRESENCE => "look at dmesg and lspci there",
                FIRMWARE => "bring the firmware to one version",
                _ => "run `rocemark check host` there, and make it like the others",
            };
            Finding::new("odd-node", Status::Warn, subject(&hosts, &rails), message)
                .values(Some(value), "the snapshots", usual)
                .fix(fix)
        });
        findings.collect()
    }

    fn changes(&self) -> Vec<Finding> {
        let values = |node: &Node| -> BTreeMap<(&str, &str), &str> {
            node.facts
                .iter()
                .map(|&number| &self.facts.values[number as usize])
                .map(|fact| ((fact.rail.as_str(), fact.setting), fact.value.as_str()))
                .collect()
        };
        let mut groups: BTreeMap<_, (Vec<&str>, Vec<&str>)> = BTreeMap::new();
        for (host, history) in &self.nodes {
            for pair in history.windows(2) {
                let (before, after) = (values(&pair[0]), values(&pair[1]));
                for place @ (rail, setting) in
                    before.keys().chain(after.keys().filter(|place| !before.contains_key(place)))
                {
                    let absent = (*setting == PRESENCE).then_some(&"missing");
                    if let Some((old, new)) = before
                        .get(place)
                        .or(absent)
                        .zip(after.get(place).or(absent))
                        .filter(|(old, new)| old != new)
                    {
                        let (hosts, rails) = groups.entry((*setting, *old, *new)).or_default();
                        hosts.extend(
                            (hosts.last() != Some(&host.as_str())).then_some(host.as_str()),
                        );
                        rails.extend((!rails.contains(rail)).then_some(rail));
                    }
                }
            }
        }
        let findings = groups.into_iter().map(|((setting, old, new), (hosts, rails))| {
            let message =
                format!("{setting} changed from {old} to {new} between two snapshots of one name");
            Finding::new("changed", Status::Warn, subject(&hosts, &rails), message)
                .values(Some(new), "the later snapshot", old)
                .fix(
                    "if a reboot did it, make the setting last with `rocemark render systemd`; \
                     if these are different nodes, use `snapshot --name`",
                )
        });
        findings.collect()
    }
}

fn hosts_by_number<'a>(
    latest: &[(&'a str, &Node)],
    len: usize,
    numbers: impl Fn(&Node) -> &Vec<u32>,
) -> Vec<Vec<&'a str>> {
    let mut hosts: Vec<Vec<&str>> = vec![Vec::new(); len];
    for (host, node) in latest {
        for &number in numbers(node) {
            let hosts = &mut hosts[number as usize];
            hosts.extend((hosts.last() != Some(host)).then_some(host));
        }
    }
    hosts
}

fn subject(hosts: &[&str], rails: &[&str]) -> String {
    format!("{}: {}", some_of(hosts, 5), some_of(rails, 4))
}

/// What could not be read is no fact, and differs from nothing.
fn facts(port: &Port) -> Vec<Fact> {
    let rail =
        port.pf.as_ref().map_or_else(|| port.name(), |pf| format!("{} (VF of {pf})", port.name()));
    let fact = |rail: &str, setting, value: Option<String>| {
        Some(Fact { rail: rail.into(), setting, value: value? })
    };
    let of_port = [
        (PRESENCE, Some("present".into())),
        ("the state", port.state.clone()),
        ("the rate", port.rate.clone()),
        (FIRMWARE, port.firmware.clone()),
        ("the MTU", port.mtu.map(|mtu| mtu.to_string())),
        (
            "the GID index",
            port.gids
                .as_ref()
                .map(|_| port.best_gid().map_or("missing".into(), |gid| gid.index.to_string())),
        ),
        ("the default ToS", port.default_roce_tos.map(|tos| tos.to_string())),
        (
            "the device-wide class",
            port.forced_class
                .as_ref()
                .map(|class| class.tos.map_or("unset".into(), |tos| tos.to_string())),
        ),
    ];
    let mut facts: Vec<Fact> =
        of_port.into_iter().filter_map(|(setting, value)| fact(&rail, setting, value)).collect();
    for link in &port.links {
        let rail = if port.is_bond { format!("{rail} member {}", link.name) } else { rail.clone() };
        facts.extend(fact(
            &rail,
            "the trusted header",
            link.dcb.as_ref().map(|dcb| dcb.trust().name().into()),
        ));
        facts.extend(fact(
            &rail,
            "the set of lossless priorities",
            link.dcb.as_ref().and_then(|dcb| dcb.pfc).map(priority_list),
        ));
    }
    facts
}
