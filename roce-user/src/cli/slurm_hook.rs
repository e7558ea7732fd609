use std::io::Write;
use std::process::ExitCode;

use anyhow::{Result, bail};
use roce_enforce::tenants::slurm;

use super::Common;

/// Be Slurm's Prolog, TaskProlog and Epilog, so that rules know each job
#[derive(clap::Args)]
#[command(
    after_help = "Name /usr/lib/rocemark/slurm-hook in slurm.conf. It calls this, and never fails."
)]
pub struct SlurmHook {}

impl SlurmHook {
    pub fn run(self, common: &Common) -> Result<ExitCode> {
        let root = common.root()?;
        match std::env::var("SLURM_SCRIPT_CONTEXT").unwrap_or_default().as_str() {
            "prolog_slurmd" => slurm::prolog(&root)?,
            "epilog_slurmd" => slurm::epilog(&root)?,
            "prolog_task" => {
                let variables = slurm::task_prolog(&root)?;
                let lines = variables.iter().map(|(name, tos)| match tos {
                    Some(tos) => format!("export {name}={tos}\n"),
                    None => format!("unset {name}\n"),
                });
                std::io::stdout().write_all(lines.collect::<String>().as_bytes())?;
            }
            _ => bail!(
                "Slurm did not start this as Prolog, TaskProlog or Epilog: name \
                 /usr/lib/rocemark/slurm-hook as all three in slurm.conf"
            ),
        }
        Ok(ExitCode::SUCCESS)
    }
}
