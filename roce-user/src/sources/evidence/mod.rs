//! Reads whatever `why` is given into one fabric. Files are told apart by their content.

mod captures;
mod collectives;
mod counters;
mod dates;
mod history;
mod logs;
mod nodes;
mod numbers;
mod paths;
pub mod prometheus;
mod sheet;
mod sonic;
mod tables;
mod text;

use std::collections::HashSet;
use std::io::{self, Cursor, Read};
use std::path::{Path, PathBuf};

use anyhow::{Error, Result, anyhow, ensure};
use roce_formats::{archive, bundle, input};
use roce_linux::memory;
use roce_model::Span;
use roce_model::allowance::Allowance;
use roce_model::host::{QueuePair, Snapshot};
use roce_model::policy::Policy;
use roce_model::text::{count, printable_path, some_of};
use roce_model::timeline::{Builder, Timeline};

use self::captures::Captures;
pub use self::dates::epoch_seconds;
use self::nodes::Nodes;
use self::sheet::Sheet;
use self::sonic::Switches;

/// Of one text or history, after decompression.
const MAX_BYTES: u64 = 256 << 20;
const MAX_FILES: usize = 1 << 17;
/// An archive of bundles is as deep as it gets.
const MAX_DEPTH: u8 = 2;
const HEAD_BYTES: u64 = 512;
/// A file whose name has one of these extensions is meant as an input, wherever it lies.
const OF_INPUTS: [&str; 8] = ["csv", "tsv", "pcap", "pcapng", "cap", "db", "tar", "tgz"];

/// Why a file is no input at all, as a README is none, unlike an input that is damaged.
#[derive(Debug)]
struct Stray {
    why: String,
    /// How it starts. That is shown only of a file that was named, as others may hold secrets.
    start: Option<String>,
}

impl std::fmt::Display for Stray {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&self.why)?;
        self.start.iter().try_for_each(|start| write!(out, "; it starts {start:?}"))
    }
}

fn stray(why: impl Into<String>) -> Error {
    Error::msg(Stray { why: why.into(), start: None })
}

/// What the first bytes of a file say.
enum Format {
    Capture,
    History,
    Archive,
    Pickle,
    Text,
}

impl Format {
    fn of(head: &[u8]) -> Self {
        match head {
            [0xd4 | 0x4d | 0x34, 0xc3 | 0x3c | 0xcd, 0xb2, 0xa1, ..]
            | [0xa1, 0xb2, ..]
            | [0x0a, 0x0d, 0x0d, 0x0a, ..] => Self::Capture,
            [0x80, 2..=5, ..] => Self::Pickle,
            _ if head.starts_with(b"SQLite format 3\0") => Self::History,
            _ if bundle::is_archive(head) => Self::Archive,
            _ => Self::Text,
        }
    }
}

pub struct Evidence<'a> {
    pub builder: Builder,
    /// The advice if memory runs out.
    pub for_more_memory: &'static str,
    policy: &'a Policy,
    within: Option<Span>,
    captures: Captures,
    nodes: Nodes,
    switches: Switches,
    seen: HashSet<PathBuf>,
    of_logs: Allowance,
    /// The names of the inputs that could not be used.
    refused: Vec<String>,
    /// Whether a capture could be read only up to its damage.
    has_damage: bool,
    strays: Vec<String>,
    files: usize,
    used: usize,
}

impl<'a> Evidence<'a> {
    /// What happened outside `within` is left out.
    pub fn new(policy: &'a Policy, within: Option<Span>) -> Self {
        Self {
            builder: Builder::default(),
            for_more_memory: "raise the limit on memory, or give a shorter time or fewer nodes",
            policy,
            within,
            captures: Captures::new(policy),
            nodes: Nodes::default(),
            switches: Switches::default(),
            seen: HashSet::new(),
            of_logs: logs::allowance(),
            refused: Vec::new(),
            has_damage: false,
            strays: Vec::new(),
            files: 0,
            used: 0,
        }
    }

    /// Adds a file, or all that is under a folder. One that cannot be used is named and left out.
    pub fn add_path(&mut self, path: &Path) -> Result<()> {
        if !path.is_dir() {
            return self.add_file(path, true);
        }
        let is_shown = |entry: &walkdir::DirEntry| {
            entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
        };
        let before = self.inputs();
        for entry in walkdir::WalkDir::new(path)
            .follow_links(true)
            .sort_by_file_name()
            .into_iter()
            .filter_entry(is_shown)
        {
            match entry {
                // Opening a FIFO would wait for a writer.
                Ok(entry) if entry.file_type().is_file() && is_of_interest(entry.path()) => {
                    self.add_file(entry.path(), false)?;
                }
                Ok(_) => {}
                // What it leads to is being read already.
                Err(error) if error.loop_ancestor().is_some() => {}
                Err(error) => {
                    self.refuse(&printable_path(error.path().unwrap_or(path)), &error.into());
                }
            }
        }
        if self.inputs() == before {
            self.refuse(&printable_path(path), &anyhow!("it is a folder with no input in it"));
        }
        Ok(())
    }

    fn add_file(&mut self, path: &Path, is_named: bool) -> Result<()> {
        let own = path.canonicalize().unwrap_or(path.into());
        // Read again, each packet of a capture would look resent.
        if self.seen.contains(&own) {
            self.used += 1;
            return Ok(());
        }
        if is_beside_its_history(path) {
            return Ok(());
        }
        let name = printable_path(path);
        self.count_file()?;
        let outcome = input::open(path).and_then(|mut file| {
            ensure!(
                !io::IsTerminal::is_terminal(&file),
                "it is a terminal: pipe a file in, or name one"
            );
            self.add(&name, &mut file, Some(path), 0)
        });
        if !outcome.as_ref().is_err_and(Error::is::<Stray>) {
            self.seen.insert(own);
        }
        match outcome {
            Err(error) if is_named => self.refuse(&name, &error),
            Err(error) => self.leave_out(&name, &error),
            Ok(()) => {}
        }
        Ok(())
    }

    /// How many there have been, usable or not.
    fn inputs(&self) -> usize {
        self.used + self.refused.len()
    }

    fn count_file(&mut self) -> Result<()> {
        self.files += 1;
        ensure!(
            self.files <= MAX_FILES,
            "there are more than the limit of {MAX_FILES} files: name fewer"
        );
        Ok(())
    }

    fn refuse(&mut self, name: &str, error: &Error) {
        log::warn!("{name} is left out: {error:#}");
        self.refused.push(name.into());
    }

    /// For a file that was found in a folder or an archive.
    fn leave_out(&mut self, name: &str, error: &Error) {
        match error.downcast_ref::<Stray>() {
            Some(Stray { why, .. }) if is_named_as_input(name) => self.refuse(name, &stray(why)),
            Some(Stray { why, .. }) => {
                log::info!("{name} is passed over: {why}");
                self.strays.push(name.into());
            }
            None => self.refuse(name, error),
        }
    }

    /// Adds an input that is no file. If `read` fails, the others are still judged.
    pub fn add_named(&mut self, name: &str, read: impl FnOnce(&mut Self) -> Result<()>) {
        match read(self) {
            Ok(()) => self.used += 1,
            Err(error) => self.refuse(name, &error),
        }
    }

    /// `path` is where it lies on disk, unless it is in an archive.
    pub fn add(
        &mut self,
        name: &str,
        file: &mut dyn Read,
        path: Option<&Path>,
        depth: u8,
    ) -> Result<()> {
        memory::if_exhausted(self.out_of_memory(&format!("reading {name}")));
        let raw = head_of(file)?;
        // A history is opened by its path if possible, as its latest writes are in SQLite's log
        // file beside it.
        if let (Format::History, Some(path)) =
            (Format::of(&raw), path.filter(|path| path.is_file()))
        {
            return self.add_history(path, self.within).inspect(|()| self.used += 1);
        }
        let mut content = input::decompress_at(depth, Cursor::new(raw).chain(file))
            .map_err(|unknown| stray(unknown.to_string()))?;
        let head = head_of(&mut content)?;
        let format = Format::of(&head);
        let mut content = Cursor::new(head).chain(content);
        match format {
            Format::Capture => {
                let end = self.captures.read(name, content, &mut self.builder)?;
                self.has_damage |= end.is_damaged();
            }
            Format::Archive => return self.add_archive(name, &mut content, depth),
            Format::Pickle => {
                return Err(stray(
                    "it is a pickle: convert a flight recorder's dump to JSON first",
                ));
            }
            Format::History => {
                let folder = tempfile::tempdir()?;
                let copy = folder.path().join("history.db");
                let mut file = std::fs::File::create(&copy)?;
                let bytes = io::copy(&mut content.take(MAX_BYTES + 1), &mut file)?;
                ensure!(bytes <= MAX_BYTES, too_large());
                self.add_history(&copy, self.within)?;
            }
            Format::Text => self.add_text(name, &text::read(content)?)?,
        }
        self.used += 1;
        Ok(())
    }

    fn out_of_memory(&self, doing: &str) -> String {
        format!("out of memory while {doing}: {}", self.for_more_memory)
    }

    fn add_archive(&mut self, name: &str, content: &mut dyn Read, depth: u8) -> Result<()> {
        ensure!(depth < MAX_DEPTH, "it is an archive more than {MAX_DEPTH} deep: unpack it");
        let before = self.inputs();
        archive::each_file(content, |path, member| {
            self.count_file()?;
            if is_of_interest(path) {
                let name = format!("{name}/{}", printable_path(path));
                member
                    .and_then(|member| self.add(&name, member, None, depth + 1))
                    .unwrap_or_else(|error| self.leave_out(&name, &error));
            }
            Ok(())
        })?;
        ensure!(self.inputs() > before, stray("it is an archive with no input in it"));
        Ok(())
    }

    fn add_text(&mut self, name: &str, text: &str) -> Result<()> {
        ensure!(!text.trim().is_empty(), stray("it is empty"));
        // One of our own quotes the logs that it was made from.
        ensure!(!text.starts_with("<!doctype html>"), stray("it is a web page"));
        let is_json = text.trim_start().starts_with('{');
        if is_json && bundle::is_manifest(text)? {
            Ok(())
        } else if paths::has_paths(text) {
            paths::read(text, self.policy, &mut self.builder)
        } else if nodes::has_snapshots(text) {
            self.nodes.read(name, text, self.policy, &mut self.builder)
        } else if is_json && collectives::is_trace(text) {
            collectives::read(name, text, &mut self.builder)
        } else if sonic::is_its_file(name, text) {
            self.switches.read(name, text, self.policy)
        } else if logs::is_log(text) {
            logs::read(name, text, &mut self.of_logs, &mut self.builder)
        } else if let Some(sheet) = Sheet::find(text, &tables::KEYS) {
            tables::read(name, sheet, &mut self.builder)
        } else {
            let why = "it is no capture, history, bundle, snapshot, SONiC database, job log, result of probes, or table with the columns node and port";
            // A file of one word may be the token.
            let has_words = text.trim().contains(char::is_whitespace);
            let start = has_words.then(|| text[..text.floor_char_boundary(40)].into());
            Err(Error::msg(Stray { why: why.into(), start }))
        }
    }

    pub fn add_history(&mut self, path: &Path, within: Option<Span>) -> Result<()> {
        history::read(path, within, self.policy, &mut self.builder)
    }

    pub fn add_snapshot(&mut self, snapshot: Snapshot) -> Result<()> {
        self.nodes.add(snapshot, self.policy, &mut self.builder)
    }

    /// Those that the host of `snapshot` has now.
    pub fn add_queue_pairs(&mut self, snapshot: &Snapshot, queue_pairs: &[QueuePair]) {
        let ports = snapshot.ports.iter().cloned().map(Into::into);
        nodes::judge_queue_pairs(
            &nodes::name_of(snapshot),
            ports.collect(),
            queue_pairs,
            self.policy,
            &mut self.builder,
        );
    }

    pub fn finish(mut self) -> Result<Timeline> {
        memory::if_exhausted(self.out_of_memory("judging the inputs"));
        for (name, error) in std::mem::take(&mut self.switches).finish(&mut self.builder) {
            self.refuse(&name, &error);
        }
        self.nodes.finish(self.policy, &mut self.builder);
        self.captures.finish(self.policy, &mut self.builder)?;
        for (names, noun, fate) in [
            (&mut self.refused, "input", "could not be used"),
            (&mut self.strays, "file", "of no known kind"),
        ] {
            names.sort();
            names.dedup();
            if !names.is_empty() {
                let (number, names) = (count(names.len(), noun), some_of(&*names, 3));
                self.builder.unseen.push(format!("{number} {fate}: {names}."));
            }
        }
        let lacks_input = self.has_damage || !self.refused.is_empty();
        let mut timeline = self.builder.finish(self.within)?;
        let is_empty = timeline.ports.is_empty() && timeline.job.is_empty();
        ensure!(!(lacks_input && is_empty && self.used == 0), "none of the inputs could be used");
        timeline.lacks_input = lacks_input;
        Ok(timeline)
    }
}

fn is_named_as_input(name: &str) -> bool {
    let file = name.rsplit('/').next().unwrap_or_default().to_lowercase();
    // Copies are compressed and numbered, and clush's --rcopy adds the node's name.
    file.split('.').skip(1).any(|part| OF_INPUTS.contains(&part.trim_end_matches(char::is_numeric)))
}

/// `why history.db*` also names SQLite's side files.
fn is_beside_its_history(path: &Path) -> bool {
    let name = path.to_string_lossy();
    let history = name.strip_suffix("-wal").or(name.strip_suffix("-shm"));
    path.is_file() && history.is_some_and(|history| Path::new(history).is_file())
}

/// SQLite's side files, and most of a `show techsupport`, are not worth a word.
fn is_of_interest(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_side_file = name.ends_with("-wal") || name.ends_with("-shm") || name.starts_with("._");
    !is_side_file && !sonic::is_other_part_of_dump(path)
}

fn head_of(file: &mut dyn Read) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    file.take(HEAD_BYTES).read_to_end(&mut head)?;
    Ok(head)
}

fn too_large() -> Error {
    anyhow!(
        "it is larger than the limit of {} MiB: give the part from the time of the trouble",
        MAX_BYTES >> 20
    )
}

/// Seconds since the epoch of a time with a zone, or else of a local one.
fn moment(text: &str) -> Option<f64> {
    let local = || {
        text.parse::<jiff::civil::DateTime>()
            .ok()?
            .to_zoned_datetime(jiff::tz::TimeZone::system())
            .ok()
    };
    let time = text.parse::<jiff::Timestamp>().ok().or_else(|| Some(local()?.timestamp()))?;
    Some(time.as_duration().as_secs_f64())
}
