//! A node on one screen, and the verdict that ends `check`.

use std::io::{self, Write};

use roce_diagnose::detect::{link_down, slow_link};
use roce_model::host::{Neighbour, Port};
use roce_model::policy::Mode;
use roce_model::text::{count, listed, printable, some_of};
use roce_model::{Finding, Status};
use serde::Serialize;

use super::checklist::alike;
use super::table::ColumnKind::{Number, Text};
use super::table::{Column, Row, column, wrap, wrap_fix};
use super::units::{NOT_APPLICABLE, UNKNOWN};
use super::{Format, Printer};

/// node-problem-detector cuts a message after so many bytes (`defaultMaxOutputLength` in its
/// pkg/custompluginmonitor/types/config.go).
const MESSAGE_BYTES: usize = 80;
/// With eight rails, so many kinds of fault fit 24 lines.
const MOST_FAULTS: usize = 4;
const STATUS_WIDTH: usize = 8;
const LABEL_WIDTH: usize = 13;

/// One rail of a node.
#[derive(Default, Serialize)]
#[serde(tag = "type", rename = "rail")]
pub struct RailRecord {
    device: String,
    port: u32,
    netdev: Option<String>,
    model: Option<String>,
    board_id: Option<String>,
    driver: Option<String>,
    driver_version: Option<String>,
    firmware: Option<String>,
    speed_gbps: Option<f64>,
    /// One for each link that has been heard from.
    neighbours: Vec<Neighbour>,
    /// The kernel's name for it, or "GONE".
    state: Option<String>,
    /// That of the worst finding about it.
    status: Status,
    #[serde(skip)]
    is_slow: bool,
    #[serde(skip)]
    is_software: bool,
}

impl RailRecord {
    const GONE: &str = "GONE";

    pub fn new(port: &Port, findings: &[Finding]) -> Self {
        let name = port.name();
        let is_its = |finding: &&Finding| {
            let subject = finding.subject.split(' ').next().unwrap_or_default();
            subject == name || port.link_names().any(|link| link == subject)
        };
        let own = || findings.iter().filter(is_its);
        let has = |kind| own().any(|it| it.kind == kind && it.status <= Status::Warn);
        Self {
            device: port.device.clone(),
            port: port.port,
            netdev: port.netdev.clone(),
            model: port.model.clone(),
            board_id: port.board_id.clone(),
            driver: port.driver.clone(),
            driver_version: port.driver_version.clone(),
            firmware: port.firmware.clone(),
            speed_gbps: port.gigabits().filter(|_| !port.is_software()).map(f64::from),
            neighbours: port.links.iter().filter_map(|link| link.neighbour.clone()).collect(),
            state: port.state.clone(),
            status: own().map(|finding| finding.status).min().unwrap_or_default(),
            is_slow: has(slow_link::KIND) || has(link_down::KIND),
            is_software: port.is_software(),
        }
    }

    /// For a rail that the policy names, and that is not there.
    pub fn gone(name: &str) -> Self {
        let state = Some(Self::GONE.into());
        Self { device: name.into(), state, status: Status::Fail, ..Self::default() }
    }

    fn is_gone(&self) -> bool {
        self.state.as_deref() == Some(Self::GONE)
    }

    fn is_up(&self) -> bool {
        self.state.as_deref() == Some(Port::ACTIVE)
    }

    /// What a rail cannot have is not unknown.
    fn cell(&self, value: Option<impl ToString>, can_have_it: bool) -> String {
        let can_have_it = can_have_it && !self.is_gone();
        let lacking = if can_have_it { UNKNOWN } else { NOT_APPLICABLE };
        value.map_or(lacking.into(), |value| value.to_string())
    }

    fn condition(&self) -> String {
        match self.state.as_deref() {
            None => UNKNOWN.into(),
            Some(Port::ACTIVE) if self.is_slow => "SLOW".into(),
            Some(Port::ACTIVE) => "up".into(),
            Some(other) => other.into(),
        }
    }
}

impl Row for RailRecord {
    const COLUMNS: &[Column<Self>] = &[
        column("RAIL", Text, 0, |rail| match rail.port {
            0 => rail.device.clone(),
            port => format!("{}/{port}", rail.device),
        }),
        column("INTERFACE", Text, 3, |rail| rail.cell(rail.netdev.as_ref(), true)),
        column("MODEL", Text, 1, |rail| rail.cell(rail.model.as_ref(), true)),
        column("FIRMWARE", Text, 1, |rail| rail.cell(rail.firmware.as_ref(), !rail.is_software)),
        column("SPEED", Number, 0, |rail| {
            let speed = rail.speed_gbps.map(|gigabits| format!("{gigabits}Gb/s"));
            rail.cell(speed, !rail.is_software && (rail.is_up() || rail.state.is_none()))
        }),
        column("NEIGHBOUR", Text, 2, |rail| {
            rail.cell((!rail.neighbours.is_empty()).then(|| some_of(&rail.neighbours, 2)), true)
        }),
        column("STATE", Text, 0, Self::condition),
    ];
}

/// What is attached on a node, and what that leaves out.
#[derive(Default, Serialize)]
#[serde(tag = "type", rename = "enforcement")]
pub struct EnforcementRecord {
    /// `None` if that cannot be read.
    pub attached: Option<bool>,
    pub mode: Option<Mode>,
    /// The rails whose queue pairs the verbs kprobe corrects.
    pub corrected: Vec<String>,
    /// Those whose queue pairs it only records.
    pub recorded: Vec<String>,
    /// Those that have the tc or XDP programs, which see TCP and Soft-RoCE.
    pub interfaces: Vec<String>,
    /// The rails whose RoCE nothing corrects.
    pub uncovered: Vec<String>,
    /// The rails' interfaces whose TCP nothing corrects.
    pub uncovered_interfaces: Vec<String>,
}

impl EnforcementRecord {
    /// What is enforced and what is not, on a node with so many `rails`.
    fn lines(&self, rails: usize) -> [String; 2] {
        let on = |names: &[String]| match names.len() {
            all @ 2.. if all == rails => format!("all {all} rails"),
            _ => some_of(names, 3),
        };
        let part = |what: &str, names: &[String]| {
            (!names.is_empty()).then(|| format!("{what} on {}", on(names)))
        };
        let packets = || {
            (!self.interfaces.is_empty())
                .then(|| format!("packets on {}", some_of(&self.interfaces, 3)))
        };
        let enforced = match (self.attached, self.mode) {
            (None, _) => return ["unknown: that takes root".into(), "unknown".into()],
            (_, None) => "nothing, as nothing is attached".into(),
            (_, Some(Mode::Observe)) => {
                let watched = part("queue pairs", &self.recorded).into_iter().chain(packets());
                format!("nothing; mode observe watches {}", or_none(watched.collect()))
            }
            (_, Some(mode)) => {
                let parts = part("queue pairs", &self.corrected).into_iter().chain(packets());
                format!("mode {}, for {}", mode.name(), or_none(parts.collect()))
            }
        };
        let mut uncovered = Vec::new();
        if self.uncovered.len() == rails && self.uncovered_interfaces.len() == rails {
            uncovered.extend(part("RoCE and TCP", &self.uncovered));
        } else {
            uncovered.extend(part("RoCE", &self.uncovered));
            uncovered.extend(part("TCP", &self.uncovered_interfaces));
        }
        if !self.corrected.is_empty() {
            uncovered.push("queue pairs that are the kernel's or older than the attach".into());
        }
        [enforced, if uncovered.is_empty() { "nothing".into() } else { uncovered.join("; ") }]
    }
}

fn or_none(parts: Vec<String>) -> String {
    if parts.is_empty() { "no rail and no interface".into() } else { parts.join(" and ") }
}

/// The last record of `check` with no subcommand.
#[derive(Serialize)]
#[serde(tag = "type", rename = "verdict")]
pub struct CheckVerdict {
    status: Status,
    pub message: String,
}

impl CheckVerdict {
    /// `sound` says what was found, for when nothing is wrong.
    pub fn of(findings: &[Finding], sound: &str) -> Self {
        let status = findings.iter().map(|finding| finding.status).min().unwrap_or_default();
        let worst = faults(findings.iter().filter(|finding| finding.status == status));
        let (start, end) = match (status, &worst[..]) {
            (Status::Pass, _) | (_, []) => (sound.into(), String::new()),
            (Status::Unknown, all) => {
                (sound.into(), format!(", but {} unknown", count(kinds_in(all).len(), "setting")))
            }
            (_, [only]) => (one_line(only), String::new()),
            (_, [first, more @ ..]) => (one_line(first), format!(" (and {} more)", more.len())),
        };
        let mut start = printable(&start).into_owned();
        let room = MESSAGE_BYTES - end.len();
        if start.len() > room {
            start.truncate(start.floor_char_boundary(room - "...".len()));
            start += "...";
        }
        Self { status, message: start + &end }
    }

    /// With inputs that could not be used, only a failure is certain.
    pub fn unless_unread(self, inputs: usize) -> Self {
        if inputs == 0 || self.status <= Status::Warn {
            return self;
        }
        Self {
            status: Status::Unknown,
            message: format!("{} could not be used", count(inputs, "input")),
        }
    }

    /// Such as "8 rails up at 400 Gb/s".
    pub fn sound_rails(rails: &[RailRecord]) -> String {
        let speed = rails.first().and_then(|rail| rail.speed_gbps);
        let speed = speed.filter(|_| rails.iter().all(|rail| rail.speed_gbps == speed));
        let up = rails.iter().filter(|rail| rail.is_up()).count();
        let at = speed.map(|gigabits| format!(" at {gigabits} Gb/s")).unwrap_or_default();
        format!("{} up{at}", count(up, "rail"))
    }
}

/// Groups those that say the same of several rails. The worst come first, and of those the rails'
/// own state, as a rail that is lost explains more than a setting does.
fn faults<'a>(findings: impl Iterator<Item = &'a Finding>) -> Vec<Vec<&'a Finding>> {
    const FIRST: [&roce_model::Kind; 4] = [
        roce_audit::kinds::NO_ROCE_PORT,
        link_down::KIND,
        roce_audit::kinds::RAILS,
        slow_link::KIND,
    ];
    let mut groups = alike(findings);
    let place = |kind| FIRST.iter().position(|first| *first == kind).unwrap_or(FIRST.len());
    groups.sort_by_key(|group| (group[0].status, place(group[0].kind)));
    groups
}

fn kinds_in(groups: &[Vec<&Finding>]) -> Vec<&'static str> {
    let mut ids = Vec::new();
    for id in groups.iter().map(|group| group[0].kind.id) {
        if !ids.contains(&id) {
            ids.push(id);
        }
    }
    ids
}

fn one_line(group: &[&Finding]) -> String {
    let first = group[0];
    let mut subjects: Vec<&str> = group.iter().map(|finding| &*finding.subject).collect();
    subjects.dedup();
    let place = match subjects[..] {
        ["host"] => String::new(),
        _ => format!(" on {}", listed(&subjects, if subjects.len() == 2 { 2 } else { 1 })),
    };
    let what = match (&first.found, &first.wanted) {
        (Some(found), Some(wanted)) if first.kind != roce_audit::kinds::RAILS => {
            format!("{found}; wanted {wanted}")
        }
        _ => first.message.clone(),
    };
    format!("{}{place}: {what}", first.kind.id)
}

/// All that `check` shows of a node.
pub struct NodeScreen<'a> {
    pub title: String,
    pub rails: Vec<RailRecord>,
    /// The RoCE ports that are not rails.
    pub others: &'a [&'a Port],
    pub enforcement: EnforcementRecord,
    pub findings: &'a [Finding],
}

impl<W: Write> Printer<W> {
    pub fn node(&mut self, screen: NodeScreen<'_>) -> io::Result<()> {
        let NodeScreen { title, rails, others, enforcement, findings } = screen;
        let number = rails.iter().filter(|rail| !rail.is_gone()).count();
        self.heading(&title)?;
        self.rows(rails)?;
        self.json(&enforcement)?;
        if self.format != Format::Table {
            return self.findings(findings);
        }
        if !self.gate.problems {
            let [enforced, uncovered] = enforcement.lines(number);
            self.labelled("Enforced:", &enforced)?;
            self.labelled("Not covered:", &uncovered)?;
            if !others.is_empty() {
                self.labelled("Not rails:", &not_rails(others))?;
            }
            writeln!(self.out)?;
        }
        self.briefly(findings)
    }

    fn labelled(&mut self, label: &str, text: &str) -> io::Result<()> {
        let text = wrap(text, LABEL_WIDTH, self.look().width);
        writeln!(self.out, "{label:LABEL_WIDTH$}{text}")
    }

    fn with_status(&mut self, status: Status, text: &str) -> io::Result<()> {
        let word = format!("{:STATUS_WIDTH$}", status.name().to_uppercase());
        let text = wrap(text, STATUS_WIDTH, self.look().width);
        writeln!(self.out, "{}{text}", self.look().status(status, &word))
    }

    /// A line for each fault, and the fix of the worst.
    fn briefly(&mut self, findings: &[Finding]) -> io::Result<()> {
        let wrong = faults(findings.iter().filter(|finding| finding.status <= Status::Warn));
        let (shown, rest) = wrong.split_at(wrong.len().min(MOST_FAULTS));
        for (at, group) in shown.iter().enumerate() {
            self.with_status(group[0].status, &one_line(group))?;
            if let (0, Some(fix)) = (at, &group[0].fix) {
                let fix = wrap_fix(&self.options.add_to(fix), STATUS_WIDTH, self.look().width);
                writeln!(self.out, "{:STATUS_WIDTH$}{fix}", "")?;
            }
        }
        if let Some(next) = rest.first() {
            self.with_status(next[0].status, &format!("also {}", listed(kinds_in(rest), 8)))?;
        }
        let unknown = faults(findings.iter().filter(|finding| finding.status == Status::Unknown));
        if !unknown.is_empty() {
            self.with_status(Status::Unknown, &some_of(kinds_in(&unknown), 8))?;
        }
        if wrong.len() + unknown.len() > usize::from(unknown.is_empty()) {
            self.say("`rocemark check host` and `rocemark status` give each reason and fix.")?;
        }
        Ok(())
    }

    pub fn check_verdict(&mut self, verdict: &CheckVerdict) -> io::Result<()> {
        self.json(verdict)?;
        let word = format!("{}:", verdict.status.name().to_uppercase());
        match self.format {
            Format::Table => {
                writeln!(
                    self.out,
                    "{} {}",
                    self.look().status(verdict.status, &word),
                    verdict.message
                )
            }
            _ => self.say(&format!("{word} {}", verdict.message)),
        }
    }
}

fn not_rails(others: &[&Port]) -> String {
    let (vfs, own): (Vec<&Port>, Vec<&Port>) = others.iter().partition(|port| port.is_vf());
    let describe = |port: &Port| match port.gigabits().filter(|_| !port.is_software()) {
        Some(gigabits) => format!("{} ({gigabits}Gb/s)", port.name()),
        None if port.is_active() == Some(false) => format!("{} (down)", port.name()),
        None => port.name(),
    };
    let vfs = (!vfs.is_empty()).then(|| count(vfs.len(), "VF"));
    some_of(vfs.into_iter().chain(own.into_iter().map(describe)), 4)
}
