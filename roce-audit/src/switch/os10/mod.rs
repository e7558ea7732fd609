//! Dell OS10: microsoft/AzureStack_Network_Switch_Config_Generator 51524fa, and for WRED Dell's
//! OS10 guide for the MX9116n, page 1245.

pub mod render;

use anyhow::Result;

use super::chain::{
    Classified, Curve, Dialect, EIGHT, Ingress, Lookup, LookupResult, PORT, Schedule, SwitchPorts,
};
use super::line::{Line, Lines};
use super::sizes::headroom_of_pause;
use super::stanzas::{Grammar, Stanzas};

const GRAMMAR: Grammar = Grammar {
    globals: &[],
    heads: &[
        "class-map",
        "policy-map",
        "system qos",
        "wred _",
        "trust _ _",
        "qos-map traffic-class _",
    ],
    blocks: &["class _"],
    of_port: &["service-policy", "priority-flow-control", "trust-map", "qos-map"],
};
const SYSTEM: Option<&str> = Some("system qos");

/// A Dell OS10 configuration.
pub struct Os10(Stanzas);

impl Os10 {
    pub fn parse(text: &str) -> Result<Self> {
        Stanzas::parse(&mark_uses_of_maps(text), &GRAMMAR).map(Self)
    }

    fn named<T>(&self, head: &str) -> Result<Lines<'_>, Lookup<T>> {
        Ok(self.0.named(head).ok_or_else(|| Lookup::dangling(head))?.lines())
    }

    /// The commands of the port's policy of this kind, in the classes that match `number`.
    fn of_class<T>(
        &self,
        port: &str,
        kind: &str,
        number: u8,
    ) -> Result<Option<(String, Lines<'_>)>, Lookup<T>> {
        let (direction, field) =
            if kind == "queuing" { ("output", "queue") } else { ("input", "qos-group") };
        let lines = self.0.lines_of_port(port, SYSTEM);
        let Some((name, _)) = lines.word(&format!("service-policy {direction} type {kind} _"))
        else {
            return Ok(None);
        };
        let head = format!("policy-map type {kind} {name}");
        let policy = self.0.named(&head).ok_or_else(|| Lookup::dangling(&head))?;
        let matches = |class: &Line| {
            let map = class
                .take("class _")
                .and_then(|[name]| self.0.named(&format!("class-map type {kind} {name}")));
            map.is_some_and(|map| {
                map.lines().listing(&format!("match {field} .."), number).is_some()
            })
        };
        Ok(Some((head, policy.block(matches))))
    }
}

/// `qos-map traffic-class NAME` both defines a map and puts it on a port. Only a definition is
/// followed by `queue`, so the others are given a word of their own.
fn mark_uses_of_maps(text: &str) -> String {
    let mut marked = String::with_capacity(text.len());
    let mut lines = text.lines();
    while let Some(line) = lines.next() {
        let is_definition = line.contains("qos-map") && {
            let next = lines.clone().find(|next| !next.trim().is_empty());
            next.is_some_and(|next| next.contains("queue ") && next.contains("qos-group"))
        };
        if is_definition {
            marked += line;
        } else {
            marked += &line.replace("qos-map traffic-class", "qos-map in-use");
        }
        marked.push('\n');
    }
    marked
}

impl Dialect for Os10 {
    type Class = u8;
    const NAME: &str = "Dell OS10";
    const TARGET: &str = "os10";

    fn ports(&self) -> SwitchPorts<'_> {
        self.0.ports()
    }

    fn class(&self, traffic: Ingress<'_>) -> LookupResult<u8> {
        let lines = self.0.lines_of_port(traffic.port, SYSTEM);
        if let Some(line) = lines.set("service-policy input type qos") {
            let why = format!("{} may set any class, and is not followed", line.quoted());
            return Ok(Lookup::unknown(why).fix("see its `set qos-group` lines"));
        }
        let dscp = traffic.dscp.value();
        let wanted = traffic.wanted_priority;
        let trust = format!(
            "trust dscp-map NAME; qos-group {wanted} dscp {dscp}; interface {PORT}; trust-map dscp NAME"
        );
        let (kind, key, name) =
            match (lines.word("trust-map dscp _"), lines.word("trust-map dot1p _"), traffic.pcp) {
                (Some((name, _)), ..) => ("dscp", dscp, name),
                (None, Some((name, _)), Some(pcp)) => ("dot1p", pcp, name),
                (None, Some((_, line)), None) => {
                    let why = format!("{} trusts the VLAN tag, and the policy DSCP", line.quoted());
                    return Ok(Lookup::broken(why).fix_with(trust));
                }
                (None, None, _) => {
                    return Ok(Lookup::unknown("no line says what the port trusts").fix_with(trust));
                }
            };
        let head = format!("trust {kind}-map {name}");
        let lookup = match self.named(&head)?.holding(&format!("qos-group _ {kind} .."), key) {
            Some((group, line)) => Lookup::number(group, line),
            None => Lookup::broken(format!("`{head}` does not have {key}")),
        };
        Ok(lookup.fix_with(format!("{head}; qos-group {wanted} {kind} {key}")))
    }

    fn classes(&self) -> Vec<u8> {
        EIGHT.collect()
    }

    fn priority(&self, traffic: Ingress<'_>, class: &u8) -> LookupResult<u8> {
        let (_, lines) = self.of_class(traffic.port, "network-qos", *class)?.unwrap_or_default();
        let wanted = traffic.wanted_priority;
        let lookup = match (lines.listing("pfc-cos ..", wanted), lines.word("pfc-cos _")) {
            (Some(line), _) => Lookup::is(wanted, line),
            (None, Some((priority, line))) => Lookup::number(priority, line),
            (None, None) => Lookup::is(*class, "the group's number"),
        };
        Ok(lookup.fix_with(format!("pfc-cos {wanted}")))
    }

    fn queue(&self, traffic: Ingress<'_>, class: &u8) -> LookupResult<u8> {
        let lines = self.0.lines_of_port(traffic.port, SYSTEM);
        let Some((name, _)) = lines.word("qos-map in-use _") else {
            let lookup = Lookup::unknown("the port has no `qos-map traffic-class`");
            return Ok(lookup.fix_with(format!("interface {PORT}; qos-map traffic-class NAME")));
        };
        let head = format!("qos-map traffic-class {name}");
        let lookup = match self.named(&head)?.holding("queue _ qos-group _", *class) {
            Some((queue, line)) => Lookup::number(queue, line),
            None => Lookup::unknown(format!("`{head}` does not have group {class}")),
        };
        Ok(lookup.fix_with(format!("{head}; queue {class} qos-group {class}")))
    }

    fn pfc(&self, at: &Classified<'_, u8>) -> LookupResult<()> {
        let port = at.traffic.port;
        self.0.pfc_mode(port, &["on"])?;
        let Some((head, lines)) = self.of_class(port, "network-qos", *at.class)? else {
            let lookup = Lookup::broken("the port has no `service-policy input type network-qos`");
            return Ok(lookup.fix_with(format!(
                "interface {PORT}; service-policy input type network-qos NAME"
            )));
        };
        let Some((_, cos)) = lines.set("pause").zip(lines.set("pfc-cos")) else {
            let why = format!("`{head}` lacks `pause` or `pfc-cos` for group {}", at.class);
            return Ok(Lookup::broken(why)
                .fix_with(format!("{head}; class NAME; pause; pfc-cos {}", at.priority)));
        };
        Ok(Lookup::is((), cos))
    }

    fn headroom(&self, at: &Classified<'_, u8>) -> LookupResult<()> {
        let (_, lines) =
            self.of_class(at.traffic.port, "network-qos", *at.class)?.unwrap_or_default();
        Ok(headroom_of_pause(lines.set("pause"), 1024))
    }

    fn ecn(&self, at: &Classified<'_, u8>) -> LookupResult<Curve> {
        let (_, lines) = self.of_class(at.traffic.port, "queuing", at.queue)?.unwrap_or_default();
        let fix = |name: &str| {
            format!(
                "wred {name}; random-detect color green minimum-threshold 256 maximum-threshold \
                 2048 drop-probability 5; random-detect ecn; and in the queue's class, \
                 random-detect {name}"
            )
        };
        // The word is a profile's name, even if it is "ecn".
        let Some((name, line)) = lines.word("random-detect _") else {
            return Ok(
                Lookup::broken("no queuing policy gives it `random-detect`").fix_with(fix("NAME"))
            );
        };
        let Some(profile) = self.0.named(&format!("wred {name}")) else {
            let why = format!("{} names a profile, and there is no `wred {name}`", line.quoted());
            return Ok(Lookup::broken(why).fix_with(fix(name)));
        };
        let lines = profile.lines();
        let curve =
            lines.set("random-detect color green").or(lines.set("random-detect minimum-threshold"));
        let lookup = match (lines.set("random-detect ecn"), curve) {
            (None, _) => {
                Lookup::broken(format!("without `random-detect ecn`, `wred {name}` drops instead"))
            }
            (Some(_), Some(line)) => Lookup::is(line.curve(), line),
            (Some(_), None) => {
                Lookup::unknown(format!("`wred {name}` has no thresholds for green"))
            }
        };
        Ok(lookup.fix_with(fix(name)))
    }

    fn scheduler(&self, at: &Classified<'_, u8>) -> LookupResult<Schedule> {
        let (_, lines) = self.of_class(at.traffic.port, "queuing", at.queue)?.unwrap_or_default();
        let lookup = match (lines.set("priority"), lines.set("bandwidth")) {
            (Some(line), _) => Lookup::is(Schedule::Strict, line),
            (None, Some(line)) => Lookup::is(Schedule::Shared(line.number_after("percent")), line),
            (None, None) => Lookup::unknown("it has neither `priority` nor `bandwidth`"),
        };
        Ok(lookup.fix("in the queue's class, bandwidth percent 50"))
    }

    fn watchdog(&self, _: &Classified<'_, u8>) -> LookupResult<()> {
        Ok(Lookup::unknown("no command for it is known on OS10").fix("see your release's manual"))
    }
}
