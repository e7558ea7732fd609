//! Network namespaces.
#![expect(unsafe_code, reason = "some flags of `unshare` would break the sharing of descriptors")]

use std::cmp::Reverse;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;

use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen};
use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space, unshare_unsafe};

use crate::Root;

/// Where `ip netns`, containerd and CRI-O mount the namespaces that they make.
const NAMED: &str = "/run/netns";

/// Moves this thread into a new network namespace.
pub fn unshare_network() -> io::Result<()> {
    // SAFETY: only this thread's network namespace changes; its descriptors stay shared.
    Ok(unsafe { unshare_unsafe(UnshareFlags::NEWNET) }?)
}

/// The way to a network namespace. It is no descriptor, as that would keep the namespace alive.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct NamespacePath {
    pub path: PathBuf,
    pub inode: u64,
}

impl NamespacePath {
    /// The named ones, newest first, and then those of processes. One may come several times.
    /// /proc is listed only if the caller gets that far.
    pub fn all(root: &Root) -> impl Iterator<Item = Self> {
        let stat = |path: PathBuf| {
            let found = path.metadata().ok()?;
            Some((Self { path, inode: found.ino() }, (found.ctime(), found.ctime_nsec())))
        };
        // A name is a plain file until its namespace is mounted on it.
        let is_live = root.is_live();
        let paths = root.list(NAMED).into_iter().map(|name| format!("{NAMED}/{name}"));
        let mounted = paths.filter(|path| !is_live || root.is_on(path, libc::NSFS_MAGIC));
        let mut named: Vec<_> = mounted.filter_map(|path| stat(root.path(&path))).collect();
        named.sort_by_key(|(_, made)| Reverse(*made));
        let pids = std::iter::once("/proc").flat_map(|all| root.list(all));
        let of_processes = pids
            .filter(|name| name.parse::<u32>().is_ok())
            .filter_map(move |pid| stat(root.path(&format!("/proc/{pid}/ns/net"))));
        named.into_iter().chain(of_processes).map(|(namespace, _)| namespace)
    }

    /// False once the name is gone, or the process has ended or moved.
    pub fn leads_there(&self) -> bool {
        self.path.metadata().is_ok_and(|found| found.ino() == self.inode)
    }

    /// Runs `work` on a thread that is in the namespace. The error is `NotFound` if that is gone.
    pub fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> io::Result<T> {
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(&self.path)?;
        if file.metadata()?.ino() != self.inode {
            return Err(io::ErrorKind::NotFound.into());
        }
        std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().spawn_scoped(scope, || {
                move_into_link_name_space(file.as_fd(), Some(LinkNameSpaceType::Network))?;
                Ok(work())
            })?;
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }
}

/// The sysfs of this thread's network namespace, read-only. It is attached nowhere, so nobody else
/// sees it, and AppArmor's `deny mount` does not apply (Linux 6.12, security/apparmor/lsm.c, hooks
/// only `move_mount`). It does not keep the namespace alive, as its reference is a passive one
/// (net/core/net-sysfs.c, `net_grab_current_ns`).
pub(crate) fn mount_sysfs() -> io::Result<OwnedFd> {
    let context = fsopen("sysfs", FsOpenFlags::FSOPEN_CLOEXEC)?;
    fsconfig_create(&context)?;
    Ok(fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::MOUNT_ATTR_RDONLY)?)
}
