use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::ZonedDateTime;
use roce_formats::inputs::HistoryFile;
use roce_formats::{history, prometheus};
use roce_linux::memory;
use roce_model::policy::Policy;
use roce_model::text::printable_path;
use roce_model::timeline::Timeline;
use roce_model::{Gap, Span};

use super::Common;
use super::arguments::duration;
use super::times::{self, Typed};
use super::watch::Watch;
use crate::output::times::in_full;
use crate::output::{Report, ReportFile, html, trace};
use crate::sources::evidence::Evidence;

/// With no --since, so many seconds of the history or of Prometheus are looked at.
const RECENT: f64 = 600.0;
/// Files may take this much memory, and more in proportion to their size on disk. Real ones take
/// up to some 200 times their compressed size.
const LEAST_MEMORY: u64 = 480 << 20;
const MEMORY_PER_BYTE: u64 = 1000;

/// Say what slows a job, where, and who else suffers from it
#[derive(clap::Args)]
#[command(after_help = "Examples:
  sudo rocemark why                           this node, now
  sudo rocemark why --since 3h --until 2h     this node, last night
  sudo rocemark why --job 4711                one job, from its start
  sudo rocemark why --baseline 25h..24h       now, against yesterday
  rocemark why bundles/ sonic_dump_*.tar.gz slurm-4711.out --html ticket.html
  rocemark why --prometheus https://prometheus.example --since 30m")]
pub struct Why {
    /// Files or folders: captures, histories, bundles, snapshots, SONiC dumps, switch configurations, CSV tables, pasted output of commands, job logs and flight recorder dumps
    #[arg(value_name = "INPUT", conflicts_with = "duration")]
    inputs: Vec<PathBuf>,
    /// Look back from this time: 10m, 03:00, 'yesterday 23:00', '2026-12-25 03:00' or RFC 3339
    #[arg(long, value_name = "TIME", value_parser = times::parse, allow_hyphen_values = true)]
    since: Option<Typed>,
    /// And up to this time [default: now]
    #[arg(long, value_name = "TIME", value_parser = times::parse, allow_hyphen_values = true, conflicts_with = "duration")]
    until: Option<Typed>,
    /// Compare with this other time, rail by rail: 2h..1h, or 'yesterday 02:00..yesterday 03:00'
    #[arg(long, value_name = "FROM..TO", value_parser = times::parse_range, allow_hyphen_values = true)]
    baseline: Option<(Typed, Typed)>,
    /// Keep to the time and the ports of this Slurm job or pod; it takes histories or bundles
    #[arg(long, value_name = "ID")]
    job: Option<String>,
    /// What `run --history` has written [default: /var/lib/rocemark/history.db]
    #[arg(long, value_name = "FILE")]
    history: Option<PathBuf>,
    /// Also write one page for a ticket
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Also write counters, episodes and causes for Perfetto, on the time axis of PyTorch's profiler
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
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
    /// Read this Prometheus, or what speaks its API: our agents, node_exporter, rdma_exporter and switches
    #[arg(long, value_name = "URL", conflicts_with = "duration")]
    prometheus: Option<String>,
    /// A file with the bearer token; it needs https, unless the server is on loopback
    #[arg(long, value_name = "FILE", requires = "prometheus")]
    token_file: Option<PathBuf>,
    /// A file with user:password; it needs https too
    #[arg(long, value_name = "FILE", requires = "prometheus", conflicts_with = "token_file")]
    basic_auth_file: Option<PathBuf>,
    /// A file with the tenant's ID, which Mimir and Cortex take as X-Scope-OrgID
    #[arg(long, value_name = "FILE", requires = "prometheus")]
    tenant_file: Option<PathBuf>,
    /// Trust these certificates, and not the system's
    #[arg(long, value_name = "FILE", requires = "prometheus")]
    ca_file: Option<PathBuf>,
    /// How long each query may take
    #[arg(long, value_name = "TIME", value_parser = duration, default_value = "60s")]
    timeout: Duration,
    /// The time that each rate is taken over, or two scrapes where that is longer [default: 2m]
    #[arg(long, value_name = "TIME", value_parser = duration, requires = "prometheus")]
    step: Option<Duration>,
}

impl Server {
    fn connect(&self) -> Result<Option<prometheus::Client>> {
        let access = prometheus::Access {
            token: self.token_file.as_deref(),
            basic: self.basic_auth_file.as_deref(),
            tenant: self.tenant_file.as_deref(),
            authority: self.ca_file.as_deref(),
        };
        let connect = |url| prometheus::Client::new(url, &access, self.timeout);
        self.prometheus.as_deref().map(connect).transpose()
    }
}

/// The time that is read.
struct Period {
    /// Of files. `None` is all of them.
    within: Option<Span>,
    /// Of Prometheus, and of this node's own history.
    recent: Span,
    is_watching: bool,
}

fn is_stream(input: &Path) -> bool {
    input.as_os_str() == "-" || input.exists() && !input.is_file() && !input.is_dir()
}

impl Why {
    pub fn run(self, common: &Common) -> Result<ExitCode> {
        let mut policy = common.policy()?;
        policy.host.exclude = self.watch.excluding.patterns(&policy);
        let page = self.html.as_deref().map(|it| ReportFile::at(it, Report::Page)).transpose()?;
        let trace =
            self.trace.as_deref().map(|it| ReportFile::at(it, Report::Trace)).transpose()?;
        let [one, other] =
            [&self.html, &self.trace].map(|it| std::path::absolute(it.as_ref()?).ok());
        ensure!(
            one.is_none() || one != other,
            "--html and --trace name one file: give each its own"
        );
        // Its name is not repeated, as it may hold a password.
        let is_url = |input: &PathBuf| input.to_string_lossy().contains("://") && !input.exists();
        ensure!(!self.inputs.iter().any(is_url), "an input is a URL: give it with --prometheus");
        let now = ZonedDateTime::now();
        let chosen = self.baseline.map(|(from, to)| times::span(Some(from), Some(to), &now, 0.0));
        let chosen =
            chosen.transpose().context("--baseline takes an earlier time, then a later one")?;
        let baseline = chosen.map(|span| self.read_baseline(common, &policy, span)).transpose()?;
        let evidence = self.gather(common, &policy, self.period(&now, chosen)?)?;
        let (timeline, answer) = evidence.explain(self.job.as_deref(), baseline.as_ref())?;
        ensure!(
            baseline.is_none() || answer.span.is_some() || self.since.or(self.until).is_some(),
            "no input goes on after the baseline: give the time to judge with --since or --until"
        );
        if let Some(page) = page {
            page.write(|out| {
                html::why::write(out, &timeline, &answer, &policy, &common.repeated.borrow())
            })?;
        }
        if let Some(file) = trace {
            file.write(|out| trace::write(out, &timeline, &answer, &common.repeated.borrow()))?;
        }
        common.print(|out| Ok(out.answer(&timeline, &answer, self.all)?))?;
        Ok(ExitCode::from(if timeline.lacks_input() { 2 } else { 0 }))
    }

    /// `None` where the size of what is read is not known beforehand.
    fn most_memory(&self) -> Option<u64> {
        if self.inputs.is_empty() || self.server.prometheus.is_some() {
            return None;
        }
        let mut bytes = 0u64;
        for input in self.inputs.iter().chain(&self.history) {
            if is_stream(input) {
                return None;
            }
            let files = walkdir::WalkDir::new(input).follow_links(true).into_iter().flatten();
            let sizes = files.filter_map(|file| Some(file.metadata().ok()?.len()));
            bytes = sizes.fold(bytes, u64::saturating_add);
        }
        Some(bytes.saturating_mul(MEMORY_PER_BYTE).max(LEAST_MEMORY))
    }

    fn is_this_node(&self) -> bool {
        self.inputs.is_empty() && self.server.prometheus.is_none()
    }

    /// `baseline` is the time that it is compared with.
    fn period(&self, now: &ZonedDateTime, baseline: Option<Span>) -> Result<Period> {
        let is_past = self.since.is_some() || self.until.is_some();
        let asked = times::span(self.since, self.until, now, 0.0)?;
        let is_all = self.since.is_some() || self.job.is_some() && self.is_this_node();
        let recent = if is_all { asked } else { Span { start: asked.end - RECENT, ..asked } };
        let is_watching = self.is_this_node() && (!is_past || self.watch.duration.is_some());
        let within = match baseline {
            _ if is_watching => None,
            _ if is_past => Some(asked),
            Some(baseline) => Some(Span { start: baseline.end, ..asked }),
            None => None,
        };
        Ok(Period { within, recent, is_watching })
    }

    fn read_baseline(&self, common: &Common, policy: &Policy, span: Span) -> Result<Timeline> {
        ensure!(
            !self.inputs.iter().any(|input| is_stream(input)),
            "--baseline reads the inputs twice, which a pipe does not allow: save it to a file"
        );
        let period = Period { within: Some(span), recent: span, is_watching: false };
        let uncovered = || {
            let (from, to) = (in_full(span.start), in_full(span.end));
            format!(
                "no host's counters were read twice from {from} to {to}: give --baseline a time that the inputs cover"
            )
        };
        let evidence = self.gather(common, policy, period)?;
        let timeline = evidence.finish(None).with_context(uncovered)?;
        let is_counted = |host: usize| timeline.ports[host].steps.iter().any(|it| it.seconds > 0.0);
        ensure!(timeline.hosts().any(is_counted), uncovered());
        Ok(timeline)
    }

    fn gather<'a>(
        &self,
        common: &Common,
        policy: &'a Policy,
        period: Period,
    ) -> Result<Evidence<'a>> {
        let Period { within, recent, is_watching } = period;
        let client = self.server.connect()?;
        let is_bound_by_size = memory::confine(self.most_memory());
        let mut evidence = Evidence::new(policy, within);
        evidence.builder.keeps_raw = self.html.is_some();
        if is_bound_by_size {
            evidence.for_more_memory =
                "the inputs take more than the limit of 1000 times their size: unpack them first";
        }
        for input in &self.inputs {
            evidence.add_path(input)?;
        }
        if let Some(client) = &client {
            let step = self.server.step.map(|step| step.as_secs_f64());
            evidence.add_named("Prometheus", |Evidence { builder, .. }| {
                // What it gave before it failed has been added.
                prometheus::read(client, recent, step, policy, builder).inspect_err(|_| {
                    builder.gaps.push(Gap::PartialAnswer { why: "a query failed".into() });
                })
            });
        }
        if is_watching {
            let watched = self.watch.run(common, policy)?;
            evidence.add_own(watched.before, Vec::new())?;
            evidence.add_own(watched.after, watched.queue_pairs.unwrap_or_default())?;
        }
        let default = common.root.join(history::DEFAULT_PATH);
        match &self.history {
            Some(path) => {
                evidence.add_named(&printable_path(path), |it| {
                    it.add_history(&HistoryFile::find(path)?.path, within)
                });
            }
            None if is_watching => {
                if let Err(error) = evidence.add_history(&default, Some(recent)) {
                    log::debug!("{error:#}");
                    let needs_root = File::open(&default)
                        .is_err_and(|error| error.kind() == ErrorKind::PermissionDenied);
                    evidence.builder.gaps.push(Gap::NoHistory { needs_root });
                }
            }
            None if self.is_this_node() => evidence.add_history(&default, Some(recent))?,
            None => {}
        }
        Ok(evidence)
    }
}
