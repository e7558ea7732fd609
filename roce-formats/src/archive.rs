//! Walks a tar archive in constant memory.
//!
//! The library would read long names, PAX headers and sparse maps whole, whatever their size
//! (tar 0.4, src/archive.rs, `next_entry`). So it is asked for raw entries.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use roce_model::text::printable_path;
use tar::{EntryType, PaxExtensions};

/// Linux's `PATH_MAX`.
const MAX_NAME_BYTES: usize = 4096;
/// Linux allows 64 KiB for one extended attribute, and a PAX header may hold several.
const MAX_HEADER_BYTES: u64 = 1 << 20;
/// As much as a plain header holds.
const SHOWN_BYTES: usize = 100;
const DAMAGED: &str = "the archive is damaged, and only what came before is used";

/// What the entries before a member say about it.
#[derive(Default)]
struct Preface {
    name: Option<Vec<u8>>,
    size: Option<u64>,
    is_sparse: bool,
    is_too_long: bool,
}

impl Preface {
    fn read(&mut self, kind: EntryType, entry: impl Read) -> io::Result<()> {
        let mut bytes = Vec::new();
        entry.take(MAX_HEADER_BYTES + 1).read_to_end(&mut bytes)?;
        self.is_too_long |= bytes.len() as u64 > MAX_HEADER_BYTES;
        if kind.is_gnu_longname() {
            self.name = bytes.split(|byte| *byte == 0).next().map(Vec::from);
        } else if kind.is_pax_local_extensions() {
            for field in PaxExtensions::new(&bytes).flatten() {
                match field.key_bytes() {
                    b"path" => self.name = Some(field.value_bytes().into()),
                    b"size" => self.size = field.value().ok().and_then(|size| size.parse().ok()),
                    key => self.is_sparse |= key.starts_with(b"GNU.sparse."),
                }
            }
        }
        Ok(())
    }
}

/// Calls `take` with the name of each file, and its content or why that cannot be had.
pub fn each_file(
    content: impl Read,
    mut take: impl FnMut(&Path, Result<&mut dyn Read>) -> Result<()>,
) -> Result<()> {
    let mut preface = Preface::default();
    for entry in tar::Archive::new(content).entries()?.raw(true) {
        let mut entry = entry.context(DAMAGED)?;
        let kind = entry.header().entry_type();
        if kind.is_gnu_longname() || kind.is_gnu_longlink() || kind.is_pax_local_extensions() {
            preface.read(kind, entry).context(DAMAGED)?;
            continue;
        }
        let Preface { name, size, is_sparse, is_too_long } = std::mem::take(&mut preface);
        let mut name = name.unwrap_or_else(|| entry.path_bytes().into());
        let is_too_long = is_too_long || name.len() > MAX_NAME_BYTES;
        if is_too_long {
            name.truncate(SHOWN_BYTES);
        }
        let path = Path::new(OsStr::from_bytes(&name));
        // Raw entries follow only the size in the plain header, so the next would not be found.
        let has_long_map =
            kind.is_gnu_sparse() && entry.header().as_gnu().is_some_and(|gnu| gnu.is_extended());
        ensure!(
            !has_long_map && size.is_none_or(|size| size == entry.size()),
            "{} is sparse or above 8 GiB, and only what came before is used: unpack the archive",
            printable_path(path)
        );
        if is_too_long {
            let why = anyhow!(
                "its name is longer than the limit of {MAX_NAME_BYTES} bytes, or its header than \
                 {} MiB: pack it again",
                MAX_HEADER_BYTES >> 20
            );
            take(path, Err(why))?;
        } else if is_sparse || kind.is_gnu_sparse() {
            take(path, Err(anyhow!("it is packed as a sparse file: unpack the archive")))?;
        } else if kind.is_file() {
            take(path, Ok(&mut entry))?;
        }
    }
    Ok(())
}
