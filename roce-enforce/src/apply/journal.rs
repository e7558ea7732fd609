//! The values from before `apply`. Each is on disk before its setting changes.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use roce_linux::Root;
use roce_linux::host::interface::Readiness;
use serde::{Deserialize, Serialize};

use super::journal_file::JournalFile;
use super::{Setting, SettingValue};

const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "SavedText", into = "SavedText")]
pub(super) struct Saved {
    pub setting: Setting,
    pub value: SettingValue,
    /// The bus address of the setting's interface, as its name may pass to another.
    pub address: Option<String>,
}

/// The same as it is in the file.
#[derive(Serialize, Deserialize)]
struct SavedText {
    setting: Setting,
    value: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    address: Option<String>,
}

impl From<Saved> for SavedText {
    fn from(Saved { setting, value, address }: Saved) -> Self {
        Self { setting, value: value.to_string(), address }
    }
}

impl TryFrom<SavedText> for Saved {
    type Error = String;

    fn try_from(SavedText { setting, value, address }: SavedText) -> Result<Self, String> {
        match SettingValue::parse(&setting, &value) {
            Some(value) => Ok(Self { setting, value, address }),
            None => Err(format!("{value:?} is no value for {:?}", setting.name())),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct JournalContent {
    version: u32,
    saved: Vec<Saved>,
    /// The members of bonds that were taken down and not seen back, and how each was before.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    awaited: BTreeMap<String, Readiness>,
}

/// What a journal is opened for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JournalAccess {
    /// It is neither made nor locked.
    Look,
    /// It is locked if it is there, which needs no free space. The lock is waited for this long.
    Revert(Duration),
    /// It is made, and locked likewise.
    Apply(Duration),
}

/// The values to go back to. While it is open to apply or revert, other processes wait for it.
pub struct Journal {
    file: JournalFile,
    content: JournalContent,
    is_flushed: bool,
}

impl Journal {
    /// The journal at `path`, or else this network namespace's own under `root`.
    pub fn open(root: &Root, path: Option<&Path>, access: JournalAccess) -> Result<Self> {
        let file = JournalFile::open(root, path, access)?;
        let content = match file.read()? {
            Some(bytes) => parse(&bytes, &file.shown())?,
            None => {
                JournalContent { version: VERSION, saved: Vec::new(), awaited: BTreeMap::new() }
            }
        };
        Ok(Self { file, content, is_flushed: true })
    }

    /// Its path, for messages.
    pub fn name(&self) -> String {
        self.file.shown()
    }

    pub(super) fn saved(&self) -> &[Saved] {
        &self.content.saved
    }

    /// The first value stays: it is the one from before any `apply`.
    pub(super) fn save(&mut self, new: Saved) {
        if !self.content.saved.iter().any(|saved| saved.setting == new.setting) {
            self.content.saved.push(new);
            self.is_flushed = false;
        }
    }

    pub(super) fn forget(&mut self, setting: &Setting) {
        self.content.saved.retain(|saved| saved.setting != *setting);
        self.is_flushed = false;
    }

    pub(super) fn awaited(&self, netdev: &str) -> Option<Readiness> {
        self.content.awaited.get(netdev).copied()
    }

    pub(super) fn expect_back(&mut self, netdev: &str, readiness: Readiness) {
        self.content.awaited.insert(netdev.into(), readiness);
        self.is_flushed = false;
    }

    pub(super) fn note_back(&mut self, netdev: &str) {
        self.content.awaited.remove(netdev);
        self.is_flushed = false;
    }

    /// Puts it on disk. One that holds no value is removed, which works on a full disk too.
    pub(super) fn flush(&mut self) -> Result<()> {
        if self.is_flushed {
            return Ok(());
        }
        let written = if self.content.saved.is_empty() {
            self.file.remove()
        } else {
            self.file.replace(&serde_json::to_vec_pretty(&self.content)?)
        };
        written.with_context(|| format!("cannot write {}", self.name()))?;
        self.is_flushed = true;
        Ok(())
    }
}

fn parse(bytes: &[u8], name: &str) -> Result<JournalContent> {
    #[derive(Deserialize)]
    struct JournalHead {
        version: u32,
    }
    let damaged = || {
        format!(
            "{name} is not a journal of `rocemark apply`: move it away, and set the old values by \
             hand"
        )
    };
    let JournalHead { version } = serde_json::from_slice(bytes).with_context(damaged)?;
    ensure!(
        version == VERSION,
        "{name} has format {version}, and this rocemark knows {VERSION}: use the release that \
         wrote it"
    );
    let content: JournalContent = serde_json::from_slice(bytes).with_context(damaged)?;
    ensure!(content.saved.iter().all(|saved| saved.setting.is_of_the_kernel()), damaged());
    Ok(content)
}
