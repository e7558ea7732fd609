//! Cisco NX-OS on the Nexus 9000, as in AMD's RoCE guide (ROCm/gpu-cluster-networking 1156b4e,
//! docs/how-to/roce-network-config.rst). QoS group N has the classes `c-8q-nqN` and `c-out-8q-qN`.

pub mod render;

use std::collections::HashMap;

use anyhow::Result;

use super::chain::{
    Classified, Curve, Dialect, EIGHT, Ingress, Lookup, LookupResult, PORT, Schedule, SwitchPorts,
};
use super::line::{Line, Lines, lists};
use super::sizes::headroom_of_pause;
use super::stanzas::{Grammar, Stanza, Stanzas, turn_pfc_on};

const GRAMMAR: Grammar = Grammar {
    globals: &["priority-flow-control override-interface"],
    heads: &["class-map", "policy-map", "system qos", "port-profile", "vlan configuration _"],
    blocks: &["class _"],
    of_port: &["service-policy", "priority-flow-control", "inherit port-profile"],
};
const SYSTEM: Option<&str> = Some("system qos");

const VLANS: &str = "vlan configuration ";

/// A Cisco NX-OS configuration.
pub struct Nxos {
    stanzas: Stanzas,
    /// The heads of the VLANs that have an input policy.
    vlans: Vec<String>,
}

/// Whether a class map takes a packet.
#[derive(Clone, Copy, PartialEq)]
enum Match {
    Yes,
    No,
    /// By an access list, say.
    Perhaps,
}

impl Nxos {
    pub fn parse(text: &str) -> Result<Self> {
        let stanzas = Stanzas::parse(text, &GRAMMAR)?;
        let has_policy = |head: &&str| {
            stanzas.named(head).is_some_and(|vlan| input_policy(&vlan.lines()).is_some())
        };
        let mut vlans: Vec<String> =
            stanzas.heads(VLANS).filter(has_policy).map(String::from).collect();
        vlans.sort();
        Ok(Self { stanzas, vlans })
    }

    /// The name of the policy that classifies a port's packets: its own, its VLAN's or the system's.
    fn classifier(&self, port: &str) -> Result<Option<&str>, Lookup<u8>> {
        let own = self.stanzas.lines_of_port(port, None);
        if let Some(name) = input_policy(&own) {
            return Ok(Some(name));
        }
        let unknown =
            |why| Lookup::unknown(why).fix("see which VLAN RoCE uses, and what holds there");
        let stanzas = self.stanzas.of_port(port);
        if let Some(line) = stanzas.iter().find_map(|stanza| stanza.of_subinterface.as_ref()) {
            return Err(unknown(format!(
                "{} is on a subinterface, and is not followed",
                line.quoted()
            )));
        }
        let is_trunk = own.set("switchport mode").is_some_and(|mode| mode.has("trunk"));
        if is_trunk && let Some(head) = self.vlans.first() {
            return Err(unknown(format!(
                "the port is a trunk, and `{head}` has a policy of its own"
            )));
        }
        let vlan = own.word("switchport access vlan _").and_then(|(vlan, _)| vlan.parse().ok());
        let head = vlan
            .and_then(|vlan| self.vlans.iter().find(|head| has_vlan(&head[VLANS.len()..], vlan)));
        let wider = self.stanzas.named(head.map_or("system qos", String::as_str));
        Ok(wider.and_then(|stanza| input_policy(&stanza.lines())))
    }

    /// Whether a class of a policy is that of a group. `None` if its name is not the platform's,
    /// and no class map in the file tells.
    fn is_of_group(&self, class: &Line, kind: &str, group: u8) -> Option<bool> {
        let name = class.text.rsplit(' ').next()?;
        let mut maps = ["", "match-any ", "match-all "]
            .into_iter()
            .filter_map(|way| self.stanzas.named(&format!("class-map type {kind} {way}{name}")));
        if let Some(map) = maps.find(|map| map.lines().set("match qos-group").is_some()) {
            return Some(map.lines().listing("match qos-group ..", group).is_some());
        }
        if name == "class-default" || name.ends_with("q-default") {
            return Some(group == 0);
        }
        Some(name.rsplit_once('q')?.1.parse::<u8>().ok()? == group)
    }

    /// The head and stanza of the policy of this kind that the port or the system uses.
    fn policy<T>(&self, port: &str, kind: &str) -> Result<Option<(String, &Stanza)>, Lookup<T>> {
        let direction = if kind == "queuing" { " output" } else { "" };
        let lines = self.stanzas.lines_of_port(port, SYSTEM);
        let Some((name, _)) = lines.word(&format!("service-policy type {kind}{direction} _"))
        else {
            return Ok(None);
        };
        let head = format!("policy-map type {kind} {name}");
        let policy = self.stanzas.named(&head).ok_or_else(|| Lookup::dangling(&head))?;
        Ok(Some((head, policy)))
    }

    /// The commands for a group in the policy of this kind that the port or the system uses.
    fn of_group<T>(
        &self,
        port: &str,
        kind: &str,
        group: u8,
    ) -> Result<Option<(String, Lines<'_>)>, Lookup<T>> {
        let Some((head, policy)) = self.policy(port, kind)? else { return Ok(None) };
        let own = policy.block(|class| self.is_of_group(class, kind, group) == Some(true));
        let others = policy.block(|class| self.is_of_group(class, kind, group).is_none());
        match others.0.first() {
            Some(class) if own.0.is_empty() => {
                let why = format!("nothing in the file says which group {} is for", class.quoted());
                Err(Lookup::unknown(why).fix(format!("see `show class-map type {kind}`")))
            }
            _ => Ok(Some((head, own))),
        }
    }

    /// `type qos` and `match-all` are what a class map is when it does not say.
    fn class_map(&self, name: &str) -> Option<(&Stanza, bool)> {
        let ways = [("match-any ", true), ("match-all ", false), ("", false)];
        ["type qos ", ""].into_iter().find_map(|kind| {
            ways.into_iter().find_map(|(way, takes_any)| {
                Some((self.stanzas.named(&format!("class-map {kind}{way}{name}"))?, takes_any))
            })
        })
    }

    fn takes(&self, name: &str, traffic: Ingress<'_>) -> Result<Match, Lookup<u8>> {
        let (map, takes_any) =
            self.class_map(name).ok_or_else(|| Lookup::dangling(format!("class-map {name}")))?;
        let judge = |line: &&Line| {
            let is_met = match (line.take("match dscp .."), line.take("match cos ..")) {
                (Some([list]), _) => lists(list, traffic.dscp.value()),
                (_, Some([list])) => traffic.pcp.is_some_and(|pcp| lists(list, pcp)),
                _ => return Match::Perhaps,
            };
            if is_met { Match::Yes } else { Match::No }
        };
        let lines = in_force(map, "match");
        if lines.is_empty() {
            return Ok(Match::No);
        }
        let matches: Vec<Match> = lines.iter().map(judge).collect();
        let order = if takes_any {
            [Match::Yes, Match::Perhaps, Match::No]
        } else {
            [Match::No, Match::Perhaps, Match::Yes]
        };
        Ok(order.into_iter().find(|way| matches.contains(way)).unwrap_or(Match::Perhaps))
    }

    /// The first class of the policy that takes the packets decides.
    fn classify(&self, head: &str, policy: &Stanza, traffic: Ingress<'_>) -> LookupResult<u8> {
        let name_of = |class: &Line| class.text.rsplit(' ').next().unwrap_or_default().to_owned();
        let classes = in_force(policy, "class _");
        let mut chosen = "class-default".to_owned();
        for name in classes.into_iter().map(name_of).filter(|name| name != "class-default") {
            match self.takes(&name, traffic)? {
                Match::No => continue,
                Match::Yes => chosen = name,
                Match::Perhaps => {
                    return Ok(Lookup::unknown(format!(
                        "class-map {name} matches on more than DSCP"
                    )));
                }
            }
            break;
        }
        let lines = policy.block(|class| name_of(class) == chosen);
        Ok(match lines.word("set qos-group _") {
            Some((group, line)) => {
                let lookup = Lookup::number(group, line);
                Lookup { basis: format!("`class {chosen}`, {}", lookup.basis), ..lookup }
            }
            None => Lookup::broken(format!(
                "it is in `class {chosen}` of `{head}`, which sets no qos-group"
            )),
        })
    }
}

fn input_policy<'a>(lines: &Lines<'a>) -> Option<&'a str> {
    let used = lines.word("service-policy type qos input _");
    Some(used.or(lines.word("service-policy input _"))?.0)
}

/// Whether "10,100-199" has `vlan`.
fn has_vlan(list: &str, vlan: u16) -> bool {
    list.split(',').any(|part| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        let ends = first.trim().parse().ok().zip(last.trim().parse().ok());
        ends.is_some_and(|(first, last)| (first..=last).contains(&vlan))
    })
}

/// The lines that start so, without those that a later "no" takes back.
fn in_force<'a>(stanza: &'a Stanza, pattern: &str) -> Vec<&'a Line> {
    let mut lines = stanza.lines().0;
    lines.retain(|line| line.starts(pattern));
    let is_gone: HashMap<&str, bool> =
        lines.iter().map(|line| (line.text.as_str(), line.is_negated)).collect();
    lines.retain(|line| !line.is_negated && !is_gone[line.text.as_str()]);
    lines
}

impl Dialect for Nxos {
    type Class = u8;
    const NAME: &str = "Cisco NX-OS";
    const TARGET: &str = "nxos";

    fn ports(&self) -> SwitchPorts<'_> {
        self.stanzas.ports()
    }

    fn class(&self, traffic: Ingress<'_>) -> LookupResult<u8> {
        let Some(name) = self.classifier(traffic.port)? else {
            let lookup = Lookup::broken("the port has no `service-policy type qos input`");
            return Ok(
                lookup.fix_with(format!("interface {PORT}; service-policy type qos input NAME"))
            );
        };
        let head = format!("policy-map type qos {name}");
        let policy =
            self.stanzas.named(&head).or(self.stanzas.named(&format!("policy-map {name}")));
        let lookup =
            self.classify(&head, policy.ok_or_else(|| Lookup::dangling(&head))?, traffic)?;
        let dscp = traffic.dscp;
        let group = traffic.wanted_priority;
        Ok(lookup.fix_with(format!(
            "class-map type qos match-any DSCP{dscp}; match dscp {dscp}; {head}; class DSCP{dscp}; \
             set qos-group {group}"
        )))
    }

    fn classes(&self) -> Vec<u8> {
        EIGHT.collect()
    }

    fn priority(&self, traffic: Ingress<'_>, class: &u8) -> LookupResult<u8> {
        let group = self.of_group(traffic.port, "network-qos", *class)?;
        let paused = group.as_ref().and_then(|(_, lines)| lines.set("pause"));
        let lookup = match paused.and_then(|line| Some((line.after("pfc-cos").next()?, line))) {
            Some((list, line)) if lists(list, traffic.wanted_priority) => {
                Lookup::is(traffic.wanted_priority, line)
            }
            Some((list, line)) => Lookup::number(list, line),
            None => Lookup::is(*class, "the group's number"),
        };
        let wanted = traffic.wanted_priority;
        Ok(lookup
            .fix_with(format!("class type network-qos c-8q-nq{class}; pause pfc-cos {wanted}")))
    }

    fn queue(&self, _: Ingress<'_>, class: &u8) -> LookupResult<u8> {
        Ok(Lookup::is(*class, "the group's number"))
    }

    fn pfc(&self, at: &Classified<'_, u8>) -> LookupResult<()> {
        if let Some(line) =
            self.stanzas.globals().set("priority-flow-control override-interface mode off")
        {
            return Ok(Lookup::broken(line).fix_with(format!("no {}", line.text)));
        }
        let port = at.traffic.port;
        let priority = at.priority;
        let mode = self.stanzas.pfc_mode(port, &["on", "auto"])?;
        let Some((head, policy)) = self.policy(port, "network-qos")? else {
            let lookup = Lookup::broken("`system qos` has no `service-policy type network-qos`");
            return Ok(lookup.fix_with("system qos; service-policy type network-qos NAME"));
        };
        let group = at.class;
        let lossy = Lookup::broken(format!("`{head}` has no `pause` for group {group}")).fix_with(
            format!("{head}; class type network-qos c-8q-nq{group}; pause pfc-cos {priority}"),
        );
        let pauses =
            |line: &&Line| line.after("pfc-cos").next().is_some_and(|list| lists(list, priority));
        let lines = match self.of_group(port, "network-qos", *group) {
            Ok(found) => found.unwrap_or_default().1,
            Err(unknown) if policy.lines().0.iter().any(pauses) => return Err(unknown),
            Err(_) => return Ok(lossy),
        };
        Ok(match lines.set("pause") {
            None => lossy,
            Some(pause) if pause.has("receive") => {
                Lookup::broken(pause).fix_with(format!("pause pfc-cos {priority}"))
            }
            Some(pause) if mode.has("on") => Lookup::is((), pause),
            Some(_) => Lookup::unknown(format!("with {}, the host's DCBX decides", mode.quoted()))
                .fix_with(turn_pfc_on()),
        })
    }

    fn headroom(&self, at: &Classified<'_, u8>) -> LookupResult<()> {
        let (_, lines) =
            self.of_group(at.traffic.port, "network-qos", *at.class)?.unwrap_or_default();
        Ok(headroom_of_pause(lines.set("pause"), 1))
    }

    fn ecn(&self, at: &Classified<'_, u8>) -> LookupResult<Curve> {
        let Some((head, lines)) = self.of_group(at.traffic.port, "queuing", at.queue)? else {
            let lookup = Lookup::broken("no `service-policy type queuing output` is in use");
            return Ok(lookup.fix_with("system qos; service-policy type queuing output NAME"));
        };
        let lookup = match (lines.set("random-detect"), lines.set("afd")) {
            (Some(line), _) | (_, Some(line)) if line.has("ecn") => Lookup::is(line.curve(), line),
            (Some(line), _) | (_, Some(line)) => {
                Lookup::broken(format!("without `ecn`, {} drops instead", line.quoted()))
            }
            (None, None) => Lookup::broken(format!("`{head}` has no `random-detect` for it")),
        };
        Ok(lookup.fix_with(format!(
            "{head}; class type queuing c-out-8q-q{}; random-detect minimum-threshold 256 kbytes \
             maximum-threshold 2048 kbytes drop-probability 5 weight 0 ecn",
            at.queue
        )))
    }

    fn scheduler(&self, at: &Classified<'_, u8>) -> LookupResult<Schedule> {
        let (_, lines) = self.of_group(at.traffic.port, "queuing", at.queue)?.unwrap_or_default();
        let lookup = match (lines.set("priority"), lines.set("bandwidth")) {
            (Some(line), _) => Lookup::is(Schedule::Strict, line),
            (None, Some(line)) => Lookup::is(Schedule::Shared(line.number_after("percent")), line),
            (None, None) => Lookup::unknown("it has neither `priority` nor `bandwidth`"),
        };
        let queue = at.queue;
        Ok(lookup.fix_with(format!(
            "class type queuing c-out-8q-q{queue}; bandwidth remaining percent 50"
        )))
    }

    /// It is turned on for the switch, and again on each port (paregupt/nx-os ad8128f).
    fn watchdog(&self, at: &Classified<'_, u8>) -> LookupResult<()> {
        let command = "priority-flow-control watch-dog-interval";
        let is_off = |line: &Line| line.is_negated || !line.has("on");
        let own = self.stanzas.lines_of_port(at.traffic.port, None).last(command);
        let lookup = match (self.stanzas.globals().last(command), own) {
            (Some(line), _) if is_off(line) => {
                let lookup = Lookup::broken(line);
                Lookup { basis: format!("the whole switch has {}", lookup.basis), ..lookup }
            }
            (_, Some(line)) if is_off(line) => Lookup::broken(line),
            (Some(_), Some(line)) => Lookup::is((), line),
            (None, Some(_)) => Lookup::unknown("no line turns it on for the whole switch"),
            (_, None) => Lookup::unknown("no line of the port sets it"),
        };
        Ok(lookup.fix_with(format!("{command} on; interface {PORT}; {command} on")))
    }

    fn unread(&self) -> Vec<String> {
        let warn = |line: &Line| {
            format!("{} changes what the next hop sees, and is not followed", line.quoted())
        };
        Vec::from_iter(self.stanzas.anywhere("set dscp").map(warn))
    }
}
