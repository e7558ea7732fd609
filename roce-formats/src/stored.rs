//! Reads the files that users keep: policies and snapshots.

use std::path::Path;

use anyhow::{Context, Result};
use roce_model::host::Snapshot;
use roce_model::policy::Policy;
use roce_model::text::printable_path;

use crate::{bundle, input};

const MAX_POLICY_BYTES: usize = 128 << 10;
pub const MAX_SNAPSHOT_BYTES: usize = 16 << 20;

pub fn load_policy(path: &Path) -> Result<Policy> {
    let policy = Policy::parse(&input::read(path, MAX_POLICY_BYTES)?, &printable_path(path))?;
    Ok(Policy { path: Some(std::path::absolute(path)?), ..policy })
}

pub fn load_snapshot(path: &Path) -> Result<Snapshot> {
    Snapshot::parse(&snapshot_text(path)?, &printable_path(path))
}

/// The file's text, or that of the snapshot in a bundle.
pub fn snapshot_text(path: &Path) -> Result<String> {
    let content = bundle::snapshot_or_all(input::open(path)?)
        .with_context(|| format!("cannot read {}", printable_path(path)))?;
    input::read_from(content, path, MAX_SNAPSHOT_BYTES)
}
