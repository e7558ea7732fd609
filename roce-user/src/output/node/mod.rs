//! A node on one screen.

mod enforcement;
mod rail;
mod verdict;

use std::io::{self, Write};

use roce_model::host::Port;
use roce_model::text::{count, listed, some_of};
use roce_model::{Finding, Status};

pub use self::enforcement::EnforcementRecord;
pub use self::rail::RailRecord;
pub use self::verdict::CheckVerdict;
use self::verdict::{faults, kinds_in, one_line};
use super::table::{wrap, wrap_fix};
use super::{Format, Printer};

/// Those of a screen of 24, less the prompt that follows.
const LINES: usize = 23;
/// The title, the table's head, two blank lines, and the four at the end: the faults that have no
/// room, what is unknown, where to read more, and the verdict.
const FIXED_LINES: usize = 8;
/// A node with more rails than a screen holds still gets these for its faults.
const LEAST_FAULT_LINES: usize = 4;
const STATUS_WIDTH: usize = 8;
const LABEL_WIDTH: usize = 13;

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
        let [enforced, uncovered] =
            enforcement.lines(rails.iter().filter(|it| !it.is_gone()).count());
        let mut notes =
            self.labelled("Enforced:", &enforced) + &self.labelled("Not covered:", &uncovered);
        if !others.is_empty() {
            notes += &self.labelled("Not rails:", &not_rails(others));
        }
        let room = LINES.saturating_sub(FIXED_LINES + rails.len() + notes.lines().count());
        self.heading(&title)?;
        self.rows(rails)?;
        self.json(&enforcement)?;
        if self.format != Format::Table {
            return self.findings(findings);
        }
        if !self.gate.problems {
            writeln!(self.out, "{notes}")?;
        }
        let text = self.briefly(findings, room.max(LEAST_FAULT_LINES));
        self.out.write_all(text.as_bytes())
    }

    fn labelled(&self, label: &str, text: &str) -> String {
        format!("{label:LABEL_WIDTH$}{}\n", wrap(text, LABEL_WIDTH, self.look().width))
    }

    fn with_status(&self, status: Status, text: &str) -> String {
        let word = format!("{:STATUS_WIDTH$}", status.name().to_uppercase());
        let text = wrap(text, STATUS_WIDTH, self.look().width);
        format!("{}{text}\n", self.look().status(status, &word))
    }

    /// The worst fault with its fix, and as many more as fit so many `lines`.
    fn briefly(&self, findings: &[Finding], lines: usize) -> String {
        let wrong = faults(findings.iter().filter(|finding| finding.status <= Status::Warn));
        let mut text = String::new();
        for (at, group) in wrong.iter().enumerate() {
            let line = self.with_status(group[0].status, &one_line(group));
            if at > 0 && text.lines().count() + line.lines().count() > lines {
                let rest = listed(kinds_in(&wrong[at..]), 4);
                text += &self.with_status(group[0].status, &format!("also {rest}"));
                break;
            }
            text += &line;
            if let (0, Some(fix)) = (at, &group[0].fix) {
                let fix = wrap_fix(&self.options.add_to(fix), STATUS_WIDTH, self.look().width);
                text += &format!("{:STATUS_WIDTH$}{fix}\n", "");
            }
        }
        let unknown = faults(findings.iter().filter(|finding| finding.status == Status::Unknown));
        if !unknown.is_empty() {
            text += &self.with_status(Status::Unknown, &some_of(kinds_in(&unknown), 5));
        }
        if wrong.len() > 1 || !unknown.is_empty() {
            text += "`rocemark check host` and `rocemark status` give each reason and fix.\n";
        }
        text
    }
}

fn not_rails(others: &[&Port]) -> String {
    let (vfs, own): (Vec<&Port>, Vec<&Port>) = others.iter().partition(|port| port.is_vf());
    let describe = |port: &Port| match port.hardware_gigabits() {
        Some(gigabits) => format!("{} ({gigabits}Gb/s)", port.name()),
        None if port.is_active() == Some(false) => format!("{} (down)", port.name()),
        None => port.name(),
    };
    let vfs = (!vfs.is_empty()).then(|| count(vfs.len(), "VF"));
    some_of(vfs.into_iter().chain(own.into_iter().map(describe)), 4)
}
