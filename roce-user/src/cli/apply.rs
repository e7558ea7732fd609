use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use roce_enforce::apply;
use roce_enforce::apply::{ChangeOutcome, Journal, JournalAccess, SettingChange, Usage, Work};
use roce_linux::host::{Configfs, read_settings};
use roce_model::host::Snapshot;
use roce_model::text::count;

use super::Common;
use super::arguments::Excluding;
use super::confirm::confirm;
use crate::output::stderr;

/// Set this host to the policy, until the next reboot
#[derive(clap::Args)]
#[command(
    after_help = "Changing PFC takes an mlx5 link down until it has trained again; the dry run says which links, and what uses them. `rocemark render systemd` makes the settings last.

Examples:
  sudo rocemark apply --dry-run
  sudo rocemark apply --only-idle
  sudo rocemark apply --revert"
)]
pub struct Apply {
    /// Only show what would change
    #[arg(long)]
    dry_run: bool,
    /// Restore the values from before the first apply
    #[arg(long)]
    revert: bool,
    /// Leave alone the ports that have live queue pairs, TCP connections or the default route, or that may have
    #[arg(long)]
    only_idle: bool,
    /// Take down links that are in use without asking; with no terminal, that is otherwise refused
    #[arg(short, long)]
    yes: bool,
    /// How long a bond's member may take to come back. If it does not, the others stay unchanged
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = humantime::parse_duration)]
    carrier_timeout: Duration,
    /// Where the old values are kept [default: in /run/rocemark, one for each network namespace]
    #[arg(long, value_name = "FILE")]
    journal: Option<PathBuf>,
    /// How long to wait for another process that has locked the journal
    #[arg(long, value_name = "TIME", default_value = "20s", value_parser = humantime::parse_duration)]
    lock_timeout: Duration,
    #[command(flatten)]
    excluding: Excluding,
}

impl Apply {
    pub fn run(self, common: &Common) -> Result<ExitCode> {
        let root = common.root()?;
        let policy = common.policy()?;
        let mut journal = Journal::open(&root, self.journal.as_deref(), self.access())?;
        // The journal alone says what is reverted.
        let exclude = if self.revert { Vec::new() } else { self.excluding.patterns(&policy) };
        let host = read_settings(&root, &exclude, Configfs::AsFound);
        let mut work = if self.revert {
            Work::to_revert(&root, &journal)
        } else {
            warn_of_what_is_unseen(&host);
            roce_audit::rules::warn(&policy);
            Work::to_apply(&root, apply::plan(&host, &policy))
        };
        work.note_usage(&mut Usage::new(&root, &host, &exclude));
        if self.only_idle {
            work.skip_ports_in_use();
        }
        let warnings = work.warnings();
        for warning in &warnings {
            log::warn!("{warning}");
        }
        let mut done = Ok(());
        if !self.dry_run {
            if !warnings.is_empty() {
                stderr::drain();
                confirm("Take down links that are in use?", self.yes)?;
            }
            done = work.carry_out(&mut journal, self.carrier_timeout);
        }
        let changes = work.changes();
        if self.revert && changes.is_empty() {
            log::info!("nothing to revert: no earlier values are kept in {}", journal.name());
        }
        let printed = common.print(|out| {
            out.rows(changes.iter().cloned())?;
            Ok(out.say(&self.summary(&changes))?)
        });
        // A failure of the work matters more than one of the listing.
        done?;
        self.judge(&changes, &journal)?;
        printed?;
        Ok(ExitCode::SUCCESS)
    }

    fn access(&self) -> JournalAccess {
        if self.dry_run {
            JournalAccess::Look
        } else if self.revert {
            JournalAccess::Revert(self.lock_timeout)
        } else {
            JournalAccess::Apply(self.lock_timeout)
        }
    }

    fn summary(&self, changes: &[SettingChange]) -> String {
        let done = if self.dry_run {
            format!("{} would change", number(changes, ChangeOutcome::WouldChange))
        } else {
            format!("{} changed", number(changes, ChangeOutcome::Changed))
        };
        let mut summary = format!(
            "{done}, {} as wanted, {} lacking, {} refused",
            number(changes, ChangeOutcome::Unchanged),
            number(changes, ChangeOutcome::Lacking),
            number(changes, ChangeOutcome::Refused)
        );
        if self.only_idle {
            summary += &format!(", {} skipped", number(changes, ChangeOutcome::Skipped));
        }
        summary + "."
    }

    fn judge(&self, changes: &[SettingChange], journal: &Journal) -> Result<()> {
        let refused = number(changes, ChangeOutcome::Refused);
        ensure!(
            refused == 0,
            "{} could not be made; the reasons are listed above",
            count(refused, "setting")
        );
        let lacking = number(changes, ChangeOutcome::Lacking);
        ensure!(
            !self.revert || self.dry_run || lacking == 0,
            "{} could not be restored: try again when it is back, or else delete {}",
            count(lacking, "setting"),
            journal.name()
        );
        Ok(())
    }
}

fn number(changes: &[SettingChange], outcome: ChangeOutcome) -> usize {
    changes.iter().filter(|change| change.outcome == outcome).count()
}

fn warn_of_what_is_unseen(host: &Snapshot) {
    if host.roce_ports().next().is_none() {
        log::warn!("no RoCE port is in view, so this is about TCP's settings only");
    }
    for port in host.roce_ports().filter(|port| port.links.is_empty() && !port.is_vf()) {
        log::warn!(
            "the interface of {} is not in this network namespace, so its link is left alone",
            port.name()
        );
    }
}
