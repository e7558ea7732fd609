//! Finds the host's cgroup v2 tree.

use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

const CGROUP2_MAGIC: i64 = 0x6367_7270;
/// A cgroup's id is the inode number of its directory.
pub const ROOT_ID: u64 = 1;

/// The top of the host's cgroup v2 tree, if it is in view under `root`.
pub fn cgroup_tree(root: &Path) -> Result<PathBuf> {
    Ok(mount(root)?.0)
}

/// The id and path of each cgroup right below `path`, which is empty for the top.
pub fn children<'a>(top: &Path, path: &'a str) -> impl Iterator<Item = (u64, String)> + use<'a> {
    let entries = std::fs::read_dir(top.join(path.trim_start_matches('/')));
    let cgroups = entries.into_iter().flatten().flatten();
    cgroups
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        .map(move |entry| (entry.ino(), format!("{path}/{}", entry.file_name().to_string_lossy())))
}

/// Where the tree is mounted, and what the host calls that place.
pub fn mount(root: &Path) -> Result<(PathBuf, PathBuf)> {
    let is_cgroup2 = |place: &&str| {
        rustix::fs::statfs(root.join(place))
            .is_ok_and(|found| found.f_type as i128 == CGROUP2_MAGIC.into())
    };
    let place = ["sys/fs/cgroup", "sys/fs/cgroup/unified"].into_iter().find(is_cgroup2);
    let place = place.context(
        "a rule goes by cgroup or tenant, but cgroup v2 is not mounted under /sys/fs/cgroup",
    )?;
    ensure!(
        root.join(place).metadata()?.ino() == ROOT_ID,
        "a rule goes by cgroup or tenant, but only a container's part of the cgroup tree is in view: \
         mount the host's /sys and pass --root"
    );
    Ok((root.join(place), Path::new("/").join(place)))
}
