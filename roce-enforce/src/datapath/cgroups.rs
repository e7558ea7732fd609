//! Finds the cgroups that rules name.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Result, ensure};
use roce_linux::host::cgroups::mount;
use roce_model::policy::{Cgroup, Policy, Rule};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

/// Those of the policy's cgroups that exist, in the cgroup v2 tree under `root`.
pub fn find(policy: &Policy, root: &Path) -> Result<BTreeMap<String, Cgroup>> {
    let mut found = BTreeMap::new();
    for path in policy.rules.iter().filter_map(Rule::anchor) {
        let (directory, level) = locate(path, root)?;
        if let Ok(directory) = directory.metadata() {
            found.insert(path.into(), Cgroup { id: directory.ino(), level });
        }
    }
    Ok(found)
}

/// A cgroup's directory, and its depth below the root.
fn locate(path: &str, root: &Path) -> Result<(PathBuf, u32)> {
    let (mount, usual) = mount(root)?;
    let relative = Path::new(path).strip_prefix(usual).unwrap_or(Path::new(path));
    let names: Vec<_> = relative
        .components()
        .filter(|part| !matches!(part, Component::RootDir | Component::CurDir))
        .collect();
    ensure!(
        !names.contains(&Component::ParentDir),
        "the cgroup {path:?} has `..` in it: give its path from the root"
    );
    Ok((mount.join(names.iter().collect::<PathBuf>()), names.len() as u32))
}

/// Becomes readable when a cgroup that a rule is for may have come or gone, as when its service
/// restarts or a job starts.
pub struct CgroupWatch {
    inotify: OwnedFd,
    watches: BTreeSet<i32>,
}

impl CgroupWatch {
    /// It watches nothing until [`Self::cover`].
    pub fn new() -> io::Result<Self> {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        Ok(Self { inotify, watches: BTreeSet::new() })
    }

    /// Whether anything has happened since the last call.
    pub fn has_news(&self) -> bool {
        let reads = std::iter::from_fn(|| rustix::io::read(&self.inotify, &mut [0; 4096]).ok());
        reads.count() > 0
    }

    /// Watches the nearest parent of each cgroup that a rule names, and `directories`. It tells
    /// whether one is new, as what happened there until now has been missed.
    pub fn cover(&mut self, policy: &Policy, root: &Path, directories: &[PathBuf]) -> bool {
        let events = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::MOVED_TO;
        let watch = |directory: &Path| inotify::add_watch(&self.inotify, directory, events).ok();
        let of_rules = policy.rules.iter().filter_map(Rule::anchor).filter_map(|path| {
            let (directory, level) = locate(path, root).ok()?;
            directory.ancestors().skip(1).take(level as usize).find_map(watch)
        });
        let watches: BTreeSet<i32> =
            of_rules.chain(directories.iter().filter_map(|directory| watch(directory))).collect();
        // A watch would keep a cgroup's inode after its removal.
        for stale in self.watches.difference(&watches) {
            let _ = inotify::remove_watch(&self.inotify, *stale);
        }
        let has_new = !watches.is_subset(&self.watches);
        self.watches = watches;
        has_new
    }
}

impl AsFd for CgroupWatch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.inotify.as_fd()
    }
}
