//! Capture files as a source.

use std::collections::HashSet;
use std::io;
use std::num::NonZero;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use roce_model::Ledger;
use roce_model::flows::Totals;
use roce_model::text::printable_path;

use super::{Analysis, End};
use crate::sources::{Source, Turn};
use crate::sys::{ReadAhead, input, signals};

/// Files smaller than this are done before a bar could be read.
const LONG_FILE: u64 = 64 << 20;

pub struct Captures {
    files: Vec<PathBuf>,
    /// `None` once the files have been read.
    analysis: Option<Analysis>,
}

impl Captures {
    pub fn new(files: Vec<PathBuf>, analysis: Analysis) -> Self {
        Self { files, analysis: Some(analysis) }
    }
}

impl Source for Captures {
    fn name(&self) -> &'static str {
        "captures"
    }

    fn poll(&mut self, _: Turn, ledger: &mut Ledger) -> Result<()> {
        let Some(mut analysis) = self.analysis.take() else { return Ok(()) };
        let mut seen = HashSet::new();
        let mut files = Vec::new();
        for file in &self.files {
            // Read again, each of its packets would look resent.
            if seen.insert(file.canonicalize().unwrap_or_else(|_| file.clone())) {
                files.push(file.as_path());
            } else {
                log::warn!("{} is given twice, and is read once", printable_path(file));
            }
        }
        let progress = progress_of(&files)?;
        let outcome = read_all(&mut analysis, &files, &progress);
        progress.finish_and_clear();
        outcome?;
        analysis.finish_into(ledger);
        Ok(())
    }

    fn counts_packets(&self) -> bool {
        true
    }

    fn totals(&self, ledger: &Ledger) -> Option<Totals> {
        Some(ledger.captured.totals.clone())
    }
}

fn progress_of(files: &[&Path]) -> Result<ProgressBar> {
    if !files.iter().all(|file| is_regular(file)) {
        signals::survive_first_interrupt();
        let style = ProgressStyle::with_template("{spinner} {bytes} read")?;
        return Ok(ProgressBar::no_length().with_style(style));
    }
    let sizes = files.iter().filter_map(|file| file.metadata().ok());
    Ok(match sizes.map(|metadata| metadata.len()).sum() {
        ..LONG_FILE => ProgressBar::hidden(),
        len => ProgressBar::new(len).with_style(ProgressStyle::with_template(
            "{wide_bar} {bytes}/{total_bytes}, {eta} left",
        )?),
    })
}

/// Only such a file can be read twice.
fn is_regular(file: &Path) -> bool {
    file != Path::new("-") && file.is_file()
}

/// Reads as many files at a time as there are cores. See [`super::parts`].
fn read_all(analysis: &mut Analysis, mut files: &[&Path], progress: &ProgressBar) -> Result<()> {
    let mut at_once = std::thread::available_parallelism().map_or(1, NonZero::get);
    while let Some((first, rest)) = files.split_first() {
        let beside = rest.iter().take(at_once - 1).take_while(|file| is_regular(file)).count();
        let (beside, rest) = rest.split_at(beside);
        files = rest;
        let (end, parts) = std::thread::scope(|scope| {
            let start = |file| {
                let mut part = analysis.part(1 + beside.len());
                scope.spawn(move || read(&mut part, file, progress).map(|end| (part, end)))
            };
            let threads: Vec<_> = beside.iter().copied().map(start).collect();
            let end = read(analysis, first, progress);
            (end, threads.into_iter().map(|thread| thread.join()).collect::<Vec<_>>())
        });
        warn_of(first, &end?);
        for (file, part) in beside.iter().zip(parts) {
            let (part, end) = part.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
            if analysis.can_absorb(&part) {
                analysis.absorb(part);
            } else {
                drop(part);
                // The files that follow are likely to be of the same kind.
                at_once = 1;
                read(analysis, file, &ProgressBar::hidden())?;
            }
            warn_of(file, &end);
        }
    }
    Ok(())
}

fn read(analysis: &mut Analysis, path: &Path, progress: &ProgressBar) -> Result<End> {
    let file = input::open(path)?;
    ensure!(
        !io::IsTerminal::is_terminal(&file),
        "standard input is a terminal: pipe a capture in, or name a file"
    );
    let end = analysis
        .read_unpacked(&path.to_string_lossy(), ReadAhead::start(progress.wrap_read(file))?);
    end.with_context(|| format!("cannot read {}", printable_path(path)))
}

fn warn_of(path: &Path, end: &End) {
    let name = printable_path(path);
    match end {
        End::Clean => {}
        End::CutOff => log::warn!(
            "{name} is truncated in the middle of a packet; all that came before is counted"
        ),
        End::Damaged(why) => log::warn!(
            "{name} is damaged: {why}. All that came before is counted; `pcapfix` may recover \
             the rest"
        ),
    }
}
