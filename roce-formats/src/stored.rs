//! Reads a policy's file.

use std::path::Path;

use anyhow::Result;
use roce_model::policy::Policy;
use roce_model::text::printable_path;

use crate::input;

const MAX_POLICY_BYTES: usize = 128 << 10;

pub fn load_policy(path: &Path) -> Result<Policy> {
    let policy = Policy::parse(&input::read(path, MAX_POLICY_BYTES)?, &printable_path(path))?;
    Ok(Policy { path: Some(std::path::absolute(path)?), ..policy })
}
