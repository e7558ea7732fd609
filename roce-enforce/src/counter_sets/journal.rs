//! What a process has changed on the NICs, for the next to undo if this one is killed.
//!
//! Each process has a directory, which it keeps locked. A change is written before it is made.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use roce_linux::nldev::{Rdma, RdmaLink};
use serde::{Deserialize, Serialize};

use super::changes::SetChanges;

const PREFIX: &str = "qp-counters-";
const FILE: &str = "changes.json";

#[derive(Serialize, Deserialize)]
pub(super) struct PortChanges {
    pub device: String,
    /// A device that was made anew has another, and nothing of ours.
    pub index: u32,
    pub port: u32,
    pub changes: SetChanges,
}

pub(super) struct SetJournal {
    directory: PathBuf,
    lock: File,
}

impl SetJournal {
    pub fn create(place: &Path) -> io::Result<Self> {
        fs::DirBuilder::new().recursive(true).mode(0o755).create(place)?;
        // Containers can have the same PID.
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        let directory = place.join(format!("{PREFIX}{}-{time}", std::process::id()));
        fs::DirBuilder::new().mode(0o700).create(&directory)?;
        Self::take(directory)
    }

    fn take(directory: PathBuf) -> io::Result<Self> {
        let lock = File::open(&directory)?;
        lock.try_lock()?;
        Ok(Self { directory, lock })
    }

    pub fn write(&self, entries: &[PortChanges]) -> io::Result<()> {
        let draft = self.directory.join("draft");
        fs::write(&draft, serde_json::to_vec(entries)?)?;
        fs::rename(draft, self.directory.join(FILE))
    }

    pub fn remove(self) {
        if let Err(error) = fs::remove_dir_all(&self.directory) {
            log::debug!("{} stays: {error}", self.directory.display());
        }
    }

    fn entries(&self) -> io::Result<Vec<PortChanges>> {
        match fs::read(self.directory.join(FILE)) {
            Ok(text) => Ok(serde_json::from_slice(&text)?),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            Err(error) => Err(error),
        }
    }
}

impl Drop for SetJournal {
    /// A program that another thread is starting shares the lock for a moment, and would keep it.
    fn drop(&mut self) {
        if let Err(error) = self.lock.unlock() {
            log::debug!("{} stays locked: {error}", self.directory.display());
        }
    }
}

/// Undoes what the processes that are gone have left, as their journals in `place` tell.
pub fn undo_abandoned(place: &Path, rdma: &mut Rdma) {
    let all = fs::read_dir(place).into_iter().flatten().flatten();
    let ours = all.filter(|entry| entry.file_name().to_string_lossy().starts_with(PREFIX));
    for journal in ours.filter_map(|entry| SetJournal::take(entry.path()).ok()) {
        let Ok(entries) = journal.entries() else { continue };
        let mut is_undone = true;
        for PortChanges { device, index, port, mut changes } in entries {
            let link = RdmaLink { device: index, port };
            if rdma.link(&device, port) == Some(link) {
                match changes.undo(rdma, link) {
                    Ok(()) => log::info!("{device}: undid what a killed --qp-counters had left"),
                    Err(_) => is_undone = false,
                }
            }
        }
        if is_undone {
            journal.remove();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_of_the_descriptor_does_not_keep_the_lock() {
        let place = tempfile::tempdir().unwrap();
        let journal = SetJournal::create(place.path()).unwrap();
        let (directory, _as_in_a_child) =
            (journal.directory.clone(), journal.lock.try_clone().unwrap());
        assert!(SetJournal::take(directory.clone()).is_err());
        drop(journal);
        assert!(SetJournal::take(directory).is_ok());
    }
}
