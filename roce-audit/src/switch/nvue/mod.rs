//! Cumulus Linux 5. What `nv set qos roce` implies is from the RoCE and QoS pages of
//! CumulusNetworks/docs.

pub mod render;
mod settings;

use anyhow::Result;
use roce_model::text::natural;

use self::settings::Settings;
use super::chain::{Curve, Dialect, EIGHT, Link, PORT, Place, Ports, Schedule, Search, Traffic};
use super::line::{Line, Lines, lists};
use super::sizes;

const DEFAULT_PROFILE: &str = "default-global";
const ROCE: &str = "nv set qos roce mode lossless";
/// The priorities that `roce` gives queues of their own.
const DATA: u8 = 3;
const CNP: u8 = 6;

pub struct Nvue(Settings);

#[derive(Clone, Copy, PartialEq)]
enum Mode {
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
    roce: Option<(Mode, &'a Line)>,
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
        self.roce.filter(|(mode, _)| *mode != Mode::Other).map(|(_, line)| line)
    }

    fn silent<T>(&self) -> Link<T> {
        Link::unknown(format!("`{}` leaves it to the platform", self.path))
    }
}

fn is_on(word: &str) -> bool {
    ["on", "enable", "enabled"].contains(&word)
}

impl Nvue {
    pub fn of_commands(text: &str) -> Result<Self> {
        Settings::of_commands(text).map(Self)
    }

    pub fn of_tree(text: &str) -> Result<Self> {
        Settings::of_tree(text).map(Self)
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

    fn roce(&self) -> Option<(Mode, &Line)> {
        let lines = self.under("qos roce");
        let state = lines.word("qos roce enable _").or(lines.word("qos roce state _"));
        if state.is_some_and(|(word, _)| !is_on(word)) {
            return None;
        }
        Some(match lines.word("qos roce mode _") {
            Some(("lossless" | "lossless-single-ipool", line)) => (Mode::Lossless, line),
            Some(("lossy", line)) => (Mode::Lossy, line),
            Some((_, line)) => (Mode::Other, line),
            None => (Mode::Lossless, *lines.0.first()?),
        })
    }

    fn profile<T>(&self, port: &str, kind: &str) -> Result<Profile<'_>, Link<T>> {
        let own = self.of_port(port).word(&format!("qos {kind} profile _"));
        let name = own.map_or(DEFAULT_PROFILE, |(name, _)| name);
        let path = format!("qos {kind} {name}");
        let lines = self.under(&path);
        if name == DEFAULT_PROFILE {
            return Ok(Profile { path, lines, roce: self.roce() });
        }
        if lines.0.is_empty() {
            return Err(Link::dangling(path));
        }
        Ok(Profile { path, lines, roce: None })
    }
}

impl Dialect for Nvue {
    /// The switch priority.
    type Class = u8;
    const NAME: &str = "Cumulus NVUE";
    const TARGET: &str = "nvue";

    fn ports(&self) -> Ports<'_> {
        let mut configured: Vec<&str> = self.0.ports.keys().map(String::as_str).collect();
        configured.retain(|port| {
            let is_down = self.of_port(port).set("link state").is_some_and(|line| line.has("down"));
            port.starts_with("swp") && !is_down
        });
        configured.sort_by_key(|port| natural(port));
        Ports { configured, bare: Vec::new() }
    }

    fn class(&self, traffic: Traffic<'_>) -> Search<u8> {
        let profile = self.profile(traffic.port, "mapping")?;
        let path = &profile.path;
        let trust = format!("nv set {path} trust l3");
        let (kind, key) = match (profile.lines.word(&format!("{path} trust _")), traffic.pcp) {
            (Some(("l3" | "both", _)), _) => ("dscp", traffic.dscp.value()),
            (Some(("l2", _)), Some(pcp)) => ("pcp", pcp),
            (Some((_, line)), _) => return Ok(Link::broken(line).fix_with(trust)),
            (None, _) if profile.roce.is_some() => ("dscp", traffic.dscp.value()),
            (None, _) => {
                return Ok(Link::unknown("no line says what the port trusts").fix_with(ROCE));
            }
        };
        let mapped = profile.lines.mapped(&format!("{path} {kind} _ switch-priority _"), key);
        let link = match (mapped, profile.roce) {
            (Some((priority, line)), _) => Link::number(priority, line),
            (None, Some((Mode::Other, line))) if line.has("lossy-multi-tc") && key == 26 => {
                Link::broken(format!("{} puts it in a class without ECN or PFC", line.quoted()))
            }
            (None, Some((Mode::Lossless | Mode::Lossy, line))) if kind == "dscp" => {
                Link::is(traffic.dscp.default_priority(), line)
            }
            (None, _) => profile.silent(),
        };
        Ok(link.fix_with(format!(
            "nv set {path} {kind} {key} switch-priority {}",
            traffic.wanted_priority
        )))
    }

    fn classes(&self) -> Vec<u8> {
        EIGHT.collect()
    }

    fn priority(&self, _: Traffic<'_>, class: &u8) -> Search<u8> {
        Ok(Link::is(*class, "the switch priority"))
    }

    fn queue(&self, traffic: Traffic<'_>, class: &u8) -> Search<u8> {
        let profile = self.profile(traffic.port, "egress-queue-mapping")?;
        let path = &profile.path;
        let mapped =
            profile.lines.mapped(&format!("{path} switch-priority _ traffic-class _"), *class);
        let link = match (mapped, profile.usual()) {
            (Some((queue, line)), _) => Link::number(queue, line),
            (None, Some(line)) => {
                Link::is(if [DATA, CNP].contains(class) { *class } else { 0 }, line)
            }
            (None, None) => profile.silent(),
        };
        Ok(link.fix_with(format!("nv set {path} switch-priority {class} traffic-class {class}")))
    }

    fn pfc(&self, at: &Place<'_, u8>) -> Search<()> {
        let profile = self.profile(at.traffic.port, "pfc")?;
        let path = &profile.path;
        for way in ["tx", "rx"] {
            let setting = profile.lines.word(&format!("{path} {way} _"));
            if let Some((_, line)) = setting.filter(|(word, _)| !is_on(word)) {
                return Ok(Link::broken(line).fix_with(format!("nv set {path} {way} enable")));
            }
        }
        let own = format!("{path} switch-priority");
        let listed = profile.lines.listing(&format!("{own} _"), at.priority);
        let link = match (listed, profile.lines.set(&own), profile.roce) {
            (Some(line), ..) => Link::is((), line),
            (None, Some(line), Some((Mode::Lossless, _))) if at.priority == DATA => {
                Link::unknown(format!("{} may replace what `roce` set", line.quoted()))
            }
            (None, Some(line), _) => Link::broken(line),
            (None, None, Some((Mode::Lossless, line))) if at.priority == DATA => Link::is((), line),
            (None, None, Some((Mode::Lossless, line))) => {
                Link::broken(format!("{} is lossless on priority {DATA} only", line.quoted()))
            }
            (None, None, Some((_, line))) => return Ok(Link::broken(line).fix_with(ROCE)),
            (None, None, None) => Link::broken(format!("there is no `{own}` and no `qos roce`")),
        };
        Ok(link.fix_with(format!("nv set {own} {}", at.priority)))
    }

    fn headroom(&self, at: &Place<'_, u8>) -> Search<()> {
        let profile = self.profile(at.traffic.port, "pfc")?;
        let own = format!("{} cable-length", profile.path);
        let buffer = profile.lines.set(&format!("{} port-buffer", profile.path));
        let sized = buffer
            .and_then(|line| Some(sizes::headroom(line.number_after("port-buffer")?, None, line)));
        if let Some(link) = sized.filter(|link| link.value().is_none()) {
            return Ok(link);
        }
        let link = match (profile.lines.set(&own), profile.roce) {
            (Some(line), _) if line.number_after("cable-length") == Some(0) => Link::broken(line),
            (Some(line), _) => Link::is((), line),
            (None, Some((Mode::Lossless, line))) => {
                Link::is((), format!("for 100 m of cable, by {}", line.quoted()))
            }
            (None, _) => profile.silent(),
        };
        Ok(link.fix_with(format!("nv set {own} 100")))
    }

    fn ecn(&self, at: &Place<'_, u8>) -> Search<Curve> {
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
        let link = match (profile.of_class(queue, "ecn"), implied, profile.usual()) {
            (Some((word, line)), ..) if !is_on(word) => Link::broken(line),
            (Some((_, line)), ..) | (None, Some(line), _) => Link::is(curve, line),
            (None, None, Some(line)) => {
                Link::broken(format!("{} marks in classes 0 and {DATA} only", line.quoted()))
            }
            (None, None, None) => profile.silent(),
        };
        let class = format!("nv set {} traffic-class {queue}", profile.path);
        Ok(link.fix_with(format!(
            "{class} ecn enable; {class} min-threshold 150000; {class} max-threshold 1500000"
        )))
    }

    fn scheduler(&self, at: &Place<'_, u8>) -> Search<Schedule> {
        let profile = self.profile(at.traffic.port, "egress-scheduler")?;
        let queue = at.queue;
        let own = (profile.of_class(queue, "mode"), profile.of_class(queue, "bw-percent"));
        let link = match (own, profile.usual()) {
            ((Some(("strict", line)), _), _) => Link::is(Schedule::Strict, line),
            ((_, Some((percent, line))), _) => {
                Link::is(Schedule::Shared(percent.parse().ok()), line)
            }
            ((Some((_, line)), None), _) => Link::is(Schedule::Shared(None), line),
            (_, Some(line)) if queue == CNP => Link::is(Schedule::Strict, line),
            (_, Some(line)) if [0, DATA].contains(&queue) => {
                Link::is(Schedule::Shared(Some(50)), line)
            }
            _ => profile.silent(),
        };
        Ok(link.fix_with(format!("nv set {} traffic-class {queue} bw-percent 50", profile.path)))
    }

    fn watchdog(&self, at: &Place<'_, u8>) -> Search<()> {
        let link = match self.of_port(at.traffic.port).word("qos pfc-watchdog state _") {
            Some((word, line)) if is_on(word) => Link::is((), line),
            Some((_, line)) => Link::broken(line),
            None => Link::broken("it is off by default"),
        };
        Ok(link.fix_with(format!("nv set interface {PORT} qos pfc-watchdog state enable")))
    }
}
