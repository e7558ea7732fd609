use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::ZonedDateTime;
use roce_diagnose::explain::explain;
use roce_model::Span;
use roce_model::policy::Policy;
use roce_model::text::printable_path;

use super::Common;
use super::arguments::duration;
use super::read::refuse_to_overwrite;
use super::times::{self, Typed};
use super::watch::Watch;
use crate::history;
use crate::output::html;
use crate::sources::evidence::{Evidence, prometheus};

/// With no --since, so many seconds of the history or of Prometheus are looked at.
const RECENT: f64 = 600.0;

/// Say what slows a job, where, and who else suffers from it
#[derive(clap::Args)]
#[command(after_help = "Examples:
  sudo rocemark why                           this node, now
  rocemark why --since 03:00 --until 03:20    this node, last night
  rocemark why bundles/ sonic_dump_*.tar.gz slurm-4711.out --html ticket.html
  rocemark why --prometheus https://prometheus.example --since 30m")]
pub struct Why {
    /// Files or folders: captures, histories, bundles, snapshots, SONiC dumps, CSV tables and job logs
    #[arg(value_name = "INPUT", conflicts_with = "duration")]
    inputs: Vec<PathBuf>,
    /// Look back from this time: 10m, 03:00, 'yesterday 23:00', '2026-12-25 03:00' or RFC 3339
    #[arg(long, value_name = "TIME", value_parser = times::parse, allow_hyphen_values = true)]
    since: Option<Typed>,
    /// And up to this time [default: now]
    #[arg(long, value_name = "TIME", value_parser = times::parse, allow_hyphen_values = true, conflicts_with = "duration")]
    until: Option<Typed>,
    /// What `run --history` has written [default: /var/lib/rocemark/history.db]
    #[arg(long, value_name = "FILE")]
    history: Option<PathBuf>,
    /// Also write one page for a ticket
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Show every cause and finding in full
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    watch: Watch,
    #[command(flatten)]
    server: Server,
}

#[derive(clap::Args)]
#[command(next_help_heading = "A whole fleet")]
struct Server {
    /// Read the agents' and switches' metrics from this Prometheus, or from what speaks its API
    #[arg(long, value_name = "URL", conflicts_with = "duration")]
    prometheus: Option<String>,
    /// A file with the bearer token
    #[arg(long, value_name = "FILE", requires = "prometheus")]
    token_file: Option<PathBuf>,
    /// Trust these certificates, and not the system's
    #[arg(long, value_name = "FILE", requires = "prometheus")]
    ca_file: Option<PathBuf>,
    /// How long each query may take
    #[arg(long, value_name = "TIME", value_parser = duration, default_value = "60s")]
    timeout: Duration,
    /// The time that each rate is taken over; two scrapes at least [default: 2m]
    #[arg(long, value_name = "TIME", value_parser = duration, requires = "prometheus")]
    step: Option<Duration>,
}

impl Why {
    pub fn run(self, common: &Common) -> Result<ExitCode> {
        let mut policy = common.policy()?;
        policy.host.exclude = self.watch.excluding.patterns(&policy);
        self.html.as_deref().map(refuse_to_overwrite).transpose()?;
        let fabric = self.gather(common, &policy)?.finish()?;
        let answer = explain(&fabric, &policy.thresholds);
        if let Some(page) = &self.html {
            std::fs::write(page, html::why::page(&fabric, &answer))
                .with_context(|| format!("cannot write {}", printable_path(page)))?;
        }
        common.print(|out| Ok(out.answer(&fabric, &answer, self.all)?))?;
        Ok(ExitCode::SUCCESS)
    }

    fn gather<'a>(&self, common: &Common, policy: &'a Policy) -> Result<Evidence<'a>> {
        let is_past = self.since.is_some() || self.until.is_some();
        let asked = times::span(self.since, self.until, &ZonedDateTime::now(), 0.0)?;
        let recent =
            if self.since.is_some() { asked } else { Span { start: asked.end - RECENT, ..asked } };
        let is_this_node = self.inputs.is_empty() && self.server.prometheus.is_none();
        let is_watching = is_this_node && (!is_past || self.watch.duration.is_some());
        let within = (is_past && !is_watching).then_some(asked);
        let mut evidence = Evidence::new(policy, within);
        for input in &self.inputs {
            evidence.add_path(input)?;
        }
        if let Some(url) = &self.server.prometheus {
            let Server { token_file, ca_file, timeout, step, .. } = &self.server;
            let client =
                prometheus::Client::new(url, token_file.as_deref(), ca_file.as_deref(), *timeout)?;
            prometheus::read(
                &client,
                recent,
                step.map(|step| step.as_secs_f64()),
                policy,
                &mut evidence.builder,
            )?;
        }
        if is_watching {
            let watched = self.watch.run(common, policy)?;
            evidence.add_queue_pairs(
                &watched.after,
                watched.queue_pairs.as_deref().unwrap_or_default(),
            );
            evidence.add_snapshot(watched.before)?;
            evidence.add_snapshot(watched.after)?;
        }
        let default = common.root.join(history::DEFAULT_PATH);
        match &self.history {
            Some(path) => evidence.add_history(path, within)?,
            None if is_watching => {
                if let Err(error) = evidence.add_history(&default, Some(recent)) {
                    log::debug!("{error:#}");
                    evidence.builder.unseen.push("The past: no history can be read.".into());
                }
            }
            None if is_this_node => evidence.add_history(&default, Some(recent))?,
            None => {}
        }
        Ok(evidence)
    }
}
