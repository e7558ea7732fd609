use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};

use super::command;

/// Write a shell's completions to standard output
#[derive(clap::Args)]
#[command(after_help = "Example:\n  source <(rocemark completions bash)")]
pub struct Completions {
    shell: clap_complete::Shell,
}

impl Completions {
    pub fn run(self) -> Result<ExitCode> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut command(), "rocemark", &mut script);
        std::io::stdout().write_all(&script)?;
        Ok(ExitCode::SUCCESS)
    }
}

/// Write the man pages into a directory
#[derive(clap::Args)]
pub struct Manual {
    directory: PathBuf,
}

impl Manual {
    pub fn run(self) -> Result<ExitCode> {
        clap_mangen::generate_to(command(), &self.directory)
            .with_context(|| format!("cannot write in {}", self.directory.display()))?;
        Ok(ExitCode::SUCCESS)
    }
}
