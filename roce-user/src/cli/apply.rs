use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};

use super::Common;
use super::arguments::Excluding;
use crate::host::settings::{self, Journal, Outcome};
use crate::host::{Configfs, Snapshot};
use crate::text::{count, printable_path};

/// Set this host to the policy, until the next reboot
#[derive(clap::Args)]
#[command(
    after_help = "Changing trust or PFC can interrupt a link for a moment. `rocemark render systemd` makes it last.

Examples:
  sudo rocemark apply --dry-run
  sudo rocemark apply
  sudo rocemark apply --revert"
)]
pub struct Apply {
    /// Only show what would change
    #[arg(long)]
    dry_run: bool,
    /// Restore the values from before the first apply
    #[arg(long)]
    revert: bool,
    /// Where those values are kept [default: in /run/rocemark, one for each network namespace]
    #[arg(long, value_name = "FILE")]
    journal: Option<PathBuf>,
    #[command(flatten)]
    excluding: Excluding,
}

impl Apply {
    pub fn run(self, common: &Common) -> Result<ExitCode> {
        let (root, policy) = (common.root()?, common.policy()?);
        let path = self.journal.unwrap_or_else(|| Journal::default_path(&root));
        let mut journal =
            if self.dry_run { Journal::look_at(&path) } else { Journal::open(&path) }?;
        let changes = if self.revert {
            settings::revert(&root, &mut journal, self.dry_run)?
        } else {
            let host =
                Snapshot::of_settings(&root, &self.excluding.patterns(&policy), Configfs::AsFound);
            if host.roce_ports().next().is_none() {
                log::warn!("no RoCE port is in view, so this is about TCP's settings only");
            }
            settings::apply(
                &root,
                &settings::plan(&host, &policy),
                Some(&mut journal).filter(|_| !self.dry_run),
            )?
        };
        if self.revert && changes.is_empty() {
            log::info!(
                "nothing to revert: no earlier values are kept in {}",
                printable_path(&path)
            );
        }
        let with = |outcome| changes.iter().filter(|change| change.outcome == outcome).count();
        common.print(|out| {
            out.rows(changes.iter().cloned())?;
            let done = if self.dry_run {
                format!("{} would change", with(Outcome::WouldChange))
            } else {
                format!("{} changed", with(Outcome::Changed))
            };
            Ok(out.say(&format!(
                "{done}, {} as wanted, {} lacking, {} refused.",
                with(Outcome::Unchanged),
                with(Outcome::Lacking),
                with(Outcome::Refused)
            ))?)
        })?;
        ensure!(
            with(Outcome::Refused) == 0,
            "{} could not be made; the reasons are listed above",
            count(with(Outcome::Refused), "setting")
        );
        ensure!(
            !self.revert || self.dry_run || with(Outcome::Lacking) == 0,
            "{} could not be restored: try again when it is back, or else delete {}",
            count(with(Outcome::Lacking), "setting"),
            printable_path(&path)
        );
        Ok(ExitCode::SUCCESS)
    }
}
