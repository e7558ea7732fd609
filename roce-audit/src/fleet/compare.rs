//! Compares a fleet's nodes. Findings are made one at a time, as a table only counts most of them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;

use roce_diagnose::detect::{link_down, slow_link};
use roce_model::host::Port;
use roce_model::text::{count, natural, some_of};
use roce_model::{Finding, Fix, Kind, Rocemark, Status, fix};

use super::NodeSnapshot;
use super::facts::{self, FIRMWARE, Fact, PRESENCE, RATE, STATE, SWITCH, SWITCH_PORT};
use super::identity::NodeHistory;
use crate::kinds;

/// A link has one of these for each class or priority.
const OF_A_LANE: [&Kind; 4] =
    [kinds::DSCP_PRIORITY, kinds::DCQCN, kinds::ETS, kinds::RECEIVE_BUFFER];

/// A host's place among all hosts' names in alphabetical order.
type HostNumber = u32;

/// The nodes that share one value of a setting.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ValueGroup<'a> {
    hosts: Vec<HostNumber>,
    value: &'a str,
}

/// The nodes whose value of a setting is outnumbered. The smallest groups sort first, as they are
/// the likeliest to be at fault.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Minority<'a> {
    size: usize,
    setting: &'a str,
    camp: ValueGroup<'a>,
    usual: &'a str,
    followers: usize,
}

/// A setting that differs between two snapshots of one node.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct ChangedSetting<'a> {
    setting: &'a str,
    old: &'a str,
    new: &'a str,
}

/// Where one change was seen.
#[derive(Default)]
struct ChangeSites<'a> {
    hosts: Vec<&'a str>,
    rails: Vec<&'a str>,
}

/// The snapshots that no later one replaces.
pub struct LatestSnapshots<'a> {
    names: Vec<&'a str>,
    /// With "node2" before "node10".
    nodes: Vec<(HostNumber, &'a NodeSnapshot)>,
}

impl<'a> LatestSnapshots<'a> {
    pub fn of(histories: &'a [NodeHistory]) -> Self {
        let mut current: Vec<(&str, &NodeSnapshot)> =
            histories.iter().flat_map(NodeHistory::current).collect();
        current.sort_by_key(|(name, _)| *name);
        let (names, nodes): (Vec<&str>, Vec<&NodeSnapshot>) = current.into_iter().unzip();
        let mut nodes: Vec<(HostNumber, &NodeSnapshot)> = (0..).zip(nodes).collect();
        nodes.sort_by_key(|(host, _)| natural(names[*host as usize]));
        Self { names, nodes }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.nodes.iter().map(|(host, _)| self.names[*host as usize])
    }

    pub fn nodes(&self) -> impl Iterator<Item = (&str, &NodeSnapshot)> {
        self.names().zip(self.nodes.iter().map(|(_, node)| *node))
    }

    /// For each of `len` facts or faults, the hosts that have it.
    fn hosts_by_number(
        &self,
        len: usize,
        numbers: impl Fn(&NodeSnapshot) -> &Vec<u32>,
    ) -> Vec<Vec<HostNumber>> {
        let mut hosts = vec![Vec::new(); len];
        for (host, node) in &self.nodes {
            for &number in numbers(node) {
                let hosts = &mut hosts[number as usize];
                if hosts.last() != Some(host) {
                    hosts.push(*host);
                }
            }
        }
        hosts
    }

    fn all_but(&self, hosts: &[HostNumber]) -> Vec<HostNumber> {
        let left_out: HashSet<&HostNumber> = hosts.iter().collect();
        self.nodes.iter().map(|(host, _)| *host).filter(|host| !left_out.contains(host)).collect()
    }

    fn names_of(&self, hosts: &[HostNumber]) -> Vec<&str> {
        hosts.iter().map(|host| self.names[*host as usize]).collect()
    }
}

/// The faults that `check host` finds, each once for the nodes that share it.
pub fn against_policy(
    faults: &[Finding],
    latest: &LatestSnapshots<'_>,
) -> impl Iterator<Item = Finding> {
    let hosts = latest.hosts_by_number(faults.len(), |node| &node.faults);
    let mut groups: BTreeMap<_, (&Finding, Vec<&str>)> = BTreeMap::new();
    for (fault, hosts) in faults.iter().zip(hosts) {
        if !hosts.is_empty() {
            let is_of_lane = fault.found.is_some() && OF_A_LANE.contains(&fault.kind);
            // What comes before the value names the setting, with its class or priority.
            let setting = if is_of_lane { fault.message.split(" is ").next() } else { None };
            let key = (fault.kind, &fault.found, &fault.wanted, setting, hosts);
            let (_, rails) = groups.entry(key).or_insert((fault, Vec::new()));
            rails.push(&fault.subject);
        }
    }
    groups.into_iter().map(|((.., hosts), (fault, rails))| {
        let hosts = latest.names_of(&hosts);
        Finding { subject: subject(&hosts, &rails), ..fault.clone() }.nodes(hosts)
    })
}

/// The nodes that are outnumbered in some setting.
pub fn against_majority<'a>(
    facts: &'a [Rc<Fact>],
    latest: &'a LatestSnapshots<'a>,
) -> impl Iterator<Item = Finding> + use<'a> {
    minorities(facts, latest).into_iter().map(|(minority, rails)| {
        let Minority { setting, camp: ValueGroup { hosts, value }, usual, followers, .. } =
            minority;
        let others = count(followers, "other node");
        let tie = if hosts.len() == followers { ". Neither side is a majority" } else { "" };
        let message = format!("{setting} is {value}; on {others} it is {usual}{tie}");
        let gigabits = |rate: &str| rate.split(' ').next()?.parse::<f32>().ok();
        let kind = match setting {
            RATE if gigabits(value) < gigabits(usual) => slow_link::KIND,
            STATE if usual == Port::ACTIVE => link_down::KIND,
            _ => kinds::ODD_NODE,
        };
        let fix: Fix = match setting {
            _ if kind != kinds::ODD_NODE => "see its cable and the switch's port".into(),
            PRESENCE => "look at dmesg and lspci there".into(),
            FIRMWARE => "bring the firmware to one version".into(),
            _ => fix!["run ", Rocemark::CheckHost, " there, and make it like the others"],
        };
        let hosts = latest.names_of(&hosts);
        Finding::new(kind, Status::Warn, subject(&hosts, &rails), message)
            .nodes(hosts)
            .values(Some(value), "the snapshots", usual)
            .fix(fix)
    })
}

/// Each minority, and the rails on which it is one.
fn minorities<'a>(
    facts: &'a [Rc<Fact>],
    latest: &LatestSnapshots<'_>,
) -> BTreeMap<Minority<'a>, Vec<&'a str>> {
    let hosts = latest.hosts_by_number(facts.len(), |node| &node.facts);
    let mut held: Vec<_> = facts.iter().zip(hosts).filter(|(_, hosts)| !hosts.is_empty()).collect();
    held.retain(|(fact, _)| ![SWITCH, SWITCH_PORT].contains(&fact.setting));
    let place = |fact: &'a Fact| (fact.setting, fact.rail.as_ref());
    held.sort_unstable_by_key(|(fact, _)| place(fact));

    let mut minorities: BTreeMap<Minority<'_>, Vec<&str>> = BTreeMap::new();
    for values in held.chunk_by_mut(|(one, _), (next, _)| place(one) == place(next)) {
        let (setting, rail) = place(values[0].0);
        let mut camps = Vec::new();
        for (fact, hosts) in values {
            // A rail that few nodes have is no reason to list all the others.
            let is_common = hosts.len() * 2 > latest.nodes.len();
            if setting == PRESENCE && is_common && hosts.len() < latest.nodes.len() {
                camps.push(ValueGroup { hosts: latest.all_but(hosts), value: "missing" });
            }
            camps.push(ValueGroup { hosts: std::mem::take(hosts), value: &fact.value });
        }
        camps.sort_by_key(|camp| (Reverse(camp.hosts.len()), camp.value));
        let usual = camps[0].value;
        let followers = camps[0].hosts.len();
        for camp in camps.into_iter().skip(1) {
            let minority = Minority { size: camp.hosts.len(), setting, camp, usual, followers };
            minorities.entry(minority).or_default().push(rail);
        }
    }
    minorities
}

/// What differs between one snapshot of a node and the next.
pub fn changes<'a>(
    facts: &'a [Rc<Fact>],
    histories: &'a [NodeHistory],
) -> impl Iterator<Item = Finding> + use<'a> {
    let mut groups: BTreeMap<ChangedSetting<'_>, ChangeSites<'_>> = BTreeMap::new();
    let mut known_rails = HashSet::new();
    for NodeHistory { name: host, snapshots, .. } in histories {
        let pairs = snapshots.windows(2);
        for (rail, change) in pairs.flat_map(|pair| differences(facts, &pair[0], &pair[1])) {
            let places = groups.entry(change).or_default();
            if places.hosts.last() != Some(&host.as_str()) {
                places.hosts.push(host);
            }
            if known_rails.insert((change, rail)) {
                places.rails.push(rail);
            }
        }
    }
    groups.into_iter().map(
        |(ChangedSetting { setting, old, new }, ChangeSites { hosts, rails })| {
            let message =
                format!("{setting} changed from {old} to {new} between two snapshots of one name");
            Finding::new(kinds::CHANGED, Status::Warn, subject(&hosts, &rails), message)
                .nodes(hosts)
                .values(Some(new), "the later snapshot", old)
                .fix(undo(setting).then("; if these are different nodes, use `snapshot --name`"))
        },
    )
}

fn undo(setting: &str) -> Fix {
    match setting {
        facts::DEFAULT_TOS | facts::TRUST | facts::PFC => {
            fix!["if a reboot did it, make the setting last with ", Rocemark::Render("systemd")]
        }
        facts::GID_INDEX => {
            "unset NCCL_IB_GID_INDEX and its like in jobs, as an index moves".into()
        }
        facts::MTU => "set the MTU in the node's network configuration".into(),
        SWITCH | SWITCH_PORT => "see whether the cable was meant to move".into(),
        _ => fix!["run ", Rocemark::CheckHost, " there"],
    }
}

/// What changed on which rail. Of what one snapshot lacks, only a whole port is a change.
fn differences<'a>(
    facts: &'a [Rc<Fact>],
    before: &NodeSnapshot,
    after: &NodeSnapshot,
) -> Vec<(&'a str, ChangedSetting<'a>)> {
    let values = |node: &NodeSnapshot| -> BTreeMap<(&str, &str), &str> {
        let facts = node.facts.iter().map(|&number| &facts[number as usize]);
        facts.map(|fact| ((fact.rail.as_ref(), fact.setting), fact.value.as_ref())).collect()
    };
    let before = values(before);
    let after = values(after);
    let new_places = after.keys().filter(|place| !before.contains_key(place));
    let mut differences = Vec::new();
    for place @ &(rail, setting) in before.keys().chain(new_places) {
        let absent = if setting == PRESENCE { Some(&"missing") } else { None };
        if let Some(old) = before.get(place).or(absent)
            && let Some(new) = after.get(place).or(absent)
            && old != new
        {
            differences.push((rail, ChangedSetting { setting, old, new }));
        }
    }
    differences
}

fn subject(hosts: &[&str], rails: &[&str]) -> String {
    format!("{}: {}", some_of(hosts, 5), some_of(rails, 4))
}
