//! Junos on the QFX, as in Juniper's validated designs (Juniper/jvd 005ab34).

pub mod render;
mod statements;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use roce_model::policy::{Dscp, is_pattern, matches_any};
use roce_model::text::natural;

use self::statements::Statements;
use super::chain::{
    Classified, Curve, Dialect, Ingress, Lookup, LookupResult, PORT, Schedule, SwitchPorts,
};
use super::line::{Line, Lines};

const SET: &str = "set class-of-service";
const PROFILE: &str = "congestion-notification-profile";
/// A class that the platform has without a statement.
const STOCK_LOSSLESS: &str = "no-loss";
/// Each is followed for each port, so a file with more is not searched.
const MAX_CLASSES: usize = 32;

/// A Junos configuration.
pub struct Junos(Statements);

impl Junos {
    pub fn parse(text: &str) -> Result<Self> {
        statements::parse(text).map(Self)
    }

    fn under(&self, pattern: &str) -> Lines<'_> {
        Lines(self.0.lines.iter().filter(|line| line.starts(pattern)).collect())
    }

    /// The statements of an object, which must be in the file.
    fn object<T>(&self, path: &str) -> Result<Lines<'_>, Lookup<T>> {
        let lines = self.under(path);
        if lines.0.is_empty() { Err(Lookup::dangling(path)) } else { Ok(lines) }
    }

    /// The statements that hold for a port: those for `all`, for a pattern, and then its own.
    fn of_port(&self, port: &str) -> Vec<&Line> {
        let bundle = self.0.interfaces.get(port).and_then(|port| port.bundle.as_deref());
        let names = [Some(port), bundle];
        let rank = |line: &Line| {
            let [name] = line.take("interfaces _")?;
            if names.contains(&Some(name)) {
                return Some(2);
            }
            let fits = |own: &&str| is_pattern(name) && matches_any(&[name.into()], own);
            if names.iter().flatten().any(fits) { Some(1) } else { (name == "all").then_some(0) }
        };
        let mut lines: Vec<_> =
            self.0.lines.iter().filter_map(|line| Some((rank(line)?, line))).collect();
        lines.sort_by_key(|(rank, _)| *rank);
        lines.into_iter().map(|(_, line)| line).collect()
    }

    /// The name of what the port is bound to, with or without a unit.
    fn bound(&self, port: &str, what: &str) -> Option<&str> {
        let patterns = [format!("interfaces _ {what} _"), format!("interfaces _ unit _ {what} _")];
        self.of_port(port).into_iter().rev().find_map(|line| {
            let own = line.take(&patterns[0]).map(|[_, name]| name);
            own.or(line.take(&patterns[1]).map(|[_, _, name]| name))
        })
    }

    /// Why the port's last classifier may not hold for all of its units.
    fn exception(&self, port: &str) -> Option<String> {
        if let Some(class) = self.bound(port, "forwarding-class") {
            return Some(format!("a unit puts all of its traffic in {class}"));
        }
        let lines = self.of_port(port);
        let of_units =
            lines.iter().filter_map(|line| line.take("interfaces _ unit _ classifiers dscp _"));
        let of_units: BTreeMap<&str, &str> = of_units.map(|[_, unit, name]| (unit, name)).collect();
        let names: BTreeSet<&str> = of_units.into_values().collect();
        (names.len() > 1).then(|| "its units have different classifiers".into())
    }

    /// The loss priority that the port's classifier gives.
    fn loss_priority(&self, traffic: Ingress<'_>) -> Option<&str> {
        let name = self.bound(traffic.port, "classifiers dscp")?;
        let lines = self.under(&format!("classifiers dscp {name}")).0;
        let line = lines
            .into_iter()
            .rev()
            .find(|line| self.has_point(line, "code-points", traffic.dscp.value()))?;
        line.after("loss-priority").next()
    }

    /// Whether the code points that follow `key` have `value`: in binary, or by an alias.
    fn has_point(&self, line: &Line, key: &str, value: u8) -> bool {
        let point = |word: &str| {
            let alias = self.0.lines.iter().find_map(|line| {
                line.take("code-point-aliases _ _ _").filter(|[_, name, _]| *name == word)
            });
            let bits = alias.map_or(word, |[.., bits]| bits);
            let named = match word {
                "nc1" => Some(48),
                "nc2" => Some(56),
                _ => Dscp::from_name(word).map(Dscp::value),
            };
            u8::from_str_radix(bits, 2).ok().or(named)
        };
        let read = |word: &str| u8::from_str_radix(word, 2).ok().or_else(|| point(word));
        line.after(key).any(|word| read(word) == Some(value))
    }

    fn attribute(&self, class: &str, word: &str) -> Option<&Line> {
        let lines = self.under(&format!("forwarding-classes class {class}")).0;
        lines.into_iter().rev().find(|line| line.after("class").skip(1).any(|own| own == word))
    }

    fn profile<T>(&self, port: &str) -> Result<(&str, Lines<'_>), Lookup<T>> {
        let name = self.bound(port, PROFILE).ok_or_else(|| {
            let lookup = Lookup::broken(format!("the port has no `{PROFILE}`"));
            lookup.fix_with(format!("{SET} interfaces {PORT} {PROFILE} NAME"))
        })?;
        Ok((name, self.object(&format!("{PROFILE} {name}"))?))
    }

    /// The name of a class's scheduler, if the port gives it one.
    fn scheduler_of<T>(&self, at: &Classified<'_, String>) -> Result<Option<&str>, Lookup<T>> {
        if self.bound(at.traffic.port, "forwarding-class-set").is_some() {
            return Err(Lookup::unknown("its `forwarding-class-set` is not followed"));
        }
        let Some(map) = self.bound(at.traffic.port, "scheduler-map") else { return Ok(None) };
        let lines = self.object(&format!("scheduler-maps {map}"))?;
        let pattern = format!("scheduler-maps {map} forwarding-class {} scheduler _", at.class);
        Ok(lines.word(&pattern).map(|(name, _)| name))
    }

    fn curve(&self, profile: &str) -> LookupResult<Curve> {
        let lines = self.object(&format!("drop-profiles {profile}"))?;
        let numbers = |key: &str| -> Vec<u64> {
            let of = |line: &&Line| {
                let words = line.after(key).filter(|word| *word != "[");
                words.map_while(|word| word.parse().ok()).collect::<Vec<_>>()
            };
            lines.0.iter().flat_map(of).collect()
        };
        let levels = numbers("fill-level");
        let thresholds = levels.first().zip(levels.last()).map(|(min, max)| [*min, *max]);
        let percent = numbers("drop-probability").into_iter().max();
        let curve = Curve { thresholds, unit: "percent of its buffer".into(), percent };
        Ok(Lookup::is(curve, format!("`drop-profiles {profile}`")))
    }
}

impl Dialect for Junos {
    type Class = String;
    const NAME: &str = "Junos";
    const TARGET: &str = "junos";

    fn ports(&self) -> SwitchPorts<'_> {
        let known = &self.0.interfaces;
        let mut names: BTreeSet<&str> = known.keys().map(String::as_str).collect();
        let named = self.0.lines.iter().filter_map(|line| line.take("interfaces _"));
        // A pattern stands for the ports that the file does not list.
        let stands_alone =
            |name: &&str| known.is_empty() || statements::is_physical(name) && !is_pattern(name);
        names.extend(named.map(|[name]| name).filter(stands_alone));
        let mut names: Vec<&str> = names.into_iter().collect();
        names.retain(|name| !known.get(*name).is_some_and(|port| port.is_disabled));
        // One without PFC only holds what the ports have in common that are named beside it.
        let all = names.clone();
        names.retain(|name| {
            let is_wide = *name == "all" || is_pattern(name);
            let covers = |other: &&str| {
                other != name && (*name == "all" || matches_any(&[name.to_string()], other))
            };
            !is_wide || !all.iter().any(covers) || self.bound(name, PROFILE).is_some()
        });
        names.sort_by_key(|name| natural(name));
        let (bare, configured) = names.into_iter().partition(|name| self.of_port(name).is_empty());
        SwitchPorts { configured, bare }
    }

    fn class(&self, traffic: Ingress<'_>) -> LookupResult<String> {
        if let Some(why) = self.exception(traffic.port) {
            return Ok(Lookup::unknown(why).fix("see which unit RoCE uses, and what holds there"));
        }
        let Some(name) = self.bound(traffic.port, "classifiers dscp") else {
            let lookup =
                Lookup::unknown("the port has no `classifiers dscp`, so the platform chooses");
            return Ok(
                lookup.fix_with(format!("{SET} interfaces {PORT} unit 0 classifiers dscp NAME"))
            );
        };
        let path = format!("classifiers dscp {name}");
        let lines = self.object(&path)?;
        let dscp = traffic.dscp.value();
        let line = lines.0.iter().rev().find(|line| self.has_point(line, "code-points", dscp));
        let lookup = match line
            .and_then(|line| Some((line.after("forwarding-class").next()?, line)))
        {
            Some((class, line)) => {
                let quote = format!("`{path} forwarding-class {class}`, code point {dscp:06b}");
                Lookup { line: line.number.try_into().ok(), ..Lookup::is(class.to_owned(), quote) }
            }
            None if lines.set(&format!("{path} import")).is_some() => {
                Lookup::unknown(format!("`{path}` imports its class for {dscp:06b}"))
            }
            None => Lookup::broken(format!("`{path}` does not have {dscp:06b}")),
        };
        Ok(lookup.fix_with(format!(
            "{SET} {path} forwarding-class NAME loss-priority low code-points {dscp:06b}"
        )))
    }

    fn classes(&self) -> Vec<String> {
        let of_class =
            self.0.lines.iter().filter_map(|line| line.take("forwarding-classes class _"));
        let scheduled =
            self.0.lines.iter().filter_map(|line| line.take("scheduler-maps _ forwarding-class _"));
        let mut names: BTreeSet<&str> = of_class.map(|[name]| name).collect();
        names.extend(scheduled.map(|[_, name]| name));
        names.insert(STOCK_LOSSLESS);
        // A group that is out of sight may hold anything.
        if self.0.lacks_groups || names.len() > MAX_CLASSES {
            return Vec::new();
        }
        names.into_iter().map(String::from).collect()
    }

    fn priority(&self, traffic: Ingress<'_>, class: &String) -> LookupResult<u8> {
        let path = format!("forwarding-classes class {class}");
        self.object(&path)?;
        let lookup = match (self.attribute(class, "pfc-priority"), traffic.pcp) {
            (Some(line), _) => {
                Lookup::number(line.after("pfc-priority").next().unwrap_or_default(), line)
            }
            (None, Some(pcp)) => Lookup::is(pcp, "the VLAN tag"),
            (None, None) => Lookup::broken(format!("`{path}` has no `pfc-priority`")),
        };
        Ok(lookup
            .fix_with(format!("{SET} {path} no-loss pfc-priority {}", traffic.wanted_priority)))
    }

    fn queue(&self, _: Ingress<'_>, class: &String) -> LookupResult<u8> {
        let line = self.attribute(class, "queue-num");
        let line =
            line.ok_or_else(|| Lookup::dangling(format!("the `queue-num` of class {class}")))?;
        Ok(Lookup::number(line.after("queue-num").next().unwrap_or_default(), line))
    }

    fn pfc(&self, at: &Classified<'_, String>) -> LookupResult<()> {
        let path = format!("forwarding-classes class {}", at.class);
        let defined = self.object(&path);
        if defined.is_ok() && self.attribute(at.class, "no-loss").is_none() {
            let lookup = Lookup::broken(format!("`{path}` is not `no-loss`"));
            return Ok(lookup.fix_with(format!("{SET} {path} no-loss")));
        }
        let (name, lines) = self.profile(at.traffic.port)?;
        let input = |kind: &str, point: u8| {
            let pattern = format!("{PROFILE} {name} input {kind} code-point");
            let pauses = |line: &&&Line| {
                line.starts(&pattern)
                    && line.has("pfc")
                    && self.has_point(line, "code-point", point)
            };
            lines.0.iter().find(pauses).copied()
        };
        let dscp = at.traffic.dscp.value();
        let wanted = format!("{PROFILE} {name} input dscp code-point {dscp:06b} pfc");
        let lookup =
            match input("dscp", dscp).or(at.traffic.pcp.and_then(|pcp| input("ieee-802.1", pcp))) {
                Some(line) => defined.map(|_| Lookup::is((), line))?,
                None => Lookup::broken(format!("there is no `{wanted}`")),
            };
        Ok(lookup.fix_with(format!("{SET} {wanted}")))
    }

    fn paused_queue(&self, at: &Classified<'_, String>) -> Option<Lookup<u8>> {
        let (name, lines) = self.profile::<u8>(at.traffic.port).ok()?;
        let output = format!("{PROFILE} {name} output ieee-802.1 code-point {:03b}", at.priority);
        let pattern = format!("{output} flow-control-queue");
        let lookup = match lines.listing(&format!("{pattern} .."), at.queue) {
            Some(line) => Lookup::is(at.queue, line),
            None => match lines.word(&format!("{pattern} _")) {
                Some((queue, line)) => Lookup::number(queue, line),
                None => Lookup::unknown(format!("there is no `{output}`")),
            },
        };
        Some(lookup.fix_with(format!("{SET} {pattern} {}", at.queue)))
    }

    fn headroom(&self, _: &Classified<'_, String>) -> LookupResult<()> {
        let path = "shared-buffer ingress buffer-partition lossless-headroom percent";
        let lookup = match self.under(path).word(&format!("{path} _")) {
            Some(("0", line)) => Lookup::broken(line),
            Some((_, line)) => Lookup::is((), line),
            None => Lookup::unknown("the file leaves `lossless-headroom` to the platform"),
        };
        Ok(lookup.fix(format!("{SET} {path} N, with the other partitions adding up to 100")))
    }

    fn ecn(&self, at: &Classified<'_, String>) -> LookupResult<Curve> {
        let Some(name) = self.scheduler_of(at)? else {
            let lookup =
                Lookup::broken(format!("no `scheduler-map` gives {} a scheduler", at.class));
            return Ok(lookup.fix_with(format!(
                "{SET} scheduler-maps NAME forwarding-class {} scheduler NAME",
                at.class
            )));
        };
        let path = format!("schedulers {name}");
        let lines = self.object(&path)?;
        if !lines.0.iter().any(|line| line.has("explicit-congestion-notification")) {
            let lookup =
                Lookup::broken(format!("`{path}` has no `explicit-congestion-notification`"));
            return Ok(lookup.fix_with(format!("{SET} {path} explicit-congestion-notification")));
        }
        let own = self.loss_priority(at.traffic).unwrap_or("low");
        let is_ours = |line: &&&Line| {
            line.after("loss-priority").next().is_some_and(|which| ["any", own].contains(&which))
        };
        let profile =
            lines.0.iter().rev().find(is_ours).and_then(|line| line.after("drop-profile").next());
        let Some(profile) = profile else {
            let lookup =
                Lookup::broken(format!("`{path}` has no drop profile, so no level to mark at"));
            return Ok(lookup.fix_with(format!(
                "{SET} {path} drop-profile-map loss-priority any protocol any drop-profile NAME"
            )));
        };
        Ok(self.curve(profile)?.fix_with(format!(
            "{SET} drop-profiles {profile} interpolate fill-level [ 55 90 ] drop-probability [ 0 100 ]"
        )))
    }

    fn scheduler(&self, at: &Classified<'_, String>) -> LookupResult<Schedule> {
        let name =
            self.scheduler_of(at)?.ok_or_else(|| Lookup::unknown("its class has no scheduler"))?;
        let path = format!("schedulers {name}");
        let lines = self.object(&path)?;
        let strict = lines.set(&format!("{path} priority strict-high"));
        let lookup = match (strict, lines.set(&format!("{path} transmit-rate"))) {
            (Some(line), _) => Lookup::is(Schedule::Strict, line),
            (None, Some(line)) => Lookup::is(Schedule::Shared(line.number_after("percent")), line),
            (None, None) => Lookup::unknown(format!("`{path}` has no `transmit-rate`")),
        };
        Ok(lookup.fix_with(format!("{SET} {path} transmit-rate percent 50")))
    }

    fn watchdog(&self, at: &Classified<'_, String>) -> LookupResult<()> {
        let (name, lines) = self.profile(at.traffic.port)?;
        let command = format!("{PROFILE} {name} pfc-watchdog");
        let lookup = match lines.set(&command) {
            Some(line) => Lookup::is((), line),
            None => Lookup::unknown("no line of the profile sets it"),
        };
        Ok(lookup.fix_with(format!("{SET} {command}")))
    }

    fn unread(&self) -> Vec<String> {
        let rewrites =
            self.0.lines.iter().find(|line| line.starts("interfaces") && line.has("rewrite-rules"));
        let warn = |line: &Line| {
            format!("{} changes what the next hop sees, and is not followed", line.quoted())
        };
        self.0.unread.iter().cloned().chain(rewrites.map(warn)).collect()
    }
}
