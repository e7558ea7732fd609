//! A tree that holds `sys/`, `proc/` and `etc/`. What cannot be read in it is `None`.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use anyhow::{Result, ensure};
use roce_model::text;

const MAX_FILE: u64 = 1 << 20;

/// The parts of sysfs that differ between network namespaces.
const OF_DEVICES: [&str; 3] = ["class", "bus", "devices"];

#[derive(Clone, Debug)]
pub struct Root {
    top: PathBuf,
    /// The sysfs of another network namespace, whose devices it has in place of its own.
    other_sysfs: Option<PathBuf>,
    /// What keeps that mounted.
    _mount: Option<Arc<File>>,
}

impl Root {
    pub fn new(path: &Path) -> Result<Self> {
        ensure!(
            path.is_dir(),
            "--root {} is not a directory: name the tree that holds sys/ and proc/",
            text::printable_path(path)
        );
        Ok(Self { top: path.into(), other_sysfs: None, _mount: None })
    }

    pub(crate) fn with_devices(&self, sysfs: PathBuf) -> Self {
        Self { top: self.top.clone(), other_sysfs: Some(sysfs), _mount: None }
    }

    pub(crate) fn with_mounted_devices(&self, sysfs: OwnedFd) -> Self {
        let mount = Arc::new(File::from(sysfs));
        Self { _mount: Some(mount.clone()), ..self.with_devices(path_of(&mount)) }
    }

    pub fn path(&self, inside: &str) -> PathBuf {
        let inside = Path::new(inside.trim_start_matches('/'));
        if let Some(sysfs) = &self.other_sysfs {
            if let Ok(rest) = inside.strip_prefix("sys")
                && OF_DEVICES.iter().any(|part| rest.starts_with(part))
            {
                return sysfs.join(rest);
            }
            // /proc/net is the main thread's, and that never enters the namespace.
            if let Ok(rest) = inside.strip_prefix("proc/net") {
                return self.top.join("proc/thread-self/net").join(rest);
            }
        }
        self.top.join(inside)
    }

    /// Whether this is the running kernel's tree, so that netlink tells about the same devices.
    pub fn is_live(&self) -> bool {
        self.is_on("/sys/class", libc::SYSFS_MAGIC)
    }

    pub fn is_on(&self, path: &str, magic: impl Into<i128>) -> bool {
        rustix::fs::statfs(self.path(path))
            .is_ok_and(|found| i128::from(found.f_type) == magic.into())
    }

    pub fn bytes(&self, path: &str) -> io::Result<Vec<u8>> {
        self.bytes_up_to(path, MAX_FILE)
    }

    /// The whole file. One that is longer than `limit` is an error, since its end may matter.
    pub fn bytes_up_to(&self, path: &str, limit: u64) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        // Without O_NONBLOCK, a FIFO in a copied tree would hang.
        File::options()
            .read(true)
            .custom_flags(libc::O_NONBLOCK)
            .open(self.path(path))?
            .take(limit + 1)
            .read_to_end(&mut bytes)?;
        if bytes.len() as u64 > limit {
            let why = format!("it is larger than the limit of {} KiB", limit / 1024);
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, why));
        }
        Ok(bytes)
    }

    /// The start of a file in the image whose root is at `prefix`. Its links stay inside that image.
    pub fn file_of_image(&self, prefix: &str, path: &str, limit: u64) -> io::Result<Vec<u8>> {
        use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};
        let (image, flags) = (handle_of(&self.path(prefix))?, OFlags::PATH | OFlags::CLOEXEC);
        let handle = File::from(openat2(image, path, flags, Mode::empty(), ResolveFlags::IN_ROOT)?);
        let mut bytes = Vec::new();
        if handle.metadata()?.is_file() {
            File::open(path_of(&handle))?.take(limit).read_to_end(&mut bytes)?;
        }
        Ok(bytes)
    }

    pub fn text(&self, path: &str) -> Option<String> {
        Some(String::from_utf8_lossy(&self.bytes(path).ok()?).trim().into())
    }

    /// A configuration file. Like the programs that read these, it passes over one that it cannot
    /// open; but one that is too large for us would still count for them, and is an error.
    pub fn settings(&self, path: &str) -> Result<Option<String>> {
        match self.bytes(path) {
            Ok(bytes) => Ok(Some(String::from_utf8_lossy(&bytes).into())),
            Err(error) if error.kind() == io::ErrorKind::FileTooLarge => {
                anyhow::bail!(
                    "cannot read {}: {error}: is it the right file?",
                    text::printable(path)
                )
            }
            Err(_) => Ok(None),
        }
    }

    pub fn number<T: FromStr>(&self, path: &str) -> Option<T> {
        self.text(path)?.parse().ok()
    }

    /// The text of a file that [`Self::write`] would accept.
    pub fn attribute(&self, path: &str) -> io::Result<String> {
        let handle = self.plain_file(path)?;
        let mut bytes = Vec::new();
        File::open(path_of(&handle))?.take(MAX_FILE).read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).trim().into())
    }

    /// Writes to a plain file that exists inside the tree. Attributes take their value in one write.
    pub fn write(&self, path: &str, value: &str) -> io::Result<()> {
        let handle = self.plain_file(path)?;
        let mut file = File::options().write(true).truncate(true).open(path_of(&handle))?;
        file.write_all(format!("{value}\n").as_bytes())
    }

    /// Opens a directory inside the tree. With `make`, what is missing of it is made.
    pub fn directory(&self, path: &str, make: bool) -> io::Result<File> {
        let mut handle = handle_of(&self.top)?;
        for name in path.split('/').filter(|name| !name.is_empty()) {
            let next = path_of(&handle).join(name);
            if make
                && let Err(error) = fs::DirBuilder::new().mode(0o755).create(&next)
                && error.kind() != io::ErrorKind::AlreadyExists
            {
                return Err(error);
            }
            handle = self.confine(&next)?;
        }
        File::options().read(true).custom_flags(libc::O_DIRECTORY).open(path_of(&handle))
    }

    /// Whether `path` exists, and no link takes it out of the tree.
    pub fn holds(&self, path: &str) -> bool {
        self.confine(&self.path(path)).is_ok()
    }

    fn plain_file(&self, path: &str) -> io::Result<File> {
        let handle = self.confine(&self.path(path))?;
        if !handle.metadata()?.is_file() {
            return Err(io::Error::other("it is not a plain file"));
        }
        Ok(handle)
    }

    /// A handle on what `path` leads to, if that is inside the tree. The kernel says where the
    /// handle is, so no link can be swapped in between the check and the use.
    fn confine(&self, path: &Path) -> io::Result<File> {
        let handle = handle_of(path)?;
        let top = handle_of(&self.top)?;
        let place = |handle: &File| {
            fs::read_link(path_of(handle)).map_err(|_| io::Error::other("/proc is not mounted"))
        };
        if !place(&handle)?.starts_with(place(&top)?) {
            return Err(io::Error::other("a link leads out of the tree that --root names"));
        }
        Ok(handle)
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

/// Finds a file without opening it, which for a FIFO or a device could block or act.
fn handle_of(path: &Path) -> io::Result<File> {
    use rustix::fs::{Mode, OFlags};
    Ok(rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?.into())
}

fn path_of(handle: &File) -> PathBuf {
    format!("/proc/self/fd/{}", handle.as_raw_fd()).into()
}
