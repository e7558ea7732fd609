//! Cumulus Linux 5. What `nv set qos roce` implies is from the RoCE and QoS pages of
//! CumulusNetworks/docs.

pub mod render;
mod settings;

use anyhow::Result;
use roce_model::text::natural;

use self::settings::NvueSettings;
use super::chain::{
    Classified, Curve, Dialect, EIGHT, Ingress, Lookup, LookupResult, PORT, Schedule, SwitchPorts,
};
use super::line::{Line, Lines, lists};
use super::sizes;

const DEFAULT_PROFILE: &str = "default-global";
const ROCE: &str = "nv set qos roce mode lossless";
/// The priorities that `roce` gives queues of their own.
const DATA: u8 = 3;
const CNP: u8 = 6;

/// A Cumulus NVUE configuration.
pub struct Nvue(NvueSettings);

#[derive(Clone, Copy, PartialEq)]
enum RoceMode {
    Lossless,
    Lossy,
    /// Packet trimming, with maps of its own.
    Other,
}

/// One of a port's profiles.
struct Profile<'a> {
    /// "qos pfc NAME".
    path: String,
    lines: Lines<'a>,
    /// What `roce` implies where the profile says nothing, and the line that asks for it.
    roce: Option<(RoceMode, &'a Line)>,
}

impl<'a> Profile<'a> {
    /// A setting of one traffic class, and its line.
    fn of_class(&self, class: u8, key: &str) -> Option<(&'a str, &'a Line)> {
        let pattern = format!("{} traffic-class _", self.path);
        self.lines.0.iter().rev().find_map(|line| {
            let is_its = line.take(&pattern).is_some_and(|[list]| lists(list, class));
            if !is_its {
                return None;
            }
            Some((line.after(key).next()?, *line))
        })
    }

    /// The line that brings the usual RoCE settings, if they hold.
    fn usual(&self) -> Option<&'a Line> {
        self.roce.filter(|(mode, _)| *mode != RoceMode::Other).map(|(_, line)| line)
    }

    fn silent<T>(&self) -> Lookup<T> {
        Lookup::unknown(format!("`{}` leaves it to the platform", self.path))
    }
}

fn is_on(word: &str) -> bool {
    ["on", "enable", "enabled"].contains(&word)
}

impl Nvue {
    pub fn of_commands(text: &str) -> Result<Self> {
        NvueSettings::of_commands(text).map(Self)
    }

    pub fn of_tree(text: &str) -> Result<Self> {
        NvueSettings::of_tree(text).map(Self)
    }

    fn under(&self, path: &str) -> Lines<'_> {
        Lines(self.0.qos.iter().filter(|line| line.starts(path)).collect())
    }

    fn of_port(&self, port: &str) -> Lines<'_> {
        let names = self.0.bonds.get(port).map(String::as_str).into_iter().chain([port]);
        Lines(
            names.filter_map(|name| self.0.ports.get(name)).flatten().map(|line| &**line).collect(),
        )
    }

    fn roce(&self) -> Option<(RoceMode, &Line)> {
        let lines = self.under("qos roce");
        let state = lines.word("qos roce enable _").or(lines.word("qos roce state _"));
        if state.is_some_and(|(word, _)| !is_on(word)) {
            return None;
        }
        Some(match lines.word("qos roce mode _") {
            Some(("lossless" | "lossless-single-ipool", line)) => (RoceMode::Lossless, line),
            Some(("lossy", line)) => (RoceMode::Lossy, line),
            Some((_, line)) => (RoceMode::Other, line),
            None => (RoceMode::Lossless, *lines.0.first()?),
        })
    }

    fn profile<T>(&self, port: &str, kind: &str) -> Result<Profile<'_>, Lookup<T>> {
        let own = self.of_port(port).word(&format!("qos {kind} profile _"));
        let name = own.map_or(DEFAULT_PROFILE, |(name, _)| name);
        let path = format!("qos {kind} {name}");
        let lines = self.under(&path);
        if name == DEFAULT_PROFILE {
            return Ok(Profile { path, lines, roce: self.roce() });
        }
        if lines.0.is_empty() {
            return Err(Lookup::dangling(path));
        }
        Ok(Profile { path, lines, roce: None })
    }
}

impl Dialect for Nvue {
    /// The switch priority.
    type Class = u8;
    const NAME: &str = "Cumulus NVUE";
    const TARGET: &str = "nvue";

    fn ports(&self) -> SwitchPorts<'_> {
        let mut configured: Vec<&str> = self.0.ports.keys().map(String::as_str).collect();
        configured.retain(|port| {
            let is_down = self.of_port(port).set("link state").is_some_and(|line| line.has("down"));
            port.starts_with("swp") && !is_down
        });
        configured.sort_by_key(|port| natural(port));
        SwitchPorts { configured, bare: Vec::new() }
    }

    fn class(&self, traffic: Ingress<'_>) -> LookupResult<u8> {
        let profile = self.profile(traffic.port, "mapping")?;
        let path = &profile.path;
        let trust = format!("nv set {path} trust l3");
        let (kind, key) = match (profile.lines.word(&format!("{path} trust _")), traffic.pcp) {
            (Some(("l3" | "both", _)), _) => ("dscp", traffic.dscp.value()),
            (Some(("l2", _)), Some(pcp)) => ("pcp", pcp),
            (Some((_, line)), _) => return Ok(Lookup::broken(line).fix_with(trust)),
            (None, _) if profile.roce.is_some() => ("dscp", traffic.dscp.value()),
            (None, _) => {
                return Ok(Lookup::unknown("no line says what the port trusts").fix_with(ROCE));
            }
        };
        let mapped = profile.lines.mapped(&format!("{path} {kind} _ switch-priority _"), key);
        let lookup = match (mapped, profile.roce) {
            (Some((priority, line)), _) => Lookup::number(priority, line),
            (None, Some((RoceMode::Other, line))) if line.has("lossy-multi-tc") && key == 26 => {
                Lookup::broken(format!("{} puts it in a class without ECN or PFC", line.quoted()))
            }
            (None, Some((RoceMode::Lossless | RoceMode::Lossy, line))) if kind == "dscp" => {
                Lookup::is(traffic.dscp.default_priority(), line)
            }
            (None, _) => profile.silent(),
        };
        Ok(lookup.fix_with(format!(
            "nv set {path} {kind} {key} switch-priority {}",
            traffic.wanted_priority
        )))
    }

    fn classes(&self) -> Vec<u8> {
        EIGHT.collect()
    }

    fn priority(&self, _: Ingress<'_>, class: &u8) -> LookupResult<u8> {
        Ok(Lookup::is(*class, "the switch priority"))
    }

    fn queue(&self, traffic: Ingress<'_>, class: &u8) -> LookupResult<u8> {
        let profile = self.profile(traffic.port, "egress-queue-mapping")?;
        let path = &profile.path;
        let mapped =
            profile.lines.mapped(&format!("{path} switch-priority _ traffic-class _"), *class);
        let lookup = match (mapped, profile.usual()) {
            (Some((queue, line)), _) => Lookup::number(queue, line),
            (None, Some(line)) => {
                Lookup::is(if [DATA, CNP].contains(class) { *class } else { 0 }, line)
            }
            (None, None) => profile.silent(),
        };
        Ok(lookup.fix_with(format!("nv set {path} switch-priority {class} traffic-class {class}")))
    }

    fn pfc(&self, at: &Classified<'_, u8>) -> LookupResult<()> {
        let profile = self.profile(at.traffic.port, "pfc")?;
        let path = &profile.path;
        for way in ["tx", "rx"] {
            let setting = profile.lines.word(&format!("{path} {way} _"));
            if let Some((_, line)) = setting.filter(|(word, _)| !is_on(word)) {
                return Ok(Lookup::broken(line).fix_with(format!("nv set {path} {way} enable")));
            }
        }
        let own = format!("{path} switch-priority");
        let listed = profile.lines.listing(&format!("{own} _"), at.priority);
        let lookup = match (listed, profile.lines.set(&own), profile.roce) {
            (Some(line), ..) => Lookup::is((), line),
            (None, Some(line), Some((RoceMode::Lossless, _))) if at.priority == DATA => {
                Lookup::unknown(format!("{} may replace what `roce` set", line.quoted()))
            }
            (None, Some(line), _) => Lookup::broken(line),
            (None, None, Some((RoceMode::Lossless, line))) if at.priority == DATA => {
                Lookup::is((), line)
            }
            (None, None, Some((RoceMode::Lossless, line))) => {
                Lookup::broken(format!("{} is lossless on priority {DATA} only", line.quoted()))
            }
            (None, None, Some((_, line))) => return Ok(Lookup::broken(line).fix_with(ROCE)),
            (None, None, None) => Lookup::broken(format!("there is no `{own}` and no `qos roce`")),
        };
        Ok(lookup.fix_with(format!("nv set {own} {}", at.priority)))
    }

    fn headroom(&self, at: &Classified<'_, u8>) -> LookupResult<()> {
        let profile = self.profile(at.traffic.port, "pfc")?;
        let own = format!("{} cable-length", profile.path);
        let buffer = profile.lines.set(&format!("{} port-buffer", profile.path));
        let sized = buffer
            .and_then(|line| Some(sizes::headroom(line.number_after("port-buffer")?, None, line)));
        if let Some(lookup) = sized.filter(|lookup| lookup.value().is_none()) {
            return Ok(lookup);
        }
        let lookup = match (profile.lines.set(&own), profile.roce) {
            (Some(line), _) if line.number_after("cable-length") == Some(0) => Lookup::broken(line),
            (Some(line), _) => Lookup::is((), line),
            (None, Some((RoceMode::Lossless, line))) => {
                Lookup::is((), format!("for 100 m of cable, by {}", line.quoted()))
            }
            (None, _) => profile.silent(),
        };
        Ok(lookup.fix_with(format!("nv set {own} 100")))
    }

    fn ecn(&self, at: &Classified<'_, u8>) -> LookupResult<Curve> {
        let profile = self.profile(at.traffic.port, "congestion-control")?;
        let queue = at.queue;
        let number = |key| profile.of_class(queue, key).and_then(|(word, _)| word.parse().ok());
        let implied = if [0, DATA].contains(&queue) { profile.usual() } else { None };
        let or_implied = |key, usual| number(key).or(implied.map(|_| usual));
        let thresholds =
            or_implied("min-threshold", 150_000).zip(or_implied("max-threshold", 1_500_000));
        let curve = Curve {
            thresholds: thresholds.map(Into::into),
            unit: "bytes".into(),
            percent: number("probability"),
        };
        let lookup = match (profile.of_class(queue, "ecn"), implied, profile.usual()) {
            (Some((word, line)), ..) if !is_on(word) => Lookup::broken(line),
            (Some((_, line)), ..) | (None, Some(line), _) => Lookup::is(curve, line),
            (None, None, Some(line)) => {
                Lookup::broken(format!("{} marks in classes 0 and {DATA} only", line.quoted()))
            }
            (None, None, None) => profile.silent(),
        };
        let class = format!("nv set {} traffic-class {queue}", profile.path);
        Ok(lookup.fix_with(format!(
            "{class} ecn enable; {class} min-threshold 150000; {class} max-threshold 1500000"
        )))
    }

    fn scheduler(&self, at: &Classified<'_, u8>) -> LookupResult<Schedule> {
        let profile = self.profile(at.traffic.port, "egress-scheduler")?;
        let queue = at.queue;
        let own = (profile.of_class(queue, "mode"), profile.of_class(queue, "bw-percent"));
        let lookup = match (own, profile.usual()) {
            ((Some(("strict", line)), _), _) => Lookup::is(Schedule::Strict, line),
            ((_, Some((percent, line))), _) => {
                Lookup::is(Schedule::Shared(percent.parse().ok()), line)
            }
            ((Some((_, line)), None), _) => Lookup::is(Schedule::Shared(None), line),
            (_, Some(line)) if queue == CNP => Lookup::is(Schedule::Strict, line),
            (_, Some(line)) if [0, DATA].contains(&queue) => {
                Lookup::is(Schedule::Shared(Some(50)), line)
            }
            _ => profile.silent(),
        };
        Ok(lookup.fix_with(format!("nv set {} traffic-class {queue} bw-percent 50", profile.path)))
    }

    fn watchdog(&self, at: &Classified<'_, u8>) -> LookupResult<()> {
        let lookup = match self.of_port(at.traffic.port).word("qos pfc-watchdog state _") {
            Some((word, line)) if is_on(word) => Lookup::is((), line),
            Some((_, line)) => Lookup::broken(line),
            None => Lookup::broken("it is off by default"),
        };
        Ok(lookup.fix_with(format!("nv set interface {PORT} qos pfc-watchdog state enable")))
    }
}
