//! Reads the policy file again, unless it is being written.

use std::fs::File;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use roce_formats::stored::load_policy;
use roce_linux::lease::has_writer;
use roce_model::policy::Policy;
use roce_model::text::printable_path;

/// One look at the file: its policy or why it has none, and which file it was.
#[derive(Clone, PartialEq)]
struct FileVersion {
    policy: Result<Policy, String>,
    inode: Option<u64>,
}

pub struct PolicyFile {
    path: PathBuf,
    /// The look that was last acted on, and the latest one.
    handled: FileVersion,
    latest: FileVersion,
}

impl PolicyFile {
    /// `None` for the default policy, which has no file.
    pub fn of(policy: &Policy) -> Option<Self> {
        let path = policy.path.clone()?;
        let inode = path.metadata().ok().map(|file| file.ino());
        let look = FileVersion { policy: Ok(policy.clone()), inode };
        Some(Self { path, handled: look.clone(), latest: look })
    }

    /// What the file holds now.
    pub fn reload(&mut self) -> Result<Policy> {
        self.latest = self.look();
        self.handled = self.latest.clone();
        self.latest.policy.clone().map_err(anyhow::Error::msg)
    }

    /// The file's new content, once two looks in a row have found the same.
    pub fn change(&mut self, in_force: &Policy) -> Option<Result<Policy>> {
        let look = self.look();
        let is_settled = look == self.latest;
        self.latest = look.clone();
        if !is_settled || look.policy == self.handled.policy {
            return None;
        }
        let was_written_in_place = look.inode == self.handled.inode;
        let earlier = std::mem::replace(&mut self.handled, look.clone()).policy;
        Some(look.policy.map_err(anyhow::Error::msg).and_then(|policy| {
            if was_written_in_place {
                policy.check_follows(in_force)?;
                // Another command may have set the policy in force, from another file.
                if let Ok(earlier) = earlier {
                    policy.check_follows(&earlier)?;
                }
            } else {
                policy.check_replaces(in_force)?;
            }
            Ok(policy)
        }))
    }

    fn look(&self) -> FileVersion {
        let inode = self.path.metadata().ok().map(|file| file.ino());
        FileVersion { policy: self.read().map_err(|error| format!("{error:#}")), inode }
    }

    fn read(&self) -> Result<Policy> {
        let name = printable_path(&self.path);
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(&self.path);
        let file = file.with_context(|| format!("cannot open {name}"))?;
        ensure!(file.metadata()?.is_file(), "{name} is no plain file, and cannot be read again");
        if has_writer(&file) {
            bail!("{name} is still open for writing");
        }
        load_policy(&self.path)
    }
}
