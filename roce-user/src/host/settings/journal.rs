//! The values from before `apply`. Each is on disk before its setting changes.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::Setting;
use crate::host::Root;
use crate::netlink::own_namespace;
use crate::text::printable_path;

/// None of the settings survives a reboot, and nor does /run.
const DEFAULT_JOURNAL: &str = "/run/rocemark/apply.json";
const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Saved {
    pub setting: Setting,
    pub value: String,
}

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    version: u32,
    saved: T,
}

pub struct Journal {
    path: PathBuf,
    /// Locked for as long as the journal is open. `None` for one that is only looked at.
    directory: Option<File>,
    pub(super) saved: Vec<Saved>,
}

impl Journal {
    /// Network namespaces share /run but not their settings, so each has a journal of its own.
    pub fn default_path(root: &Root) -> PathBuf {
        let path = root.path(DEFAULT_JOURNAL);
        match own_namespace().ok().filter(|_| root.is_live()) {
            Some(namespace) => path.with_extension(format!("{namespace}.json")),
            None => path,
        }
    }

    /// Waits for any other `apply`.
    pub fn open(path: &Path) -> Result<Self> {
        let parent = std::path::absolute(path)?.parent().map(PathBuf::from).unwrap_or_default();
        let directory = fs::create_dir_all(&parent)
            .and_then(|()| File::open(&parent))
            .and_then(|directory| directory.lock().map(|()| directory));
        let directory = directory.with_context(|| {
            format!(
                "cannot keep the old values in {}: run as root, or give another --journal",
                printable_path(&parent)
            )
        })?;
        Ok(Self { directory: Some(directory), ..Self::look_at(path)? })
    }

    pub fn look_at(path: &Path) -> Result<Self> {
        let name = printable_path(path);
        let saved = match fs::read(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            bytes => {
                let damaged = || {
                    format!(
                        "{name} is not a journal of `rocemark apply`: move it away, and set the \
                         old values by hand"
                    )
                };
                let stored: Stored<serde_json::Value> =
                    serde_json::from_slice(&bytes.with_context(|| format!("cannot read {name}"))?)
                        .with_context(damaged)?;
                ensure!(
                    stored.version == VERSION,
                    "{name} has format {}, and this rocemark knows {VERSION}: use the release \
                     that wrote it",
                    stored.version
                );
                serde_json::from_value(stored.saved).with_context(damaged)?
            }
        };
        Ok(Self { path: path.into(), directory: None, saved })
    }

    /// The first value stays: it is the one from before any `apply`.
    pub(super) fn save(&mut self, setting: &Setting, value: &str) -> Result<()> {
        if self.saved.iter().any(|saved| saved.setting == *setting) {
            return Ok(());
        }
        self.saved.push(Saved { setting: setting.clone(), value: value.into() });
        self.store()
    }

    pub(super) fn forget(&mut self, setting: &Setting) -> Result<()> {
        self.saved.retain(|saved| saved.setting != *setting);
        self.store()
    }

    fn store(&self) -> Result<()> {
        let store = || {
            if self.saved.is_empty() {
                return fs::remove_file(&self.path);
            }
            let draft = self.path.with_added_extension("new");
            let mut file = File::create(&draft)?;
            file.write_all(&serde_json::to_vec_pretty(&Stored {
                version: VERSION,
                saved: &self.saved,
            })?)?;
            file.sync_all()?;
            fs::rename(draft, &self.path)?;
            self.directory.as_ref().map_or(Ok(()), File::sync_all)
        };
        store().with_context(|| {
            format!("cannot write {}, so nothing more is changed", printable_path(&self.path))
        })
    }
}
