//! Reads whatever `why` is given into one fabric. Files are told apart by their content.

mod captures;
mod collectives;
mod history;
mod logs;
mod nodes;
mod paths;
pub mod prometheus;
mod sheet;
mod sonic;
mod tables;

use std::collections::HashSet;
use std::io::{self, Cursor, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use roce_model::Span;
use roce_model::fabric::{Builder, Fabric};
use roce_model::host::{QueuePair, Snapshot};
use roce_model::policy::Policy;
use roce_model::text::{count, printable_path, some_of};

use self::captures::Captures;
use self::nodes::Nodes;
use self::sheet::Sheet;
use self::sonic::Switches;
use crate::bundle;
use crate::sys::input;

/// Of one text or history, after decompression.
const MAX_BYTES: u64 = 256 << 20;
const MAX_FILES: usize = 1 << 17;
/// An archive of bundles is as deep as it gets.
const MAX_DEPTH: u8 = 2;
const HEAD_BYTES: u64 = 512;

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
    policy: &'a Policy,
    within: Option<Span>,
    captures: Captures,
    nodes: Nodes,
    switches: Switches,
    seen: HashSet<PathBuf>,
    /// The names of the files that could not be used.
    refused: Vec<String>,
    files: usize,
}

impl<'a> Evidence<'a> {
    /// What happened outside `within` is left out.
    pub fn new(policy: &'a Policy, within: Option<Span>) -> Self {
        Self {
            builder: Builder::default(),
            policy,
            within,
            captures: Captures::new(policy),
            nodes: Nodes::default(),
            switches: Switches::default(),
            seen: HashSet::new(),
            refused: Vec::new(),
            files: 0,
        }
    }

    /// Adds a file, or all that is under a folder. One that cannot be used is named and left out.
    pub fn add_path(&mut self, path: &Path) -> Result<()> {
        if !path.is_dir() {
            return self.add_file(path);
        }
        let is_shown = |entry: &walkdir::DirEntry| {
            entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
        };
        for entry in walkdir::WalkDir::new(path)
            .follow_links(true)
            .sort_by_file_name()
            .into_iter()
            .filter_entry(is_shown)
        {
            match entry {
                // Opening a FIFO would wait for a writer.
                Ok(entry) if entry.file_type().is_file() && is_of_interest(entry.path()) => {
                    self.add_file(entry.path())?;
                }
                Ok(_) => {}
                Err(error) => {
                    self.refuse(&printable_path(error.path().unwrap_or(path)), &error.into());
                }
            }
        }
        Ok(())
    }

    fn add_file(&mut self, path: &Path) -> Result<()> {
        // Read again, each packet of a capture would look resent.
        if !self.seen.insert(path.canonicalize().unwrap_or(path.into())) {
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
        outcome.unwrap_or_else(|error| self.refuse(&name, &error));
        Ok(())
    }

    fn count_file(&mut self) -> Result<()> {
        self.files += 1;
        ensure!(
            self.files <= MAX_FILES,
            "there are more than the limit of {MAX_FILES} files: name fewer"
        );
        Ok(())
    }

    fn refuse(&mut self, name: &str, error: &anyhow::Error) {
        log::warn!("{name} is left out: {error:#}");
        self.refused.push(name.into());
    }

    /// `path` is where it lies on disk, unless it is in an archive.
    pub fn add(
        &mut self,
        name: &str,
        file: &mut dyn Read,
        path: Option<&Path>,
        depth: u8,
    ) -> Result<()> {
        let raw = head_of(file)?;
        // A history is opened by its path if possible, as its latest writes are in SQLite's log
        // file beside it.
        if let (Format::History, Some(path)) =
            (Format::of(&raw), path.filter(|path| path.is_file()))
        {
            return self.add_history(path, self.within);
        }
        let mut content = input::decompress(Cursor::new(raw).chain(file))?;
        let head = head_of(&mut content)?;
        let format = Format::of(&head);
        let mut content = Cursor::new(head).chain(content);
        match format {
            Format::Capture => self.captures.read(name, content),
            Format::Archive => self.add_archive(name, &mut content, depth),
            Format::Pickle => {
                bail!("it is a pickle: convert a flight recorder's dump to JSON first")
            }
            Format::History => {
                let folder = tempfile::tempdir()?;
                let copy = folder.path().join("history.db");
                std::fs::write(&copy, whole(content)?)?;
                self.add_history(&copy, self.within)
            }
            Format::Text => self.add_text(name, &input::decode(&whole(content)?)),
        }
    }

    fn add_archive(&mut self, name: &str, content: &mut dyn Read, depth: u8) -> Result<()> {
        ensure!(depth < MAX_DEPTH, "it is an archive more than {MAX_DEPTH} deep: unpack it");
        for member in tar::Archive::new(content).entries()? {
            let mut member =
                member.context("the archive is damaged, and only what came before is used")?;
            self.count_file()?;
            let path = member.path()?.into_owned();
            if member.header().entry_type().is_file() && is_of_interest(&path) {
                let name = format!("{name}/{}", printable_path(&path));
                self.add(&name, &mut member, None, depth + 1)
                    .unwrap_or_else(|error| self.refuse(&name, &error));
            }
        }
        Ok(())
    }

    fn add_text(&mut self, name: &str, text: &str) -> Result<()> {
        ensure!(!text.trim().is_empty(), "it is empty");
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
            logs::read(name, text, &mut self.builder)
        } else if let Some(sheet) = Sheet::find(text, &tables::KEYS) {
            tables::read(name, sheet, &mut self.builder)
        } else {
            bail!(
                "it is no capture, history, bundle, snapshot, SONiC database, job log, result of probes, or table with the columns node and port; it starts {:?}",
                &text[..text.floor_char_boundary(40)]
            )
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

    pub fn finish(mut self) -> Result<Fabric> {
        for (name, error) in std::mem::take(&mut self.switches).finish(&mut self.builder) {
            self.refuse(&name, &error);
        }
        self.nodes.finish(self.policy, &mut self.builder);
        self.captures.finish(self.policy, &mut self.builder)?;
        if !self.refused.is_empty() {
            self.refused.sort();
            self.builder.unseen.push(format!(
                "{} could not be used: {}.",
                count(self.refused.len(), "file"),
                some_of(&self.refused, 3)
            ));
        }
        let fabric = self.builder.finish(self.within)?;
        let is_empty = fabric.ports.is_empty() && fabric.job.is_empty();
        ensure!(
            !is_empty || self.refused.len() < self.files || self.files == 0,
            "none of the files could be used"
        );
        Ok(fabric)
    }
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

fn whole(file: impl Read) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() as u64 <= MAX_BYTES,
        "it is larger than the limit of {} MiB: give the part from the time of the trouble",
        MAX_BYTES >> 20
    );
    Ok(bytes)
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
