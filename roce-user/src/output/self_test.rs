//! The report of `probe self`. Ports with the same result share its words, so that it stays short.

use std::io::{self, Write};

use roce_diagnose::self_test::{Outcome, judge};
use roce_model::host::Snapshot;
use roce_model::policy::{Dscp, Mode, Policy};
use roce_model::self_test::{Nic, PortTest, Transport};
use roce_model::text::printable;
use roce_model::{Finding, Status};
use serde::Serialize;

use super::table::ColumnKind::Text;
use super::table::{BOLD, CYAN, Column, GREEN, RED, Row, column, wrap, wrap_fix};
use super::units::NOT_APPLICABLE;
use super::{Format, Printer};
use crate::sources::probe::self_test::Origin;

/// The room for "NOT TESTABLE".
const INDENT: usize = 14;

pub struct Report {
    head: Head,
    ports: Vec<PortRecord>,
    pub findings: Vec<Finding>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "self_test")]
struct Head {
    version: &'static str,
    kernel: Option<String>,
    enforcement: Origin,
    mode: Option<Mode>,
    not_rails: Vec<String>,
    proven: usize,
    failed: usize,
    not_testable: usize,
}

#[derive(Clone, Default, Serialize)]
#[serde(tag = "type", rename = "self_port")]
struct PortRecord {
    port: String,
    #[serde(flatten)]
    nic: Nic,
    to: Option<String>,
    is_link_local: Option<bool>,
    dscp: Option<Dscp>,
    rewrite: Grade,
    wire: Grade,
    wire_transport: Option<Transport>,
    priority: Grade,
    ect: Grade,
    counters: Grade,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "lowercase")]
enum Grade {
    Proven,
    Failed,
    #[default]
    #[strum(serialize = "not testable")]
    NotTestable,
}

impl Grade {
    fn of(finding: &Finding) -> Self {
        match finding.status {
            Status::Pass => Self::Proven,
            Status::Fail | Status::Warn => Self::Failed,
            Status::Unknown => Self::NotTestable,
        }
    }
}

impl Row for PortRecord {
    const COLUMNS: &[Column<Self>] = &[
        column("PORT", Text, 0, |row| row.port.clone()),
        column("TO", Text, 1, |row| row.to.clone().unwrap_or(NOT_APPLICABLE.into())),
        column("REWRITE", Text, 0, |row| row.rewrite.to_string()),
        column("WIRE", Text, 0, |row| match row.wire_transport {
            Some(transport) => format!("{} ({transport})", row.wire),
            None => row.wire.to_string(),
        }),
        column("PRIORITY", Text, 0, |row| row.priority.to_string()),
        column("ECT", Text, 0, |row| row.ect.to_string()),
        column("COUNTERS", Text, 0, |row| row.counters.to_string()),
    ];
}

impl Report {
    pub fn new(
        host: &Snapshot,
        (enforcement, mode): (Origin, Option<Mode>),
        tests: &[PortTest],
        not_rails: Vec<String>,
        policy: &Policy,
    ) -> Self {
        let (mut ports, mut findings) = (Vec::new(), Vec::new());
        for test in tests {
            let outcomes = judge(test, tests, policy);
            ports.push(PortRecord::new(test, &outcomes));
            findings.extend(outcomes.map(|outcome| outcome.finding));
        }
        let count = |grade| findings.iter().filter(|it| Grade::of(it) == grade).count();
        let head = Head {
            version: env!("CARGO_PKG_VERSION"),
            kernel: host.kernel.release.clone(),
            enforcement,
            mode,
            not_rails,
            proven: count(Grade::Proven),
            failed: count(Grade::Failed),
            not_testable: count(Grade::NotTestable),
        };
        Self { head, ports, findings }
    }

    fn heading(&self) -> Vec<String> {
        let Head { version, kernel, enforcement, mode, not_rails, .. } = &self.head;
        let mode = mode.map_or("?", Mode::name);
        let mut lines = vec![
            format!("rocemark {version} on Linux {}", kernel.as_deref().unwrap_or("?")),
            match enforcement {
                Origin::Own => format!("Enforcement: mode {mode}, for this process only"),
                Origin::Attached => format!("Enforcement: mode {mode}, as it is attached"),
                Origin::None => "Enforcement: none that this test can use".into(),
            },
        ];
        for alike in groups(&self.ports, |port| &port.nic) {
            let names: Vec<&str> = alike.iter().map(|port| &*port.port).collect();
            lines.push(format!("{}: {}", names.join(", "), describe(&alike[0].nic)));
        }
        if !not_rails.is_empty() {
            lines.push(format!("No rails, so tested only with --from: {}", not_rails.join(", ")));
        }
        let on_link = self.ports.iter().filter(|port| port.is_link_local == Some(true));
        let on_link: Vec<&str> = on_link.map(|port| &*port.port).collect();
        if !on_link.is_empty() {
            lines.push(format!(
                "Sent over IPv6 link-local, which a switch may class otherwise: {}",
                on_link.join(", ")
            ));
        }
        lines
    }
}

impl PortRecord {
    fn new(test: &PortTest, outcomes: &[Outcome; 5]) -> Self {
        let run = test.run.as_ref().ok();
        let way = run.and_then(|run| run.way.as_ref().ok());
        let [rewrite, wire, priority, ect, counters] =
            outcomes.each_ref().map(|it| Grade::of(&it.finding));
        let [_, of_wire, ..] = outcomes;
        Self {
            port: test.name.clone(),
            nic: test.nic.clone(),
            to: way.map(|way| way.to.clone()),
            is_link_local: way.map(|way| way.is_link_local),
            dscp: run.map(|run| run.dscp),
            rewrite,
            wire,
            wire_transport: of_wire.transport,
            priority,
            ect,
            counters,
        }
    }
}

fn describe(nic: &Nic) -> String {
    let words =
        |parts: &[Option<&str>]| parts.iter().flatten().copied().collect::<Vec<_>>().join(" ");
    let driver = words(&[
        Some("driver"),
        nic.driver.as_deref().or(Some("?")),
        nic.driver_version.as_deref(),
    ]);
    if nic.function.as_deref() == Some("software") {
        return format!("Soft-RoCE, {driver}, no firmware");
    }
    let vf = nic.function.as_deref().filter(|it| *it == "vf").and(Some("VF"));
    let board = nic.board_id.as_ref().map(|id| format!("({id})"));
    let model = words(&[nic.model.as_deref().or(Some("model ?")), vf, board.as_deref()]);
    format!("{model}, {driver}, firmware {}", nic.firmware.as_deref().unwrap_or("?"))
}

/// In the order in which the first of each came.
fn groups<'a, T, K: PartialEq>(items: &'a [T], key: impl Fn(&'a T) -> K) -> Vec<Vec<&'a T>> {
    let mut groups: Vec<Vec<&T>> = Vec::new();
    for item in items {
        match groups.iter_mut().find(|group| key(group[0]) == key(item)) {
            Some(group) => group.push(item),
            None => groups.push(vec![item]),
        }
    }
    groups
}

impl<W: Write> Printer<W> {
    pub fn self_test(&mut self, report: &Report) -> io::Result<()> {
        self.json(&report.head)?;
        for line in report.heading() {
            self.say(&printable(&line))?;
        }
        self.say("")?;
        self.rows(report.ports.iter().cloned())?;
        if self.format == Format::Table {
            self.shared_findings(report)?;
        } else {
            self.findings(&report.findings)?;
        }
        let Head { proven, failed, not_testable, .. } = report.head;
        self.say(&format!("{proven} proven, {failed} failed, {not_testable} not testable."))
    }

    /// The worst come last, next to the prompt.
    fn shared_findings(&mut self, report: &Report) -> io::Result<()> {
        let shown: Vec<&Finding> =
            report.findings.iter().filter(|it| self.gate.shows(it)).collect();
        let mut alike = groups(&shown, |it| (it.status, &it.message, &it.cause, &it.fix));
        alike.sort_by_key(|group| std::cmp::Reverse(group[0].status));
        for group in &alike {
            let distinct = |name: fn(&Finding) -> &str| {
                groups(group, |it| name(it)).iter().map(|same| name(same[0])).collect::<Vec<_>>()
            };
            let ports = distinct(|it| &it.subject);
            let is_all = ports.len() == report.ports.len() && ports.len() > 1;
            let ports = if is_all { "all ports".into() } else { ports.join(", ") };
            self.paragraph(
                group[0],
                &format!("{}  {ports}", distinct(|it| it.kind.id).join(", ")),
            )?;
        }
        if alike.is_empty() { Ok(()) } else { writeln!(self.out) }
    }

    fn paragraph(&mut self, finding: &Finding, title: &str) -> io::Result<()> {
        let (look, grade) = (self.look(), Grade::of(finding));
        let (color, aside) = match grade {
            Grade::Proven => (GREEN, "note"),
            Grade::Failed => (RED, "cause"),
            Grade::NotTestable => (CYAN, "cause"),
        };
        let label = look.paint(color, &format!("{:INDENT$}", grade.to_string().to_uppercase()));
        let wrapped = |text: &str| wrap(&printable(text), INDENT, look.width);
        writeln!(self.out, "{label}{}", look.paint(BOLD, &wrapped(title)))?;
        let lines = [
            Some(wrapped(&finding.message)),
            finding.cause.as_ref().map(|cause| wrapped(&format!("{aside}: {cause}"))),
            finding.fix.as_ref().map(|fix| wrap_fix(&self.options.add_to(fix), INDENT, look.width)),
        ];
        lines.iter().flatten().try_for_each(|line| writeln!(self.out, "{:INDENT$}{line}", ""))
    }
}
