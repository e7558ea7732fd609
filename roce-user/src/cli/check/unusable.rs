//! The files that a check is given, and those of them that it cannot use.

use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, ensure};
use roce_formats::inputs::{self, Depth};
use roce_model::text::{count, printable_path};

/// The inputs that were named and cannot be used. The rest are still judged.
#[derive(Default)]
pub struct Unusable {
    number: usize,
    /// Only the first few are kept, as a fleet may have thousands.
    reasons: Vec<String>,
}

impl Unusable {
    const MOST_REASONS: usize = 3;

    pub fn add(&mut self, why: &Error) {
        self.number += 1;
        if self.reasons.len() < Self::MOST_REASONS {
            self.reasons.push(format!("{why:#}"));
        }
    }

    /// As [`expand`], but a directory that gives nothing does not end it.
    pub fn expand(&mut self, paths: Vec<PathBuf>, depth: Depth) -> Vec<PathBuf> {
        let each = paths.into_iter().map(|path| expand(vec![path], depth));
        each.filter_map(|files| files.inspect_err(|why| self.add(why)).ok()).flatten().collect()
    }

    pub fn number(&self) -> usize {
        self.number
    }

    pub fn refuse(&self) -> Result<()> {
        ensure!(
            self.number == 0,
            "{} could not be used: {}",
            count(self.number, "input"),
            self.reasons.join("; ")
        );
        Ok(())
    }
}

/// Replaces each directory with the files in it.
pub fn expand(paths: Vec<PathBuf>, depth: Depth) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in paths {
        if path.is_dir() {
            files.extend(files_in(&path, depth)?);
        } else {
            files.push(path);
        }
    }
    Ok(files)
}

fn files_in(directory: &Path, depth: Depth) -> Result<Vec<PathBuf>> {
    let name = printable_path(directory);
    let files = inputs::files_under(directory, depth).collect::<Result<Vec<_>, _>>();
    let files = files.with_context(|| format!("cannot list {name}"))?;
    ensure!(!files.is_empty(), "there is no file in {name}");
    Ok(files)
}
