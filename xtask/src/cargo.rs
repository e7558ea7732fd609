//! Builds as the user, and tells where the result is, so that only running it needs root.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::{Shell, cmd};

pub fn executable(shell: &Shell, arguments: &[&str], name: &str) -> Result<PathBuf> {
    let messages =
        cmd!(shell, "cargo {arguments...} --locked --message-format=json-render-diagnostics")
            .read()?;
    let messages = messages.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let built = messages
        .filter(|message| message["target"]["name"] == name)
        .find_map(|message| message["executable"].as_str().map(PathBuf::from));
    built.with_context(|| format!("cargo built no {name}"))
}

pub fn release_binary(shell: &Shell) -> Result<PathBuf> {
    executable(shell, &["build", "--release", "--bin", "rocemark"], "rocemark")
}

pub fn test_program(shell: &Shell, name: &str) -> Result<PathBuf> {
    executable(shell, &["test", "--no-run", "--test", name], name)
}
