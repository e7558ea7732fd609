//! Puts the preload library where nobody else can change it: whoever can, runs code in the job.
//!
//! It must be a file, since a job's children close inherited descriptors and may outlive the job.

use std::fs::{self, DirBuilder, Permissions};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use roce_model::text::printable_path;
use rustix::fs::StatVfsMountFlags;

static LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/librocemark_tos.so"));

const WRITABLE_BY_OTHERS: u32 = 0o022;
const STICKY: u32 = 0o1000;

/// The library's path, in the first place that is fit for it.
pub fn install() -> Result<PathBuf> {
    let mut places = vec![std::env::temp_dir()];
    places.extend(std::env::home_dir().map(|home| home.join(".cache")));
    places.push("/var/tmp".into());

    let mut reasons = Vec::new();
    for place in places {
        match install_in(&place) {
            Ok(library) => return Ok(library),
            Err(why) => reasons.push(format!("{}: {why}", printable_path(&place))),
        }
    }
    bail!(
        "there is no place for the preload library ({}): set TMPDIR to a directory that only you \
         can change, and that is not mounted noexec",
        reasons.join("; ")
    )
}

fn install_in(place: &Path) -> Result<PathBuf> {
    make_directory(place)?;
    // The job gets the path without links, so these are the only directories that it will pass.
    let place = place.canonicalize()?;
    ensure!(is_literal(&place), "LD_PRELOAD cannot hold a path with a space, `:` or `$`");
    place.ancestors().try_for_each(require_trusted)?;

    let directory = place.join(format!("rocemark-{}", own_uid()));
    make_directory(&directory)?;
    let found = fs::symlink_metadata(&directory)?;
    ensure!(
        found.is_dir() && is_ours_alone(&found),
        "{} is not a directory that only you can change",
        printable_path(&directory)
    );
    let mount = rustix::fs::statvfs(&directory)?;
    ensure!(!mount.f_flag.contains(StatVfsMountFlags::NOEXEC), "it is mounted noexec");

    let library = directory.join(format!("librocemark_tos-{:08x}.so", crc32fast::hash(LIBRARY)));
    if !is_installed(&library) {
        // Ranks start together, and none may see half a file. The draft is made with mode 0600.
        let mut draft = tempfile::NamedTempFile::new_in(&directory)?;
        draft.write_all(LIBRARY)?;
        draft.as_file().set_permissions(Permissions::from_mode(0o644))?;
        draft.persist(&library)?;
    }
    Ok(library)
}

fn make_directory(path: &Path) -> std::io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o755).create(path)
}

/// The dynamic loader splits its list at spaces and colons, and expands `$LIB` and the like.
fn is_literal(path: &Path) -> bool {
    let is_special = |byte: &u8| *byte <= b' ' || b":$".contains(byte);
    !path.as_os_str().as_encoded_bytes().iter().any(is_special)
}

/// Refuses a directory in which another user could rename what is ours.
fn require_trusted(directory: &Path) -> Result<()> {
    let found = fs::symlink_metadata(directory)?;
    let name = printable_path(directory);
    let owner = found.uid();
    ensure!(found.is_dir(), "{name} is not a directory");
    ensure!(
        owner == 0 || owner == own_uid() || Some(owner) == unmapped_uid(),
        "{name} belongs to another user"
    );
    ensure!(
        found.mode() & WRITABLE_BY_OTHERS == 0 || found.mode() & STICKY != 0,
        "others can write to {name}, and it is not sticky (chmod +t)"
    );
    Ok(())
}

/// In a user namespace, such as a rootless container's, the uid that the host's root appears as.
fn unmapped_uid() -> Option<u32> {
    let map = fs::read_to_string("/proc/self/uid_map").ok()?;
    let maps_everyone = map.split_whitespace().eq(["0", "0", "4294967295"]);
    if maps_everyone {
        return None;
    }
    fs::read_to_string("/proc/sys/kernel/overflowuid").ok()?.trim().parse().ok()
}

fn is_installed(library: &Path) -> bool {
    let Ok(found) = fs::symlink_metadata(library) else { return false };
    found.is_file()
        && is_ours_alone(&found)
        && found.len() == LIBRARY.len() as u64
        && fs::read(library).is_ok_and(|content| content == LIBRARY)
}

fn is_ours_alone(found: &fs::Metadata) -> bool {
    found.uid() == own_uid() && found.mode() & WRITABLE_BY_OTHERS == 0
}

fn own_uid() -> u32 {
    rustix::process::geteuid().as_raw()
}
