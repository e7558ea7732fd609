//! Finds a cgroup's path from its id, for processes that have gone.

use std::collections::HashMap;
use std::path::Path;

use crate::Root;
use crate::host::cgroups::{ROOT_ID, cgroup_tree, children};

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

fn walk(top: &Path) -> HashMap<u64, String> {
    let mut paths = HashMap::from([(ROOT_ID, "/".to_owned())]);
    let mut unvisited = vec![String::new()];
    while let Some(parent) = unvisited.pop() {
        for (id, path) in children(top, &parent).take(MAX_CGROUPS - paths.len()) {
            paths.insert(id, path.clone());
            unvisited.push(path);
        }
    }
    paths
}
