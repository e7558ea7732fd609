//! The verdict that ends `check`, and faults in one line each.

use std::io::{self, Write};

use roce_audit::kinds;
use roce_diagnose::detect::{link_down, slow_link};
use roce_model::text::{count, listed, printable};
use roce_model::{Finding, Kind, Status};
use serde::Serialize;

use crate::output::checklist::alike;
use crate::output::{Format, Printer};

/// With its status it fits a line, and the 80 bytes that node-problem-detector keeps
/// (`defaultMaxOutputLength` in its
/// pkg/custompluginmonitor/types/config.go).
const MESSAGE_BYTES: usize = 80 - "UNKNOWN: ".len();

/// The last record of `check` with no subcommand.
#[derive(Serialize)]
#[serde(tag = "type", rename = "verdict")]
pub struct CheckVerdict {
    status: Status,
    message: String,
}

impl CheckVerdict {
    /// `sound` says what was found, for when nothing is wrong.
    pub fn of(findings: &[Finding], sound: &str) -> Self {
        let status = findings.iter().map(|finding| finding.status).min().unwrap_or_default();
        let worst = faults(findings.iter().filter(|finding| finding.status == status));
        let (start, end) = match (status, &worst[..]) {
            (Status::Pass, _) | (_, []) => (sound.into(), String::new()),
            (Status::Unknown, [only]) if only[0].kind == kinds::RAILS => {
                (one_line(only), String::new())
            }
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
}

/// Groups those that say the same of several rails. The worst come first, and of those the rails'
/// own state, as a rail that is lost explains more than a setting does.
pub(super) fn faults<'a>(findings: impl Iterator<Item = &'a Finding>) -> Vec<Vec<&'a Finding>> {
    const FIRST: [&Kind; 4] = [kinds::NO_ROCE_PORT, link_down::KIND, kinds::RAILS, slow_link::KIND];
    let mut groups = alike(findings);
    let place = |kind| FIRST.iter().position(|first| *first == kind).unwrap_or(FIRST.len());
    groups.sort_by_key(|group| (group[0].status, place(group[0].kind)));
    groups
}

pub(super) fn kinds_in(groups: &[Vec<&Finding>]) -> Vec<&'static str> {
    let mut ids = Vec::new();
    for id in groups.iter().map(|group| group[0].kind.id) {
        if !ids.contains(&id) {
            ids.push(id);
        }
    }
    ids
}

pub(super) fn one_line(group: &[&Finding]) -> String {
    let first = group[0];
    let mut subjects: Vec<&str> = group.iter().map(|finding| &*finding.subject).collect();
    subjects.dedup();
    let place = match subjects[..] {
        ["host"] => String::new(),
        _ => format!(" on {}", listed(&subjects, if subjects.len() == 2 { 2 } else { 1 })),
    };
    let what = match (&first.found, &first.wanted) {
        (Some(found), Some(wanted)) if first.setting.is_some() || first.kind == slow_link::KIND => {
            format!("{found}; wanted {wanted}")
        }
        _ => first.message.clone(),
    };
    format!("{}{place}: {what}", first.kind.id)
}

impl<W: Write> Printer<W> {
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
