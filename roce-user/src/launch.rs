//! Starts a job in a class of its own.

use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use rustix::fs::StatVfsMountFlags;

use crate::policy::{Dscp, Tos};

pub const CLASS_VARIABLES: [&str; 3] =
    ["NCCL_IB_TC", "UCX_IB_TRAFFIC_CLASS", "NVSHMEM_IB_TRAFFIC_CLASS"];
/// Read by the preloaded library.
pub const TOS_VARIABLE: &str = "ROCEMARK_TOS";

static LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/librocemark_tos.so"));

/// libfabric's `FI_TC_` classes.
#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum FabricClass {
    BestEffort,
    LowLatency,
    DedicatedAccess,
    BulkData,
    Scavenger,
    NetworkCtrl,
}

#[derive(Clone, Copy, Debug, Default, clap::ValueEnum)]
pub enum FabricMap {
    /// RFC 4594's code points, with ECT(0)
    #[default]
    Dscp,
    /// RFC 1349's type-of-service bits
    Legacy,
}

impl FabricClass {
    pub fn tos(self, map: FabricMap) -> Tos {
        let (dscp, legacy) = match self {
            Self::BestEffort => (0, 0),
            Self::LowLatency => (18, libc::IPTOS_LOWDELAY),
            Self::DedicatedAccess => (46, libc::IPTOS_RELIABILITY),
            Self::BulkData => (10, libc::IPTOS_THROUGHPUT),
            Self::Scavenger => (8, libc::IPTOS_MINCOST),
            Self::NetworkCtrl => (48, libc::IPTOS_PREC_INTERNETCONTROL),
        };
        match map {
            FabricMap::Dscp => Dscp::from_bits(dscp).with_ect(),
            FabricMap::Legacy => Tos(legacy),
        }
    }
}

pub fn set_class(command: &mut Command, tos: Tos) -> Result<()> {
    let mut preload = OsString::from(install_library()?);
    if let Some(others) = std::env::var_os("LD_PRELOAD").filter(|others| !others.is_empty()) {
        preload.extend([":".into(), others]);
    }
    command
        .env("LD_PRELOAD", preload)
        .envs(CLASS_VARIABLES.iter().chain([&TOS_VARIABLE]).map(|name| (name, tos.to_string())));
    Ok(())
}

/// The library must be a file: a job's children close inherited descriptors, and may outlive it.
fn install_library() -> Result<PathBuf> {
    let name = format!("rocemark-{}", rustix::process::geteuid().as_raw());
    let places = [
        Some(std::env::temp_dir()),
        std::env::home_dir().map(|home| home.join(".cache")),
        Some("/var/tmp".into()),
    ];
    let installed = places
        .into_iter()
        .flatten()
        .find_map(|place| install_in(&std::path::absolute(place).ok()?.join(&name)));
    installed.context(
        "there is no place for the preload library: set TMPDIR to a writable directory that is \
         not mounted noexec",
    )
}

fn install_in(directory: &Path) -> Option<PathBuf> {
    // The dynamic loader splits its list at these.
    directory.to_str().filter(|path| !path.contains([' ', ':']))?;
    fs::DirBuilder::new().recursive(true).mode(0o755).create(directory).ok()?;
    // Anyone else who could write there could run code in the job.
    let is_ours = |found: &fs::Metadata| {
        found.is_dir()
            && found.uid() == rustix::process::geteuid().as_raw()
            && found.mode() & 0o022 == 0
    };
    fs::symlink_metadata(directory).ok().filter(is_ours)?;
    rustix::fs::statvfs(directory)
        .ok()
        .filter(|mount| !mount.f_flag.contains(StatVfsMountFlags::NOEXEC))?;
    let path = directory.join(format!("librocemark_tos-{:08x}.so", crc32fast::hash(LIBRARY)));
    if fs::read(&path).ok().as_deref() != Some(LIBRARY) {
        let draft = path.with_extension(std::process::id().to_string());
        fs::write(&draft, LIBRARY).ok()?;
        fs::set_permissions(&draft, fs::Permissions::from_mode(0o644)).ok()?;
        fs::rename(draft, &path).ok()?;
    }
    Some(path)
}
