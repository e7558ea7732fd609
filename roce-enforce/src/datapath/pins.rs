//! The directory in which state outlives its process.
//!
//! The control map is pinned last and removed first among the maps, and hooks exist only while it
//! does. So whatever a killed command leaves is either whole, or inert and swept up by the next.
//!
//! There are three locks, all of which the kernel releases when their process dies. The directory's
//! own is held during each change. [`OWNER_LOCK`] is held by the one agent that keeps the state up
//! to date, and [`RECLAIM_LOCK`] by the one process that frees the slots of idle flows.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use aya::maps::MapInfo;
use roce_common::control::map;
use roce_linux::Root;
use roce_model::text::printable_path;

use super::programs::{MAP_NAMES, Programs};
use super::state::ControlMap;
use super::{DatapathSettings, HookPoint, rdma, sys};
use crate::lock_holder::holder;
use crate::tenants::Barrier;

/// Where `rocemark attach` pins, unless it is told otherwise.
pub const DEFAULT_PIN_DIR: &str = "/sys/fs/bpf/rocemark";
const BPF_FS_MAGIC: i64 = 0xcafe_4a11;
/// bpffs has no plain files, but a directory can be locked.
const RECLAIM_LOCK: &str = "rocemark_reclaim";
const OWNER_LOCK: &str = "rocemark_owner";
const HOOK_PREFIX: &str = "rocemark_hook_";
const LOCK_PATIENCE: Duration = Duration::from_secs(30);

/// A directory on a BPF file system, in which a datapath outlives its process.
#[derive(Clone, Debug)]
pub struct PinDir(PathBuf);

/// Held until it is dropped, or its process dies.
#[derive(Debug)]
pub struct Lock(#[expect(dead_code, reason = "closing it unlocks")] File);

impl PinDir {
    /// Only names it. The first attachment makes the directory.
    pub fn new(path: &Path) -> Self {
        Self(path.into())
    }

    /// As it was given.
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Makes the directory if need be, and waits for other commands that are changing it.
    pub(super) fn lock(&self) -> Result<Lock> {
        let shown = printable_path(&self.0);
        let absolute = std::path::absolute(&self.0)?;
        let filesystem = absolute.ancestors().find_map(|place| rustix::fs::statfs(place).ok());
        if filesystem.is_none_or(|found| found.f_type as i128 != BPF_FS_MAGIC.into()) {
            bail!(
                "{shown} is not on a BPF file system: run `mount -t bpf bpf /sys/fs/bpf`, or \
                 give a --pin-dir on one"
            );
        }
        let deadline = Instant::now() + LOCK_PATIENCE;
        while Instant::now() < deadline {
            let made = fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.0);
            match made.and_then(|()| File::open(&self.0)) {
                // `detach` may have removed the directory while we waited for it.
                Ok(directory) if directory.try_lock().is_ok() && self.is(&directory) => {
                    return Ok(Lock(directory));
                }
                Err(error) if error.kind() != ErrorKind::NotFound => {
                    return Err(error).with_context(|| {
                        format!("cannot use {shown}: run as its owner, or choose another --pin-dir")
                    });
                }
                _ => std::thread::sleep(Duration::from_millis(5)),
            }
        }
        bail!(
            "another rocemark command has held {shown} for {} s: see what it waits for, or end it",
            LOCK_PATIENCE.as_secs()
        )
    }

    fn is(&self, directory: &File) -> bool {
        directory
            .metadata()
            .ok()
            .zip(self.0.metadata().ok())
            .is_some_and(|(held, named)| held.ino() == named.ino())
    }

    /// The agent that owns the state, in words. The caller must not be that agent.
    pub(super) fn owner(&self) -> Result<Option<String>> {
        let directory = match File::open(self.0.join(OWNER_LOCK)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            opened => opened.context("cannot tell which agent owns the pinned state")?,
        };
        match directory.try_lock_shared() {
            Err(TryLockError::WouldBlock) => Ok(Some(holder(&directory))),
            tried => Ok(tried.map(|()| None)?),
        }
    }

    /// Makes this process the owner. The caller holds [`Self::lock`] and has found no owner, so
    /// this waits at most for another process's call of [`Self::owner`].
    pub(super) fn own(&self) -> Result<Lock> {
        let path = self.0.join(OWNER_LOCK);
        let lock = || {
            fs::DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
            let directory = File::open(&path)?;
            directory.lock().map(|()| Lock(directory))
        };
        lock().with_context(|| format!("cannot lock {}", printable_path(&path)))
    }

    /// The right to free slots, if no other process has it.
    pub(super) fn try_lock_reclaim(&self) -> Option<Lock> {
        File::open(self.0.join(RECLAIM_LOCK))
            .ok()
            .filter(|directory| directory.try_lock().is_ok())
            .map(Lock)
    }

    /// Whether a datapath is pinned there.
    pub fn has_state(&self) -> Result<bool> {
        let shown = printable_path(&self.0);
        self.0
            .join(map::CONTROL)
            .try_exists()
            .with_context(|| format!("cannot look into {shown}: run as root (sudo)"))
    }

    /// The settings in force. `None` if nothing is pinned.
    pub fn settings(&self) -> Result<Option<DatapathSettings>> {
        self.has_state()?
            .then(|| DatapathSettings::stored_in(&*ControlMap::pinned_in(&self.0)?))
            .transpose()
    }

    /// Whether any pin is ours, if only one that a killed command or another release has left.
    pub(super) fn has_pins(&self) -> io::Result<bool> {
        let is_ours =
            |entry: fs::DirEntry| entry.file_name().as_encoded_bytes().starts_with(b"rocemark_");
        Ok(fs::read_dir(&self.0)?.flatten().any(is_ours))
    }

    /// See [`super::DatapathMaps::id`].
    pub(super) fn state_id(&self) -> Option<u32> {
        MapInfo::from_pin(self.0.join(map::CONTROL)).ok().map(|info| info.id())
    }

    /// Tells one pinned state from its successor. It takes no descriptor, so it works when all are
    /// in use. `None` if nothing is pinned.
    pub fn identity(&self) -> io::Result<Option<u64>> {
        match fs::metadata(self.0.join(map::CONTROL)) {
            Ok(pin) => Ok(Some(pin.ino())),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Whether the state with this [`Self::identity`] is known to be gone.
    pub fn has_lost(&self, identity: Option<u64>) -> bool {
        self.identity().is_ok_and(|now| now != identity)
    }

    pub(super) fn pin_maps(&self, programs: &Programs) -> Result<()> {
        fs::create_dir(self.0.join(RECLAIM_LOCK))?;
        for name in MAP_NAMES {
            programs
                .map(name)?
                .pin(self.0.join(name))
                .with_context(|| format!("cannot pin in {}", printable_path(&self.0)))?;
        }
        Ok(())
    }

    /// Only so that `bpftool` can find it; the hooks keep the programs alive by themselves.
    pub(super) fn pin_program(&self, point: HookPoint, programs: &Programs) -> Result<()> {
        let path = self.0.join(point.program_name());
        remove(&path)?;
        Ok(sys::pin(programs.fd(point)?, &path)?)
    }

    pub(super) fn hook(&self, ifindex: u32, point: HookPoint) -> PathBuf {
        self.0.join(format!("{HOOK_PREFIX}{ifindex}_{}", point.name()))
    }

    pub(super) fn rdma_hook(&self, name: &str) -> PathBuf {
        self.0.join(format!("{HOOK_PREFIX}verbs_{name}"))
    }

    /// Removes every pin of ours and nothing else, whatever its format.
    pub(super) fn clear(&self) -> Result<()> {
        self.release_rdma()?;
        Barrier::sweep(&Root::new(Path::new("/"))?);
        let names: Vec<PathBuf> = fs::read_dir(&self.0)?
            .map(|entry| Ok(entry?.file_name().into()))
            .collect::<Result<_>>()?;
        let starts_with = |prefix: &'static str| {
            names.iter().filter(move |name| name.to_string_lossy().starts_with(prefix))
        };
        for hook in starts_with(HOOK_PREFIX).map(|name| self.0.join(name)) {
            // It may be dead already; either way the pin goes.
            let _ = sys::BpfLink::open(&hook).and_then(|link| link.detach());
            remove(&hook)?;
        }
        let programs = HookPoint::ALL.map(HookPoint::program_name);
        for name in MAP_NAMES.iter().rev().chain(&programs).chain(&rdma::MAP_NAMES) {
            remove(&self.0.join(name))?;
        }
        for lock in [RECLAIM_LOCK, OWNER_LOCK] {
            match fs::remove_dir(self.0.join(lock)) {
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error.into()),
                _ => {}
            }
        }
        Ok(())
    }

    pub(super) fn remove_if_empty(&self) {
        // It fails, as it should, for a mount point or where others have pins.
        let _ = fs::remove_dir(&self.0);
    }
}

pub(super) fn remove(pin: &Path) -> Result<()> {
    match fs::remove_file(pin) {
        Err(error) if error.kind() != ErrorKind::NotFound => {
            Err(error).with_context(|| format!("cannot remove {}", printable_path(pin)))
        }
        _ => Ok(()),
    }
}
