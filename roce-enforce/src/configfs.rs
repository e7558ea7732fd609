//! Makes a device's directory in configfs for the moment of reading or writing its settings.

use roce_linux::Root;
use roce_linux::configfs::{Configfs, DeviceDirectory};

/// `CONFIGFS_MAGIC` in Linux, fs/configfs/mount.c.
const MAGIC: i64 = 0x6265_6570;

/// Lets a reader of the host's settings make those directories. No value changes by that.
pub const OPEN: Configfs = Configfs::OpenedBy(open);

/// `None` if the directory is there already, or if `driver` is not on configfs under `root`.
pub(crate) fn open(root: &Root, driver: &str, device: &str) -> Option<DeviceDirectory> {
    if !root.is_on(driver, MAGIC) || !root.holds(driver) {
        return None;
    }
    DeviceDirectory::make(root.path(driver).join(device)).ok()
}
