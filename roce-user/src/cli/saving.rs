//! Files that a command leaves for its user.

use std::fs::{File, Permissions};
use std::os::unix::fs::{PermissionsExt, fchown};
use std::path::Path;

use anyhow::Result;

/// The file is whole or not there, and a link in its place is not followed.
pub fn replace(file: &Path, mode: u32, write: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
    let path = std::path::absolute(file)?;
    let mut draft = tempfile::Builder::new()
        .permissions(Permissions::from_mode(mode))
        .tempfile_in(path.parent().unwrap_or(&path))?;
    // The user who asked is the one who copies it off the node (sudo(8), ENVIRONMENT).
    let asker = |variable| std::env::var(variable).ok()?.parse().ok();
    if rustix::process::geteuid().is_root()
        && let Err(error) = fchown(&draft, asker("SUDO_UID"), asker("SUDO_GID"))
    {
        log::warn!("the file stays root's: {error}");
    }
    write(draft.as_file_mut())?;
    draft.persist(path)?;
    Ok(())
}
