//! Reads the files that users keep: policies and snapshots.

use std::path::Path;

use anyhow::Result;
use roce_model::host::Snapshot;
use roce_model::policy::Policy;
use roce_model::text::printable_path;

use crate::sys::input;

const MAX_POLICY_BYTES: usize = 128 << 10;
pub const MAX_SNAPSHOT_BYTES: usize = 16 << 20;

pub fn load_policy(path: &Path) -> Result<Policy> {
    let policy = Policy::parse(&input::read(path, MAX_POLICY_BYTES)?, &printable_path(path))?;
    Ok(Policy { path: Some(std::path::absolute(path)?), ..policy })
}

pub fn load_snapshot(path: &Path) -> Result<Snapshot> {
    Snapshot::parse(&input::read(path, MAX_SNAPSHOT_BYTES)?, &printable_path(path))
}
