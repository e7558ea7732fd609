//! Finds a cgroup's path from its id, for processes that have gone.

use std::collections::HashMap;
use std::os::unix::fs::DirEntryExt;
use std::path::Path;

use crate::Root;
use crate::host::cgroups::cgroup_tree;

const MAX_CGROUPS: usize = 1 << 16;

/// The tree as it was when it was first asked about.
#[derive(Default)]
pub struct CgroupPaths(Option<HashMap<u64, String>>);

impl CgroupPaths {
    pub fn get(&mut self, root: &Root, id: u64) -> Option<&str> {
        let tree = self.0.get_or_insert_with(|| match cgroup_tree(&root.path("/")) {
            Ok(top) => walk(&top),
            Err(_) => HashMap::new(),
        });
        tree.get(&id).map(String::as_str)
    }
}

/// A cgroup's id is the inode number of its directory.
fn walk(top: &Path) -> HashMap<u64, String> {
    let mut paths = HashMap::from([(1, "/".to_owned())]);
    let mut unvisited = vec![(top.to_owned(), String::new())];
    while let Some((directory, path)) = unvisited.pop() {
        for entry in std::fs::read_dir(directory).into_iter().flatten().flatten() {
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) && paths.len() < MAX_CGROUPS {
                let path = format!("{path}/{}", entry.file_name().to_string_lossy());
                paths.insert(entry.ino(), path.clone());
                unvisited.push((entry.path(), path));
            }
        }
    }
    paths
}
