//! Capture files as a source.

use std::collections::HashSet;
use std::io::{self, BufRead};
use std::num::NonZero;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use roce_model::flows::{Bin, Overlap, Summary, Totals, Traffic};
use roce_model::text::printable_path;
use roce_model::{Ledger, Source, Turn};

use super::{Analysis, End};
use crate::input::is_regular;
use crate::read_ahead::ReadHere;
use crate::{ReadAhead, input};

/// Files smaller than this are done before a bar could be read.
const LONG_FILE: u64 = 64 << 20;
/// What reading one more file at a time can take: zstd's window, a record, and its flows twice.
const READER_BYTES: u64 = 256 << 20;

/// The capture files that one command reads.
pub struct Captures {
    files: Vec<PathBuf>,
    /// Whether the timeline is wanted, which may take a second reading.
    pub is_charted: bool,
    /// Whether a file, or the part after its damage, could not be used. It has been named.
    pub lacks_input: bool,
    /// `None` once the files have been read.
    analysis: Option<Analysis>,
}

impl Captures {
    /// Whether one of them is a pipe, which has no end until its writer stops.
    pub fn has_stream(&self) -> bool {
        !self.files.iter().all(|file| is_regular(file))
    }

    pub fn new(files: Vec<PathBuf>, analysis: Analysis) -> Self {
        Self { files, is_charted: false, lacks_input: false, analysis: Some(analysis) }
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
        analysis.is_charted = self.is_charted;
        let blank = analysis.part(1);
        let mut used = Vec::new();
        read_all(&mut analysis, &files, &progress, |file, end| used.extend(reported(file, end)));
        progress.finish_and_clear();
        ensure!(!used.is_empty(), "no capture could be read");
        let (used, ends): (Vec<&Path>, Vec<End>) = used.into_iter().unzip();
        self.lacks_input = used.len() < files.len() || ends.iter().any(End::is_damaged);
        analysis.finish_into(ledger);
        if self.is_charted && !ledger.captured.repeats.is_empty() {
            chart_once(blank, &used, &mut ledger.captured);
        }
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

/// Reads as many files at a time as there are cores, and tells in their order how each `ended`. See
/// [`super::parts`].
pub(super) fn read_all<'a>(
    analysis: &mut Analysis,
    mut files: &[&'a Path],
    progress: &ProgressBar,
    mut ended: impl FnMut(&'a Path, Result<End>),
) {
    let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
    // Under a limit that the flows can fill, there is no room to hold a part of them twice.
    let most = if analysis.is_short_of_memory { Some(0) } else { analysis.memory_room };
    let mut at_once = most.map_or(cores, |room| cores.min((room / READER_BYTES).max(1) as usize));
    let takes_turns = at_once > 1;
    while let Some((&first, rest)) = files.split_first() {
        let beside = rest.iter().take(at_once - 1).take_while(|file| is_regular(file)).count();
        let (beside, rest) = rest.split_at(beside);
        files = rest;
        let has_spare_cores = takes_turns && 2 * (1 + beside.len()) <= cores;
        let (end, parts) = std::thread::scope(|scope| {
            let start = |file| {
                let mut part = analysis.part(1 + beside.len());
                let work = move || (read(&mut part, file, progress, has_spare_cores), part);
                std::thread::Builder::new().spawn_scoped(scope, work).ok()
            };
            let threads: Vec<_> = beside.iter().copied().map(start).collect();
            let end = read(analysis, first, progress, has_spare_cores);
            (end, threads.into_iter().map(|thread| Some(thread?.join())).collect::<Vec<_>>())
        });
        ended(first, end);
        for (&file, part) in beside.iter().zip(parts) {
            let part = part.transpose().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            let end = match part {
                Some((Err(error), _)) => Err(error),
                Some((end, part)) if analysis.can_absorb(&part) => {
                    analysis.absorb(part);
                    end
                }
                part => {
                    drop(part);
                    // The files that follow are likely to be of the same kind.
                    at_once = 1;
                    read(analysis, file, &ProgressBar::hidden(), takes_turns)
                }
            };
            ended(file, end);
        }
    }
}

/// Takes out of the timeline what another place has seen too. That is known only once all files
/// have been read, so they are read again.
fn chart_once(mut again: Analysis, files: &[&Path], traffic: &mut Traffic) {
    again.repeats.clone_from(&traffic.repeats);
    let is_read = files.iter().all(|file| is_regular(file))
        && files.iter().all(|file| read(&mut again, file, &ProgressBar::hidden(), false).is_ok());
    // A file that is still being written may have new flows by now.
    if is_read && again.table.entries.len() == traffic.flows.len() {
        traffic.timeline = again.timeline;
        return;
    }
    let naks = traffic.repeats.iter().filter_map(|repeat| {
        Some(Overlap::of(repeat.packets, traffic.flows[repeat.at].carried()?.nak))
    });
    let naks = naks.sum();
    let Summary { bytes, ce, cnp, .. } = traffic.totals.repeated;
    traffic.timeline.take_evenly(Bin { bytes, ce, cnp, nak: naks, pause_frames: 0 });
}

fn read(
    analysis: &mut Analysis,
    path: &Path,
    progress: &ProgressBar,
    in_turns: bool,
) -> Result<End> {
    let file = input::open(path)?;
    ensure!(
        !io::IsTerminal::is_terminal(&file),
        "standard input is a terminal: pipe a capture in, or name a file"
    );
    let name = (analysis.name_of)(path);
    // Unpacking takes a core of its own. Copying does not: it is twice as fast into the cache of the
    // core that goes on to parse.
    let content: Option<Box<dyn BufRead + Send>> = {
        let copy = progress.wrap_read(file.try_clone()?);
        if is_regular(path) && !input::is_compressed(&file) {
            Some(Box::new(ReadHere::new(copy)))
        } else {
            ReadAhead::start(copy).ok().map(|content| Box::new(content) as _)
        }
    };
    let end = match content {
        Some(content) if in_turns => analysis.read_in_turns(&name, content),
        Some(content) => analysis.read_alone(&name, content),
        // No thread could be started.
        None => analysis.read(&name, file),
    };
    end.with_context(|| format!("cannot read {}", printable_path(path)))
}

/// Tells the user what of a file could not be read. `None` if that is all of it.
fn reported(path: &Path, end: Result<End>) -> Option<(&Path, End)> {
    match &end {
        Ok(end) => end.warn(&printable_path(path)),
        Err(error) => log::error!("{error:#}"),
    }
    Some((path, end.ok()?))
}
