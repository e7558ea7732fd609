//! The file that `--html` or `--trace` names.

use std::fs::{File, Metadata};
use std::io::{self, BufWriter, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use roce_model::text::printable_path;
use rustix::fs::{Access, access};

/// Every page that any release has written starts so, and has its title on the fourth line.
const START: &str = "<!doctype html>\n<html lang=\"en\"><meta charset=\"utf-8\">";
const TITLE: &str = "<title>rocemark: ";
const HEAD_BYTES: u64 = 512;

#[derive(Clone, Copy)]
pub enum Report {
    Page,
    Trace,
}

impl Report {
    fn starts_as(self, head: &str) -> bool {
        let has_title = || head.lines().nth(3).is_some_and(|line| line.starts_with(TITLE));
        match self {
            Self::Page => head.starts_with(START) && has_title(),
            Self::Trace => head.starts_with(super::trace::START),
        }
    }
}

/// A place where a report destroys nothing but an earlier one of its kind.
pub struct ReportFile<'a>(&'a Path);

impl<'a> ReportFile<'a> {
    pub fn at(path: &'a Path, report: Report) -> Result<Self> {
        let (option, noun) = match report {
            Report::Page => ("--html", "page"),
            Report::Trace => ("--trace", "trace"),
        };
        let path = if path == Path::new("-") { Path::new("/dev/stdout") } else { path };
        let name = printable_path(path);
        let is_free =
            is_free(path, report).with_context(|| format!("{option} cannot write {name}"))?;
        ensure!(
            is_free,
            "{option} would overwrite {name}, which is no {noun} of rocemark: give the report another name"
        );
        Ok(Self(path))
    }

    pub fn write(&self, page: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
        // Opened anew, a redirected standard output would be emptied and written over.
        let own = self.0.metadata().ok().and_then(|file| as_standard_output(&file));
        let write = || -> Result<()> {
            let mut out = BufWriter::new(own.map_or_else(|| File::create(self.0), Ok)?);
            page(&mut out)?;
            Ok(out.flush()?)
        };
        write().with_context(|| format!("cannot write {}", printable_path(self.0)))
    }
}

fn as_standard_output(file: &Metadata) -> Option<File> {
    let out = File::from(io::stdout().as_fd().try_clone_to_owned().ok()?);
    let own = out.metadata().ok()?;
    ((own.dev(), own.ino()) == (file.dev(), file.ino())).then_some(out)
}

fn is_free(path: &Path, report: Report) -> io::Result<bool> {
    let file = match path.metadata() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
            access(folder.unwrap_or(Path::new(".")), Access::WRITE_OK)?;
            return Ok(true);
        }
        other => other?,
    };
    let kind = file.file_type();
    if kind.is_char_device() || kind.is_fifo() || as_standard_output(&file).is_some() {
        return Ok(true);
    }
    if !kind.is_file() {
        return Ok(false);
    }
    let mut head = Vec::new();
    File::options().read(true).write(true).open(path)?.take(HEAD_BYTES).read_to_end(&mut head)?;
    let head = String::from_utf8_lossy(&head);
    Ok(head.is_empty() || report.starts_as(&head))
}
