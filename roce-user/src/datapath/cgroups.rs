//! Finds the cgroups that rules name.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::policy::{Cgroup, Policy};

const CGROUP2_MAGIC: i64 = 0x6367_7270;
const ROOT_INODE: u64 = 1;

/// Those of the policy's cgroups that exist, in the cgroup v2 tree under `root`.
pub fn find(policy: &Policy, root: &Path) -> Result<BTreeMap<String, Cgroup>> {
    let mut found = BTreeMap::new();
    for path in policy.rules.iter().filter_map(|rule| rule.cgroup.as_ref()) {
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
        if let Ok(directory) = mount.join(names.iter().collect::<PathBuf>()).metadata() {
            found.insert(path.clone(), Cgroup { id: directory.ino(), level: names.len() as u32 });
        }
    }
    Ok(found)
}

/// Where the tree is mounted, and what the host calls that place.
fn mount(root: &Path) -> Result<(PathBuf, PathBuf)> {
    let is_cgroup2 = |place: &&str| {
        rustix::fs::statfs(root.join(place))
            .is_ok_and(|found| found.f_type as i128 == CGROUP2_MAGIC.into())
    };
    let place = ["sys/fs/cgroup", "sys/fs/cgroup/unified"].into_iter().find(is_cgroup2);
    let place = place
        .context("a rule names a cgroup, but cgroup v2 is not mounted under /sys/fs/cgroup")?;
    ensure!(
        root.join(place).metadata()?.ino() == ROOT_INODE,
        "a rule names a cgroup, but only a container's part of the cgroup tree is in view: \
         mount the host's /sys and pass --root"
    );
    Ok((root.join(place), Path::new("/").join(place)))
}
