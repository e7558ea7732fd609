//! Writes records as a table, JSON Lines or CSV.

use std::borrow::Cow;
use std::io::{self, Write};

use roce_model::listing::abridge;
use roce_model::text::printable;
use roce_model::{Finding, Status};
use serde::Serialize;
use serde_json::Value;

use super::stderr::Stderr;
use super::table::{self, BOLD, GREEN, Look, Row, wrap, wrap_fix};
use super::times::time_of_day;
use super::{CommandOptions, Gate};

/// The room for a finding's status.
const INDENT: usize = 8;

/// The values of `--format`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Table,
    /// JSON Lines: one record a line, each with a `type`
    Json,
    /// The command's main records; the rest goes to standard error
    Csv,
}

/// Writes a command's output in the chosen format.
pub struct Printer<W> {
    pub out: W,
    pub format: Format,
    look: Look,
    has_csv_header: bool,
    /// For the commands in fixes.
    pub options: CommandOptions,
    /// Whether a table says when each finding was seen.
    pub tells_times: bool,
    pub gate: Gate,
}

impl<W: Write> Printer<W> {
    pub fn new(out: W, format: Format, look: Look) -> Self {
        Self {
            out,
            format,
            look,
            has_csv_header: false,
            options: CommandOptions::default(),
            tells_times: false,
            gate: Gate::default(),
        }
    }

    pub(super) fn look(&self) -> Look {
        self.look
    }

    /// The command's main records.
    pub fn rows<R: Row>(&mut self, rows: impl IntoIterator<Item = R>) -> io::Result<()> {
        if self.format == Format::Csv { self.csv(rows) } else { self.asides(rows) }
    }

    /// Records of another kind, for which a CSV file has no place.
    pub fn asides<R: Row>(&mut self, rows: impl IntoIterator<Item = R>) -> io::Result<()> {
        match self.format {
            Format::Json => rows.into_iter().try_for_each(|row| self.json(&row)),
            Format::Csv => Ok(()),
            Format::Table if self.gate.problems => Ok(()),
            Format::Table => self.table(rows),
        }
    }

    pub(super) fn table<R: Row>(&mut self, rows: impl IntoIterator<Item = R>) -> io::Result<()> {
        let rows: Vec<R> = rows.into_iter().collect();
        if rows.is_empty() {
            return Ok(());
        }
        table::write(&mut self.out, &rows, self.look)?;
        writeln!(self.out)
    }

    /// A record that only JSON has.
    pub fn json(&mut self, record: &impl Serialize) -> io::Result<()> {
        if self.format == Format::Json {
            serde_json::to_writer(&mut self.out, record)?;
            writeln!(self.out)?;
        }
        Ok(())
    }

    pub fn csv<R: Serialize + Default>(
        &mut self,
        rows: impl IntoIterator<Item = R>,
    ) -> io::Result<()> {
        let fields = |row: &R| match serde_json::to_value(row) {
            Ok(Value::Object(fields)) => fields,
            _ => serde_json::Map::new(),
        };
        let line = |cells: &mut dyn Iterator<Item = String>| {
            let mut writer =
                csv::WriterBuilder::new().buffer_capacity(1024).from_writer(Vec::new());
            writer.write_record(cells)?;
            writer.into_inner().map_err(|error| error.into_error())
        };
        if !std::mem::replace(&mut self.has_csv_header, true) {
            self.out
                .write_all(&line(&mut fields(&R::default()).into_iter().map(|(name, _)| name))?)?;
        }
        rows.into_iter().try_for_each(|row| {
            self.out.write_all(&line(&mut fields(&row).values().map(csv_cell))?)
        })
    }

    /// Words for people: JSON has none, and beside CSV they go to standard error.
    pub fn say(&mut self, text: &str) -> io::Result<()> {
        self.words(&wrap(text, 0, self.look.width))
    }

    pub fn heading(&mut self, text: &str) -> io::Result<()> {
        match self.format {
            Format::Table if !self.gate.problems => {
                self.words(&self.look.paint(BOLD, &wrap(text, 0, self.look.width)))
            }
            _ => Ok(()),
        }
    }

    fn words(&mut self, text: &str) -> io::Result<()> {
        match self.format {
            Format::Table => writeln!(self.out, "{text}"),
            Format::Csv => Stderr.write_all(format!("{text}\n").as_bytes()),
            Format::Json => Ok(()),
        }
    }

    /// `finding`, with a fix that acts on the same policy and devices as this command did.
    fn pasteable(&self, finding: &Finding) -> Finding {
        let fix = finding.fix.as_ref().map(|fix| self.options.add_to(fix));
        Finding { fix, ..finding.clone() }
    }

    /// For the commands whose main records are findings.
    pub fn findings_as_csv(&mut self, findings: &[Finding]) -> io::Result<()> {
        let findings = self.admit(findings);
        self.csv(None::<Finding>)?;
        findings.iter().try_for_each(|finding| self.csv([self.pasteable(finding)]))
    }

    /// Those that are to be shown. All count for the exit status.
    fn admit<'a>(&self, findings: &'a [Finding]) -> Cow<'a, [Finding]> {
        self.gate.note(findings);
        if findings.iter().all(|finding| self.gate.shows(finding)) {
            return findings.into();
        }
        findings.iter().filter(|finding| self.gate.shows(finding)).cloned().collect()
    }

    /// Only a table is abridged.
    pub fn findings(&mut self, findings: &[Finding]) -> io::Result<()> {
        let findings = &*self.admit(findings);
        match self.format {
            Format::Table => self.describe(&abridge(findings)),
            Format::Csv => self.describe(findings),
            Format::Json => {
                findings.iter().try_for_each(|finding| self.json(&self.pasteable(finding)))
            }
        }
    }

    pub(super) fn passed(&mut self, list: &str) -> io::Result<()> {
        if self.gate.problems {
            return Ok(());
        }
        let status = self.look.paint(GREEN, &format!("{:INDENT$}", "PASS"));
        self.words(&format!("{status}{}", wrap(list, INDENT, self.look.width)))
    }

    fn describe(&mut self, findings: &[Finding]) -> io::Result<()> {
        let look = if self.format == Format::Table { self.look } else { Look::default() };
        for finding in findings {
            let finding = &self.pasteable(finding);
            let status = look.status(
                finding.status,
                &format!("{:INDENT$}", finding.status.name().to_uppercase()),
            );
            let mut text = format!(
                "{status}{}",
                look.paint(
                    BOLD,
                    &wrap(&format!("{}  {}", finding.kind.id, finding.subject), INDENT, look.width)
                )
            );
            let cause = finding.cause.as_ref().map(|cause| {
                format!(
                    "{}: {cause}",
                    if finding.status == Status::Pass { "note" } else { "cause" }
                )
            });
            for line in [
                Some(finding.message.clone()),
                if self.tells_times { when(finding) } else { None },
                cause,
            ]
            .into_iter()
            .flatten()
            {
                text += &format!("\n{:INDENT$}{}", "", wrap(&line, INDENT, look.width));
            }
            if let Some(fix) = &finding.fix {
                text += &format!("\n{:INDENT$}{}", "", wrap_fix(fix, INDENT, look.width));
            }
            self.words(&text)?;
        }
        if findings.is_empty() { Ok(()) } else { self.words("") }
    }
}

fn when(finding: &Finding) -> Option<String> {
    let (start, end) = (time_of_day(finding.start?), time_of_day(finding.end?));
    Some(if start == end { format!("when: {start}") } else { format!("when: {start} to {end}") })
}

pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// Spreadsheets run text that starts like a formula, so that gets a quote in front.
fn csv_cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) if text.trim_start().starts_with(['=', '+', '-', '@']) => {
            format!("'{}", printable(text))
        }
        Value::String(text) => printable(text).into(),
        Value::Array(items) => Value::from_iter(items.iter().map(printable_item)).to_string(),
        other => other.to_string(),
    }
}

/// JSON leaves some characters as they are that a terminal acts on.
fn printable_item(item: &Value) -> Value {
    match item {
        Value::String(text) => printable(text).into(),
        Value::Object(fields) => {
            fields.iter().map(|(name, value)| (name.clone(), printable_item(value))).collect()
        }
        other => other.clone(),
    }
}
