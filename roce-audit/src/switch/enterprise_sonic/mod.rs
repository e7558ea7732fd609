//! The CLI of Enterprise SONiC: ansible-collections/dellemc.enterprise_sonic 9851e68, and AMD's
//! RoCE guide (ROCm/gpu-cluster-networking 1156b4e, docs/how-to/roce-network-config.rst). For the
//! buffers, its design document for RoCEv2, revision 0.5.

pub mod render;

use anyhow::Result;

use super::chain::{
    Answer, Curve, Dialect, EIGHT, Link, PORT, Place, Ports, Schedule, Search, Traffic,
};
use super::line::{Line, Lines, lists};
use super::stanzas::{Grammar, Stanzas};

const GRAMMAR: Grammar = Grammar {
    globals: &["roce enable", "buffer init", "qos buffer init"],
    heads: &["qos map _ _", "qos wred-policy _", "qos scheduler-policy _"],
    blocks: &["queue _"],
    of_port: &["qos-map", "queue", "scheduler-policy", "priority-flow-control"],
};

/// The priorities, priority groups and queues that can be lossless (sections 2.2.1.4 and 2.2.4).
const LOSSLESS: [u8; 2] = [3, 4];

pub struct EnterpriseSonic(Stanzas);

impl EnterpriseSonic {
    pub fn parse(text: &str) -> Result<Self> {
        Stanzas::parse(text, &GRAMMAR).map(Self)
    }

    fn lines(&self, port: &str) -> Lines<'_> {
        self.0.lines_of_port(port, None)
    }

    /// Why the buffers drop this traffic in spite of PFC, or may. All are lossy until one of two
    /// commands and a reboot (sections 2.2.2 and 2.2.4).
    fn lossy_buffers(&self, at: &Place<'_, u8>) -> Option<Link<()>> {
        let globals = self.0.globals();
        let init = globals.set("buffer init").or(globals.set("qos buffer init"));
        let roce = globals.set("roce enable");
        if init.filter(|line| line.has("lossless")).or(roce).is_none() {
            let link = Link::broken(
                "without `buffer init lossless` or `roce enable`, all buffers are lossy",
            );
            return Some(
                link.fix("buffer init lossless, which saves the configuration and reboots"),
            );
        }
        let port = at.traffic.port;
        let or_priority = |map| {
            let link = self.look_up(port, map, *at.class, at.priority);
            link.and_then(|link| link.value().copied()).unwrap_or(at.priority)
        };
        let used = [
            ("priority", at.priority),
            ("priority group", or_priority(Map::GROUP)),
            ("queue", or_priority(Map::QUEUE)),
        ];
        let (what, number) = used.into_iter().find(|(_, number)| !LOSSLESS.contains(number))?;
        // Later releases let it choose the priorities, and no source says what becomes of the rest.
        let link = match globals.listing("roce enable pfc-priority _", number) {
            Some(line) => {
                Link::unknown(format!("{} may give {what} {number} buffers", line.quoted()))
            }
            None => Link::broken(format!(
                "{what} {number} has no lossless buffers, which only 3 and 4 get"
            )),
        };
        Some(link.fix("move RoCE to priority, priority group and queue 3 or 4"))
    }

    /// `roce enable` binds maps, PFC and ECN of its own to every port (section 2.2.7), which a
    /// release may have changed.
    fn lacks<T>(&self, what: &str) -> Link<T> {
        if self.0.globals().set("roce enable").is_some() {
            Link::unknown(format!("the port has no `{what}`, which `roce enable` may have added"))
        } else {
            Link::broken(format!("the port has no `{what}`"))
        }
    }

    /// Follows `key` through the port's map of this kind, whose lines read "FROM list TO number".
    /// Returns `None` if the port has no such map.
    fn look_up(&self, port: &str, map: Map, key: u8, wanted: u8) -> Option<Link<u8>> {
        let Map { kind, from, to } = map;
        let (name, _) = self.lines(port).word(&format!("qos-map {kind} _"))?;
        let head = format!("qos map {kind} {name}");
        let Some(stanza) = self.0.named(&head) else { return Some(Link::dangling(head)) };
        let link = match stanza.lines().mapped(&format!("{from} .. {to} _"), key) {
            Some((value, line)) => Link::number(value, line),
            None => Link::broken(format!("`{head}` does not have {key}")),
        };
        Some(link.fix_with(format!("{head}; {from} {key} {to} {wanted}")))
    }
}

#[derive(Clone, Copy)]
struct Map {
    kind: &'static str,
    from: &'static str,
    to: &'static str,
}

impl Map {
    const CLASS: Self = Self { kind: "dscp-tc", from: "dscp", to: "traffic-class" };
    const QUEUE: Self = Self { kind: "tc-queue", from: "traffic-class", to: "queue" };
    const GROUP: Self = Self { kind: "tc-pg", from: "traffic-class", to: "priority-group" };
    const PAUSED_GROUP: Self = Self { kind: "pfc-priority-pg", from: "pfc-priority", to: "pg" };
    const PAUSED_QUEUE: Self =
        Self { kind: "pfc-priority-queue", from: "pfc-priority", to: "queue" };

    fn fix(self) -> String {
        format!("interface {PORT}; qos-map {} NAME", self.kind)
    }

    fn unset(self) -> Link<u8> {
        Link::unknown(format!("the port has no `qos-map {}`", self.kind)).fix_with(self.fix())
    }
}

impl Dialect for EnterpriseSonic {
    type Class = u8;
    const NAME: &str = "Enterprise SONiC";
    const TARGET: &str = "enterprise-sonic";

    fn ports(&self) -> Ports<'_> {
        self.0.ports()
    }

    fn class(&self, traffic: Traffic<'_>) -> Search<u8> {
        let found =
            self.look_up(traffic.port, Map::CLASS, traffic.dscp.value(), traffic.wanted_priority);
        Ok(found.unwrap_or_else(|| self.lacks("qos-map dscp-tc").fix_with(Map::CLASS.fix())))
    }

    fn classes(&self) -> Vec<u8> {
        EIGHT.collect()
    }

    fn priority(&self, traffic: Traffic<'_>, class: &u8) -> Search<u8> {
        let port = traffic.port;
        let wanted = traffic.wanted_priority;
        let grouped =
            self.look_up(port, Map::GROUP, *class, wanted).ok_or_else(|| Map::GROUP.unset())?;
        let Some(&group) = grouped.value() else { return Ok(grouped) };
        let Some(paused) = self.look_up(port, Map::PAUSED_GROUP, wanted, group) else {
            return Ok(grouped);
        };
        Ok(match paused.value() {
            Some(&its) if its == group => Link::is(wanted, paused.basis),
            Some(_) if group == wanted => Link::broken(paused.basis).fix(paused.fix),
            Some(_) => grouped,
            None => paused,
        })
    }

    fn queue(&self, traffic: Traffic<'_>, class: &u8) -> Search<u8> {
        self.look_up(traffic.port, Map::QUEUE, *class, *class).ok_or_else(|| Map::QUEUE.unset())
    }

    fn pfc(&self, at: &Place<'_, u8>) -> Search<()> {
        let command = format!("priority-flow-control priority {}", at.priority);
        let link = match self
            .lines(at.traffic.port)
            .listing("priority-flow-control priority ..", at.priority)
        {
            Some(line) => Link::is((), line),
            None => self.lacks(&command),
        };
        Ok(match self.lossy_buffers(at) {
            Some(lossy) if !matches!(link.answer, Answer::Broken) => lossy,
            _ => link.fix_with(format!("interface {PORT}; {command}")),
        })
    }

    fn paused_queue(&self, at: &Place<'_, u8>) -> Option<Link<u8>> {
        self.look_up(at.traffic.port, Map::PAUSED_QUEUE, at.priority, at.queue)
    }

    fn ecn(&self, at: &Place<'_, u8>) -> Search<Curve> {
        let Some((name, _)) = self.lines(at.traffic.port).mapped("queue _ wred-policy _", at.queue)
        else {
            let command = format!("queue {} wred-policy", at.queue);
            return Ok(self.lacks(&command).fix_with(format!("interface {PORT}; {command} NAME")));
        };
        let head = format!("qos wred-policy {name}");
        let lines = self.0.named(&head).ok_or_else(|| Link::dangling(&head))?.lines();
        let marks = lines.set("ecn").is_some_and(|line| line.has("green") || line.has("all"));
        let link = match lines.set("green") {
            _ if !marks => Link::broken(format!("without `ecn green`, `{head}` drops instead")),
            Some(line) => Link::is(line.curve(), line),
            None => Link::broken(format!("`{head}` has no thresholds for green")),
        };
        Ok(link.fix_with(format!(
            "{head}; green minimum-threshold 256 maximum-threshold 2048 drop-probability 5; ecn green"
        )))
    }

    fn scheduler(&self, at: &Place<'_, u8>) -> Search<Schedule> {
        let Some((name, _)) = self.lines(at.traffic.port).word("scheduler-policy _") else {
            let link = Link::unknown("the port has no `scheduler-policy`");
            return Ok(link.fix_with(format!("interface {PORT}; scheduler-policy NAME")));
        };
        let head = format!("qos scheduler-policy {name}");
        let policy = self.0.named(&head).ok_or_else(|| Link::dangling(&head))?;
        let is_its =
            |block: &Line| block.take("queue _").is_some_and(|[list]| lists(list, at.queue));
        let lines = policy.block(is_its);
        let link = match (lines.set("type"), lines.set("weight")) {
            (Some(line), _) if line.has("strict") => Link::is(Schedule::Strict, line),
            (_, Some(line)) | (Some(line), None) => {
                Link::is(Schedule::Shared(line.number_after("weight")), line)
            }
            (None, None) => Link::unknown(format!("`{head}` leaves it out")),
        };
        Ok(link.fix_with(format!("{head}; queue {}; type dwrr; weight 50", at.queue)))
    }

    fn watchdog(&self, at: &Place<'_, u8>) -> Search<()> {
        let command = "priority-flow-control watchdog on";
        let link = match self.lines(at.traffic.port).last(command) {
            Some(line) if line.is_negated => Link::broken(line),
            Some(line) => Link::is((), line),
            None => Link::unknown("no line of the port sets it"),
        };
        Ok(link.fix_with(format!("interface {PORT}; {command} detect-time 400")))
    }
}
