//! Finds the cgroups that rules name.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Result, ensure};
use roce_linux::host::cgroups::mount;
use roce_model::policy::{Cgroup, Policy};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

/// Those of the policy's cgroups that exist, in the cgroup v2 tree under `root`.
pub fn find(policy: &Policy, root: &Path) -> Result<BTreeMap<String, Cgroup>> {
    let mut found = BTreeMap::new();
    for path in policy.rules.iter().filter_map(|rule| rule.cgroup.as_ref()) {
        let (directory, level) = locate(path, root)?;
        if let Ok(directory) = directory.metadata() {
            found.insert(path.clone(), Cgroup { id: directory.ino(), level });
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

/// Becomes readable when a cgroup that a rule names may have come or gone, as when its service
/// restarts.
pub struct CgroupWatch(OwnedFd);

impl CgroupWatch {
    /// It watches nothing until [`Self::rearm`].
    pub fn new() -> io::Result<Self> {
        Ok(Self(inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?))
    }

    /// Forgets what has happened so far, and watches the nearest parent of each cgroup.
    pub fn rearm(&self, policy: &Policy, root: &Path) {
        while rustix::io::read(&self.0, &mut [0; 4096]).is_ok() {}
        for path in policy.rules.iter().filter_map(|rule| rule.cgroup.as_ref()) {
            let Ok((directory, level)) = locate(path, root) else { continue };
            for parent in directory.ancestors().skip(1).take(level as usize) {
                if inotify::add_watch(&self.0, parent, WatchFlags::CREATE | WatchFlags::DELETE)
                    .is_ok()
                {
                    break;
                }
            }
        }
    }
}

impl AsFd for CgroupWatch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
