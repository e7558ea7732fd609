//! Cisco NX-OS on the Nexus 9000, as in AMD's RoCE guide (ROCm/gpu-cluster-networking 1156b4e,
//! docs/how-to/roce-network-config.rst). QoS group N has the classes `c-8q-nqN` and `c-out-8q-qN`.

use std::collections::HashMap;

use anyhow::Result;

use super::chain::{Curve, Dialect, Link, PORT, Place, Ports, Schedule, Search, Traffic};
use super::line::{Line, Lines, lists};
use super::stanzas::{Grammar, Stanza, Stanzas};

const GRAMMAR: Grammar = Grammar {
    globals: &["priority-flow-control override-interface"],
    heads: &["class-map", "policy-map", "system qos", "port-profile"],
    blocks: &["class _"],
    of_port: &["service-policy", "priority-flow-control", "inherit port-profile"],
};
const SYSTEM: Option<&str> = Some("system qos");

pub struct Nxos(Stanzas);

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
        Stanzas::parse(text, &GRAMMAR).map(Self)
    }

    /// The commands for a group in the policy of this kind that the port or the system uses.
    fn of_group<T>(
        &self,
        port: &str,
        kind: &str,
        group: u8,
    ) -> Result<Option<(String, Lines<'_>)>, Link<T>> {
        let direction = if kind == "queuing" { " output" } else { "" };
        let lines = self.0.lines_of_port(port, SYSTEM);
        let Some((name, _)) = lines.word(&format!("service-policy type {kind}{direction} _"))
        else {
            return Ok(None);
        };
        let head = format!("policy-map type {kind} {name}");
        let policy = self.0.named(&head).ok_or_else(|| Link::dangling(&head))?;
        let ending = if group == 0 { "q-default".into() } else { format!("q{group}") };
        Ok(Some((head, policy.block(|class| class.text.ends_with(&ending)))))
    }

    /// `type qos` and `match-all` are what a class map is when it does not say.
    fn class_map(&self, name: &str) -> Option<(&Stanza, bool)> {
        let ways = [("match-any ", true), ("match-all ", false), ("", false)];
        ["type qos ", ""].into_iter().find_map(|kind| {
            ways.into_iter().find_map(|(way, takes_any)| {
                Some((self.0.named(&format!("class-map {kind}{way}{name}"))?, takes_any))
            })
        })
    }

    fn takes(&self, name: &str, traffic: Traffic<'_>) -> Result<Match, Link<u8>> {
        let (map, takes_any) =
            self.class_map(name).ok_or_else(|| Link::dangling(format!("class-map {name}")))?;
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
    fn classify(&self, head: &str, policy: &Stanza, traffic: Traffic<'_>) -> Search<u8> {
        let name_of = |class: &Line| class.text.rsplit(' ').next().unwrap_or_default().to_owned();
        let classes = in_force(policy, "class _");
        let mut chosen = "class-default".to_owned();
        for name in classes.into_iter().map(name_of).filter(|name| name != "class-default") {
            match self.takes(&name, traffic)? {
                Match::No => continue,
                Match::Yes => chosen = name,
                Match::Perhaps => {
                    return Ok(Link::unknown(format!(
                        "class-map {name} matches on more than DSCP"
                    )));
                }
            }
            break;
        }
        let lines = policy.block(|class| name_of(class) == chosen);
        Ok(match lines.word("set qos-group _") {
            Some((group, line)) => {
                let link = Link::number(group, line);
                Link { basis: format!("`class {chosen}`, {}", link.basis), ..link }
            }
            None => Link::broken(format!(
                "it is in `class {chosen}` of `{head}`, which sets no qos-group"
            )),
        })
    }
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

    fn ports(&self) -> Ports<'_> {
        self.0.ports()
    }

    fn class(&self, traffic: Traffic<'_>) -> Search<u8> {
        let lines = self.0.lines_of_port(traffic.port, SYSTEM);
        let used = lines.word("service-policy type qos input _");
        let Some((name, _)) = used.or(lines.word("service-policy input _")) else {
            let link = Link::broken("the port has no `service-policy type qos input`");
            return Ok(link.fix(format!("interface {PORT}; service-policy type qos input NAME")));
        };
        let head = format!("policy-map type qos {name}");
        let policy = self.0.named(&head).or(self.0.named(&format!("policy-map {name}")));
        let link = self.classify(&head, policy.ok_or_else(|| Link::dangling(&head))?, traffic)?;
        let dscp = traffic.dscp;
        let group = traffic.wanted_priority;
        Ok(link.fix(format!(
            "class-map type qos match-any DSCP{dscp}; match dscp {dscp}; {head}; class DSCP{dscp}; \
             set qos-group {group}"
        )))
    }

    fn priority(&self, traffic: Traffic<'_>, class: &u8) -> Search<u8> {
        let group = self.of_group(traffic.port, "network-qos", *class)?;
        let paused = group.as_ref().and_then(|(_, lines)| lines.set("pause"));
        let link = match paused.and_then(|line| Some((line.after("pfc-cos").next()?, line))) {
            Some((list, line)) if lists(list, traffic.wanted_priority) => {
                Link::is(traffic.wanted_priority, line)
            }
            Some((list, line)) => Link::number(list, line),
            None => Link::is(*class, "the group's number"),
        };
        let wanted = traffic.wanted_priority;
        Ok(link.fix(format!("class type network-qos c-8q-nq{class}; pause pfc-cos {wanted}")))
    }

    fn queue(&self, _: Traffic<'_>, class: &u8) -> Search<u8> {
        Ok(Link::is(*class, "the group's number"))
    }

    fn pfc(&self, at: &Place<'_, u8>) -> Search<()> {
        if let Some(line) =
            self.0.globals().set("priority-flow-control override-interface mode off")
        {
            return Ok(Link::broken(line).fix(format!("no {}", line.text)));
        }
        let Some((head, lines)) = self.of_group(at.traffic.port, "network-qos", *at.class)? else {
            let link = Link::broken("`system qos` has no `service-policy type network-qos`");
            return Ok(link.fix("system qos; service-policy type network-qos NAME"));
        };
        let Some(pause) = lines.set("pause") else {
            let group = at.class;
            let priority = at.priority;
            let link = Link::broken(format!("`{head}` has no `pause` for group {group}"));
            return Ok(link.fix(format!(
                "{head}; class type network-qos c-8q-nq{group}; pause pfc-cos {priority}"
            )));
        };
        let link =
            match self.0.lines_of_port(at.traffic.port, None).set("priority-flow-control mode") {
                Some(_) if pause.has("receive") => {
                    return Ok(Link::broken(pause).fix(format!("pause pfc-cos {}", at.priority)));
                }
                Some(mode) if mode.has("on") => Link::is((), pause),
                Some(mode) if mode.has("auto") => {
                    Link::unknown(format!("with {}, the host's DCBX decides", mode.quoted()))
                }
                Some(mode) => Link::broken(mode),
                None => Link::broken("the port has no `priority-flow-control mode on`"),
            };
        Ok(link.fix(format!("interface {PORT}; priority-flow-control mode on")))
    }

    fn ecn(&self, at: &Place<'_, u8>) -> Search<Curve> {
        let Some((head, lines)) = self.of_group(at.traffic.port, "queuing", at.queue)? else {
            let link = Link::broken("no `service-policy type queuing output` is in use");
            return Ok(link.fix("system qos; service-policy type queuing output NAME"));
        };
        let link = match (lines.set("random-detect"), lines.set("afd")) {
            (Some(line), _) | (_, Some(line)) if line.has("ecn") => Link::is(line.curve(), line),
            (Some(line), _) | (_, Some(line)) => {
                Link::broken(format!("without `ecn`, {} drops instead", line.quoted()))
            }
            (None, None) => Link::broken(format!("`{head}` has no `random-detect` for it")),
        };
        Ok(link.fix(format!(
            "{head}; class type queuing c-out-8q-q{}; random-detect minimum-threshold 256 kbytes \
             maximum-threshold 2048 kbytes drop-probability 5 weight 0 ecn",
            at.queue
        )))
    }

    fn scheduler(&self, at: &Place<'_, u8>) -> Search<Schedule> {
        let (_, lines) = self.of_group(at.traffic.port, "queuing", at.queue)?.unwrap_or_default();
        let link = match (lines.set("priority"), lines.set("bandwidth")) {
            (Some(line), _) => Link::is(Schedule::Strict, line),
            (None, Some(line)) => Link::is(Schedule::Shared(line.number_after("percent")), line),
            (None, None) => Link::unknown("it has neither `priority` nor `bandwidth`"),
        };
        let queue = at.queue;
        Ok(link
            .fix(format!("class type queuing c-out-8q-q{queue}; bandwidth remaining percent 50")))
    }

    fn watchdog(&self, at: &Place<'_, u8>) -> Search<()> {
        let command = "priority-flow-control watch-dog-interval";
        let link = match self.0.lines_of_port(at.traffic.port, None).last(command) {
            Some(line) if line.has("on") && !line.is_negated => Link::is((), line),
            Some(line) => Link::broken(line),
            None => Link::unknown("no line of the port sets it"),
        };
        Ok(link.fix(format!("interface {PORT}; {command} on")))
    }

    fn unread(&self) -> Vec<String> {
        let warn = |line: &Line| {
            format!("{} changes what the next hop sees, and is not followed", line.quoted())
        };
        Vec::from_iter(self.0.anywhere("set dscp").map(warn))
    }
}
