//! Arista EOS: aristanetworks/avd 3cac535, and AMD's RoCE guide (ROCm/gpu-cluster-networking
//! 1156b4e, docs/how-to/roce-network-config.rst), in which a traffic class has the priority and
//! the queue of its own number.

pub mod render;

use anyhow::Result;

use super::chain::{
    Classified, Curve, Dialect, EIGHT, Ingress, Lookup, LookupResult, PORT, Schedule, SwitchPorts,
};
use super::line::{Line, Lines, lists};
use super::stanzas::{Grammar, Stanza, Stanzas};

const GRAMMAR: Grammar = Grammar {
    globals: &[
        "qos map",
        "priority-flow-control all",
        "priority-flow-control pause watchdog default",
    ],
    heads: &["qos profile _", "policy-map", "class-map"],
    blocks: &["tx-queue _", "uc-tx-queue _", "mc-tx-queue _"],
    of_port: &[
        "qos",
        "service-profile",
        "service-policy",
        "priority-flow-control",
        "random-detect",
        "priority",
        "bandwidth",
    ],
};

/// An Arista EOS configuration.
pub struct Eos(Stanzas);

impl Eos {
    pub fn parse(text: &str) -> Result<Self> {
        Stanzas::parse(text, &GRAMMAR).map(Self)
    }

    /// A port's profile, and then its own stanzas.
    fn stanzas<T>(&self, port: &str) -> Result<Vec<&Stanza>, Lookup<T>> {
        let mut stanzas = self.0.of_port(port);
        if let Some((name, _)) = self.0.lines_of_port(port, None).word("service-profile _") {
            let head = format!("qos profile {name}");
            stanzas.insert(0, self.0.named(&head).ok_or_else(|| Lookup::dangling(head))?);
        }
        Ok(stanzas)
    }

    fn lines<T>(&self, port: &str) -> Result<Lines<'_>, Lookup<T>> {
        Ok(Lines(self.stanzas(port)?.into_iter().flat_map(|stanza| stanza.lines().0).collect()))
    }

    fn of_queue<T>(&self, at: &Classified<'_, u8>) -> Result<Lines<'_>, Lookup<T>> {
        let is_its = |head: &Line| {
            let queue = head.take("tx-queue _").or(head.take("uc-tx-queue _"));
            queue.is_some_and(|[queue]| lists(queue, at.queue))
        };
        let stanzas = self.stanzas(at.traffic.port)?;
        Ok(Lines(stanzas.into_iter().flat_map(|stanza| stanza.block(is_its).0).collect()))
    }
}

impl Dialect for Eos {
    type Class = u8;
    const NAME: &str = "Arista EOS";
    const TARGET: &str = "eos";

    fn ports(&self) -> SwitchPorts<'_> {
        self.0.ports()
    }

    fn class(&self, traffic: Ingress<'_>) -> LookupResult<u8> {
        let lines = self.lines(traffic.port)?;
        if let Some(line) = lines.set("service-policy type qos input") {
            let why = format!("{} may set any class, and is not followed", line.quoted());
            return Ok(Lookup::unknown(why).fix("see its `set traffic-class` lines"));
        }
        let trust = format!("interface {PORT}; qos trust dscp");
        let (kind, key) = match (lines.last("qos trust"), traffic.pcp) {
            (None, _) => {
                return Ok(Lookup::unknown("no line says what the port trusts").fix_with(trust));
            }
            (Some(line), _) if line.is_negated => return Ok(Lookup::broken(line).fix_with(trust)),
            (Some(line), _) if line.has("dscp") => ("dscp", traffic.dscp.value()),
            (Some(_), Some(pcp)) => ("cos", pcp),
            (Some(line), None) => return Ok(Lookup::broken(line).fix_with(trust)),
        };
        let lookup =
            match self.0.globals().mapped(&format!("qos map {kind} .. to traffic-class _"), key) {
                Some((class, line)) => Lookup::number(class, line),
                None => Lookup::unknown(format!(
                    "no `qos map {kind}` has {key}, so the platform chooses"
                )),
            };
        Ok(lookup
            .fix_with(format!("qos map {kind} {key} to traffic-class {}", traffic.wanted_priority)))
    }

    fn classes(&self) -> Vec<u8> {
        EIGHT.collect()
    }

    fn priority(&self, _: Ingress<'_>, class: &u8) -> LookupResult<u8> {
        Ok(Lookup::is(*class, "the class's number"))
    }

    fn queue(&self, _: Ingress<'_>, class: &u8) -> LookupResult<u8> {
        let globals = self.0.globals();
        let mapped = globals.mapped("qos map traffic-class .. to tx-queue _", *class);
        Ok(match mapped.or(globals.mapped("qos map traffic-class .. to uc-tx-queue _", *class)) {
            Some((queue, line)) => Lookup::number(queue, line),
            None => Lookup::is(*class, "the class's number"),
        })
    }

    fn pfc(&self, at: &Classified<'_, u8>) -> LookupResult<()> {
        if let Some(line) = self.0.globals().set("priority-flow-control all off") {
            return Ok(Lookup::broken(line).fix_with("no priority-flow-control all off"));
        }
        let lines = self.lines(at.traffic.port)?;
        let no_drop = format!("priority-flow-control priority {} no-drop", at.priority);
        let is_switch = |line: &&&Line| {
            ["on", "off", "mode"]
                .iter()
                .any(|word| line.starts(&format!("priority-flow-control {word}")))
                || line.text == "priority-flow-control"
        };
        let priority = lines.mapped("priority-flow-control priority _ _", at.priority);
        let lookup = match (lines.0.iter().rev().find(is_switch), priority) {
            (None, _) => Lookup::broken("the port has no `priority-flow-control on`"),
            (Some(line), _) if line.is_negated || !line.has("on") => Lookup::broken(*line),
            (_, Some((_, line))) if line.has("no-drop") => Lookup::is((), line),
            (_, Some((_, line))) => Lookup::broken(line),
            (_, None) => Lookup::broken(format!("the port has no `{no_drop}`")),
        };
        Ok(lookup.fix_with(format!("interface {PORT}; priority-flow-control on; {no_drop}")))
    }

    fn ecn(&self, at: &Classified<'_, u8>) -> LookupResult<Curve> {
        let lines = self.of_queue(at)?;
        let is_curve = |line: &&&Line| line.starts("random-detect ecn") && !line.has("count");
        let lookup = match (lines.0.iter().rev().find(is_curve), lines.set("random-detect drop")) {
            (Some(line), _) if !line.is_negated => Lookup::is(line.curve(), *line),
            (_, Some(line)) => Lookup::broken(format!("{} drops instead", line.quoted())),
            _ => Lookup::broken("it has no `random-detect ecn` with thresholds"),
        };
        Ok(lookup.fix_with(format!(
            "interface {PORT}; tx-queue {}; random-detect ecn minimum-threshold 256 kbytes \
             maximum-threshold 2048 kbytes max-mark-probability 5",
            at.queue
        )))
    }

    fn scheduler(&self, at: &Classified<'_, u8>) -> LookupResult<Schedule> {
        let lines = self.of_queue(at)?;
        let lookup = match (lines.last("priority"), lines.set("bandwidth percent")) {
            (Some(line), _) if !line.is_negated => Lookup::is(Schedule::Strict, line),
            (Some(_), Some(line)) => {
                Lookup::is(Schedule::Shared(line.number_after("percent")), line)
            }
            (Some(line), None) => Lookup::is(Schedule::Shared(None), line),
            (None, _) => Lookup::unknown("it has neither `priority strict` nor `no priority`"),
        };
        Ok(lookup.fix_with(format!(
            "interface {PORT}; tx-queue {}; no priority; bandwidth percent 50",
            at.queue
        )))
    }

    fn watchdog(&self, at: &Classified<'_, u8>) -> LookupResult<()> {
        let timeout = "priority-flow-control pause watchdog default timeout";
        let lines = self.lines(at.traffic.port)?;
        let is_off = |line: &&&Line| line.is_negated && line.text.ends_with("pause watchdog");
        let own = lines.set("priority-flow-control pause watchdog port timer");
        let lookup = match (lines.0.iter().find(is_off), own.or(self.0.globals().set(timeout))) {
            (Some(line), _) => Lookup::broken(*line),
            (None, Some(line))
                if line.after("timeout").next().is_some_and(|time| time.parse() == Ok(0.0)) =>
            {
                Lookup::broken(line)
            }
            (None, Some(line)) => Lookup::is((), line),
            (None, None) => Lookup::unknown("no line sets its timeout"),
        };
        Ok(lookup.fix_with(format!("{timeout} 0.4")))
    }
}
