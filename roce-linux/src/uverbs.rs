//! The module `ib_uverbs` and its devices, as sysfs has them.

use std::os::unix::fs::MetadataExt;

use super::Root;

const CLASS: &str = "/sys/class/infiniband_verbs";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VerbsDevice {
    /// See [`roce_common::verbs::maps::PortKey`].
    pub id: u64,
    /// The RDMA device's name, such as mlx5_0.
    pub name: String,
    /// Its own, such as uverbs0.
    pub file: String,
}

/// Tells one loading of the module from the next. `None` if it is not loaded.
pub fn module(root: &Root) -> Option<u64> {
    if root.is_live() { inode(root, CLASS) } else { None }
}

pub fn is_loaded(root: &Root) -> bool {
    root.exists(CLASS)
}

/// Those of all network namespaces.
pub fn devices(root: &Root) -> Vec<VerbsDevice> {
    let device = |entry: &String| {
        let path = format!("{CLASS}/{entry}");
        let id = inode(root, &path)?;
        let name = root.text(&format!("{path}/ibdev"))?;
        // Or else the name may be that of its successor.
        (inode(root, &path)? == id).then(|| VerbsDevice { id, name, file: entry.clone() })
    };
    root.list(CLASS).iter().filter_map(device).collect()
}

fn inode(root: &Root, path: &str) -> Option<u64> {
    Some(root.path(path).metadata().ok()?.ino())
}
