//! `cargo xtask`: set-up, tests, benchmarks and packages.

mod ebpf;
mod machine;

use std::path::Path;

use anyhow::Result;
use clap::Parser;
use xshell::Shell;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Rebuild the BPF objects that are committed under roce-user/bpf
    Ebpf {
        /// Change nothing; fail if a rebuild gives other bytes
        #[arg(long)]
        check: bool,
    },
}

fn main() -> Result<()> {
    let shell = Shell::new()?;
    shell.change_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("..").canonicalize()?);
    match Task::parse() {
        Task::Ebpf { check } => ebpf::build(&shell, check),
    }
}
