//! Some drivers show a device's settings only while it has a directory in configfs.

use std::io;
use std::path::PathBuf;

use crate::Root;

/// Where RDMA CM has each device's default ToS.
pub const RDMA_CM: &str = "/sys/kernel/config/rdma_cm";
/// Where Broadcom's driver has its congestion control.
pub const BNXT_RE: &str = "/sys/kernel/config/bnxt_re";

/// How a reader gets at such settings.
#[derive(Clone, Copy, Debug, Default)]
pub enum Configfs {
    /// It reads them only where someone has made the directory.
    #[default]
    AsFound,
    /// It calls this with the driver's directory and the device first, and drops the result after.
    OpenedBy(fn(&Root, &str, &str) -> Option<DeviceDirectory>),
}

impl Configfs {
    pub(crate) fn open(self, root: &Root, driver: &str, device: &str) -> Option<DeviceDirectory> {
        match self {
            Self::AsFound => None,
            Self::OpenedBy(open) => open(root, driver, device),
        }
    }
}

/// A directory that this process has made. It is removed when it is dropped.
#[derive(Debug)]
pub struct DeviceDirectory(PathBuf);

impl DeviceDirectory {
    /// Fails if it is there already.
    pub fn make(path: PathBuf) -> io::Result<Self> {
        std::fs::create_dir(&path).map(|()| Self(path))
    }
}

impl Drop for DeviceDirectory {
    fn drop(&mut self) {
        // Left in place it would keep the module from being unloaded. The values outlive it.
        let _ = std::fs::remove_dir(&self.0);
    }
}
