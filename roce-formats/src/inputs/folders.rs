//! Lists the inputs in a folder.

use std::path::{Path, PathBuf};

use roce_model::text::printable_path;
use walkdir::{DirEntry, WalkDir};

#[derive(Clone, Copy)]
pub enum Depth {
    /// Not those in its subfolders.
    Shallow,
    Deep,
}

/// The files that are not hidden, by name. An error is a folder that cannot be listed.
pub fn files_under(
    folder: &Path,
    depth: Depth,
) -> impl Iterator<Item = Result<PathBuf, walkdir::Error>> {
    let most = match depth {
        Depth::Shallow => 1,
        Depth::Deep => usize::MAX,
    };
    let is_shown = |entry: &DirEntry| {
        entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
    };
    let walk = WalkDir::new(folder).max_depth(most).follow_links(true).sort_by_file_name();
    walk.into_iter().filter_entry(is_shown).filter_map(|entry| match entry {
        Ok(entry) if entry.file_type().is_dir() => None,
        Ok(entry) if entry.file_type().is_file() => Some(Ok(entry.into_path())),
        // Opening a FIFO would wait for a writer.
        Ok(entry) => {
            log::warn!("{} is not a regular file, and is left out", printable_path(entry.path()));
            None
        }
        // What it leads to is being listed already.
        Err(error) if error.loop_ancestor().is_some() => None,
        // A dangling link stays in, so that its reader reports it.
        Err(error) => match error.path().filter(|path| path.is_symlink() && !path.exists()) {
            Some(link) => Some(Ok(link.into())),
            None => Some(Err(error)),
        },
    })
}
