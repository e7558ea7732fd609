//! A tree that holds `sys/`, `proc/` and `etc/`. What cannot be read in it is `None`.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Result, ensure};

use crate::text;

const MAX_FILE: u64 = 1 << 20;

#[derive(Clone, Debug)]
pub struct Root(PathBuf);

impl Root {
    pub fn new(path: &Path) -> Result<Self> {
        ensure!(
            path.is_dir(),
            "--root {} is not a directory: name the tree that holds sys/ and proc/",
            text::printable_path(path)
        );
        Ok(Self(path.into()))
    }

    pub fn path(&self, inside: &str) -> PathBuf {
        self.0.join(inside.trim_start_matches('/'))
    }

    /// Whether this is the running kernel's tree, so that netlink tells about the same devices.
    pub fn is_live(&self) -> bool {
        self.is_on("/sys/class", libc::SYSFS_MAGIC)
    }

    pub(super) fn is_on(&self, path: &str, magic: impl Into<i128>) -> bool {
        rustix::fs::statfs(self.path(path))
            .is_ok_and(|found| i128::from(found.f_type) == magic.into())
    }

    pub fn bytes(&self, path: &str) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        // Without O_NONBLOCK, a FIFO in a copied tree would hang.
        File::options()
            .read(true)
            .custom_flags(libc::O_NONBLOCK)
            .open(self.path(path))?
            .take(MAX_FILE)
            .read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    pub fn text(&self, path: &str) -> Option<String> {
        Some(text::decode(&self.bytes(path).ok()?).trim().into())
    }

    pub fn number<T: FromStr>(&self, path: &str) -> Option<T> {
        self.text(path)?.parse().ok()
    }

    /// Writes to a file that exists. Attributes take their value in one write.
    pub(super) fn write(&self, path: &str, value: &str) -> io::Result<()> {
        File::options()
            .write(true)
            .truncate(true)
            .open(self.path(path))?
            .write_all(format!("{value}\n").as_bytes())
    }

    pub fn exists(&self, path: &str) -> bool {
        self.path(path).exists()
    }

    /// The names in a directory, with "2" before "10".
    pub fn list(&self, path: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(path)).into_iter().flatten().flatten();
        let mut names: Vec<String> =
            entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
        names.sort_by(|a, b| text::natural(a).cmp(&text::natural(b)));
        names
    }

    /// The last part of where a symbolic link points.
    pub fn link_name(&self, path: &str) -> Option<String> {
        fs::read_link(self.path(path)).ok()?.file_name()?.to_str().map(String::from)
    }
}
