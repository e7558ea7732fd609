//! Runs the benchmarks.

use std::path::PathBuf;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::kernels::Choice;
use crate::{cargo, machine, vm};

const PACKAGES: [&str; 10] = [
    "curl",
    "gcc",
    "libibverbs-dev",
    "iproute2",
    "nftables",
    "prometheus",
    "tcpdump",
    "time",
    "tshark",
    "victoria-metrics",
];

pub fn run(shell: &Shell, parts: &[String], against: Option<&str>) -> Result<()> {
    machine::install_packages(shell, &PACKAGES)?;
    let earlier = against.map(|revision| datapath_of(shell, revision)).transpose()?;
    let _earlier = earlier.map(|object| shell.push_env("ROCEMARK_EARLIER_DATAPATH", object));
    let bench = cargo::executable(shell, &["bench", "--no-run", "--bench", "bench"], "bench")?;
    machine::as_root(shell, bench)?.args(parts).run()?;
    if parts.is_empty() || parts.iter().any(|part| part == "steering") {
        vm::run(shell, &[Choice::LINUX_6_12], &[vm::BENCHMARK.into()])?;
    }
    Ok(())
}

/// Takes the BPF object out of git.
fn datapath_of(shell: &Shell, revision: &str) -> Result<PathBuf> {
    let files = cmd!(shell, "git ls-tree -r --name-only {revision}").read()?;
    let file = files.lines().find(|file| file.ends_with("/bpf/datapath.o"));
    let file = file.with_context(|| format!("{revision} has no bpf/datapath.o"))?;
    let object = shell.current_dir().join("target/earlier-datapath.o");
    shell.write_file(&object, cmd!(shell, "git show {revision}:{file}").output()?.stdout)?;
    Ok(object)
}
