//! The journal on disk. Root does what it says, so nobody else may have written it.

use std::ffi::OsString;
use std::fs::{DirBuilder, File, Metadata, TryLockError};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use roce_linux::Root;
use roce_linux::netlink::own_namespace;
use roce_model::text::printable_path;
use rustix::fs::{AtFlags, Mode, OFlags};
use rustix::io::Errno;

use super::JournalAccess;
use crate::lock_holder::holder;

/// None of the settings survives a reboot, and nor does /run.
const DEFAULT_DIRECTORY: &str = "/run/rocemark";
const MAX_BYTES: u64 = 16 << 20;
const LOCK_POLL: Duration = Duration::from_millis(50);
const WRITABLE_BY_OTHERS: u32 = 0o022;

pub(super) struct JournalFile {
    path: PathBuf,
    name: OsString,
    /// Locked for as long as it is open, unless it is only looked at. `None` if there is none.
    directory: Option<File>,
}

impl JournalFile {
    pub fn open(root: &Root, given: Option<&Path>, access: JournalAccess) -> Result<Self> {
        let path = match given {
            Some(path) => std::path::absolute(path)?,
            None => root.path(DEFAULT_DIRECTORY).join(default_name(root)),
        };
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
            bail!("--journal {} does not name a file", printable_path(&path));
        };
        let shown = printable_path(parent);
        let make = matches!(access, JournalAccess::Apply(_));
        let opened = match given {
            Some(_) => open_directory(parent, make),
            None => root.directory(DEFAULT_DIRECTORY, make),
        };
        let directory = match opened {
            Err(error) if error.kind() == ErrorKind::NotFound && !make => None,
            opened => Some(opened.with_context(|| {
                format!(
                    "cannot keep the old values in {shown}: run as root, or give another --journal"
                )
            })?),
        };
        if let Some(directory) = &directory
            && let JournalAccess::Apply(timeout) | JournalAccess::Revert(timeout) = access
        {
            warn_if_exposed(&directory.metadata()?, &shown);
            lock(directory, &shown, timeout)?;
        }
        Ok(Self { name: name.into(), path, directory })
    }

    pub fn shown(&self) -> String {
        printable_path(&self.path)
    }

    /// `None` if there is no such file.
    pub fn read(&self) -> Result<Option<Vec<u8>>> {
        let Some(directory) = &self.directory else { return Ok(None) };
        let shown = self.shown();
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = match rustix::fs::openat(directory, &self.name, flags, Mode::empty()) {
            Err(Errno::NOENT) => return Ok(None),
            Err(Errno::LOOP) => {
                bail!("{shown} is a symbolic link: remove it, or give --journal the file itself")
            }
            opened => File::from(opened.with_context(|| format!("cannot read {shown}"))?),
        };
        check(&file.metadata()?, &shown)?;
        let mut bytes = Vec::new();
        (&file).read_to_end(&mut bytes).with_context(|| format!("cannot read {shown}"))?;
        Ok(Some(bytes))
    }

    /// A crash leaves the old content or the new.
    pub fn replace(&self, bytes: &[u8]) -> io::Result<()> {
        let directory = self.directory.as_ref().ok_or(ErrorKind::NotFound)?;
        let draft = Path::new(&self.name).with_added_extension("new");
        // Whatever has the draft's name may be a link, so it is never opened.
        unlink(directory, &draft)?;
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mode = Mode::from_raw_mode(0o644);
        let mut file = File::from(rustix::fs::openat(directory, &draft, flags, mode)?);
        if let Err(error) = file.write_all(bytes).and_then(|()| file.sync_all()) {
            unlink(directory, &draft)?;
            return Err(error);
        }
        rustix::fs::renameat(directory, &draft, directory, &self.name)?;
        directory.sync_all()
    }

    pub fn remove(&self) -> io::Result<()> {
        unlink(self.directory.as_ref().ok_or(ErrorKind::NotFound)?, Path::new(&self.name))
    }
}

/// Network namespaces share /run but not their settings, so each has a journal of its own.
fn default_name(root: &Root) -> String {
    match own_namespace() {
        Ok(namespace) if root.is_live() => format!("apply.{namespace}.json"),
        _ => "apply.json".into(),
    }
}

fn open_directory(path: &Path, make: bool) -> io::Result<File> {
    if make {
        DirBuilder::new().recursive(true).mode(0o755).create(path)?;
    }
    File::options().read(true).custom_flags(libc::O_DIRECTORY).open(path)
}

fn unlink(directory: &File, name: &Path) -> io::Result<()> {
    match rustix::fs::unlinkat(directory, name, AtFlags::empty()) {
        Ok(()) | Err(Errno::NOENT) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

fn has_trusted_owner(found: &Metadata) -> bool {
    found.uid() == 0 || found.uid() == rustix::process::geteuid().as_raw()
}

fn check(found: &Metadata, shown: &str) -> Result<()> {
    const REMEDY: &str = "move it away; or, if you have read it and trust it,";
    ensure!(found.is_file(), "{shown} is not a plain file: move it away");
    ensure!(
        has_trusted_owner(found),
        "{shown} belongs to user {}: {REMEDY} make it yours with chown",
        found.uid()
    );
    ensure!(
        found.mode() & WRITABLE_BY_OTHERS == 0,
        "other users can write to {shown}: {REMEDY} run chmod go-w on it"
    );
    // With no link at all, it has just been replaced under a dry run.
    ensure!(found.nlink() <= 1, "{shown} has other hard links: {REMEDY} replace it with a copy");
    ensure!(found.len() <= MAX_BYTES, "{shown} is too large to be a journal: move it away");
    Ok(())
}

/// Others cannot forge a journal there, only take it away.
fn warn_if_exposed(directory: &Metadata, shown: &str) {
    let is_sticky = directory.mode() & libc::S_ISVTX != 0;
    let is_shared = directory.mode() & WRITABLE_BY_OTHERS != 0 && !is_sticky;
    if is_shared || !has_trusted_owner(directory) {
        log::warn!("other users can remove the journal from {shown}, and with it the old values");
    }
}

fn lock(directory: &File, shown: &str, timeout: Duration) -> Result<()> {
    let start = Instant::now();
    if try_lock(directory, shown)? {
        return Ok(());
    }
    let limit = humantime::format_duration(timeout);
    log::info!("waiting up to {limit} for {}, which has locked {shown}", holder(directory));
    while start.elapsed() < timeout {
        std::thread::sleep(LOCK_POLL);
        if try_lock(directory, shown)? {
            return Ok(());
        }
    }
    bail!(
        "{shown} is still locked by {}, so nothing was changed: end that, or raise --lock-timeout",
        holder(directory)
    )
}

fn try_lock(directory: &File, shown: &str) -> Result<bool> {
    match directory.try_lock() {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error).context(format!("cannot lock {shown}")),
    }
}
