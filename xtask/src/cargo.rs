//! Builds as the user, and tells where the result is, so that only running it needs root.

use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::{Shell, cmd};

const RELEASE: [&str; 4] = ["build", "--release", "--bin", "rocemark"];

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
    executable(shell, &RELEASE, "rocemark")
}

pub fn start_release_build(shell: &Shell) -> Result<Child> {
    start_when_idle(shell, &RELEASE)
}

/// Runs cargo whenever a core is idle. The stage that needs the result runs the same command, which
/// waits at cargo's lock and is the one to report errors.
pub fn start_when_idle(shell: &Shell, arguments: &[&str]) -> Result<Child> {
    let mut build = Command::from(cmd!(shell, "nice -n 19 cargo {arguments...} --locked"));
    build.stdin(Stdio::null()).stderr(Stdio::null()).spawn().context("cannot start nice")
}

pub fn test_program(shell: &Shell, name: &str) -> Result<PathBuf> {
    executable(shell, &["test", "--no-run", "--test", name], name)
}
