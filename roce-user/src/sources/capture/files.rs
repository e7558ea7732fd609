//! Capture files as a source.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use roce_model::Ledger;
use roce_model::flows::Totals;
use roce_model::text::printable_path;

use super::{Analysis, End};
use crate::sources::{Source, Turn};
use crate::sys::{input, signals};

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
        for file in &self.files {
            // Read again, each of its packets would look resent.
            if seen.insert(file) {
                read(&mut analysis, file)?;
            } else {
                log::warn!("{} is given twice, and is read once", printable_path(file));
            }
        }
        ledger.captured = analysis.finish();
        Ok(())
    }

    fn totals(&self, ledger: &Ledger) -> Option<Totals> {
        Some(ledger.captured.totals.clone())
    }
}

fn read(analysis: &mut Analysis, path: &Path) -> Result<()> {
    let file = input::open(path)?;
    let name = printable_path(path);
    ensure!(
        !io::IsTerminal::is_terminal(&file),
        "standard input is a terminal: pipe a capture in, or name a file"
    );
    let metadata = file.metadata()?;
    let progress = match metadata.len() {
        _ if !metadata.is_file() => {
            signals::survive_first_interrupt();
            ProgressBar::no_length()
                .with_style(ProgressStyle::with_template("{spinner} {bytes} read")?)
        }
        ..LONG_FILE => ProgressBar::hidden(),
        len => ProgressBar::new(len).with_style(ProgressStyle::with_template(
            "{wide_bar} {bytes}/{total_bytes}, {eta} left",
        )?),
    };
    let end = analysis.read(&path.to_string_lossy(), progress.wrap_read(file));
    progress.finish_and_clear();
    match end.with_context(|| format!("cannot read {name}"))? {
        End::Clean => {}
        End::CutOff => log::warn!(
            "{name} is truncated in the middle of a packet; all that came before is counted"
        ),
        End::Damaged(why) => log::warn!(
            "{name} is damaged: {why}. All that came before is counted; `pcapfix` may recover \
             the rest"
        ),
    }
    Ok(())
}
