use std::io::Write;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use roce_diagnose::detect::rdma_ports;
use roce_diagnose::findings_of;
use roce_model::host::QueuePair;
use roce_model::policy::Policy;
use roce_model::text::some_of;
use roce_model::{Finding, Meter, Window};

use super::arguments::{EPISODE_HOLD, Excluding, QueuePairs, duration};
use super::past::{Past, Replay};
use super::{Common, Out};
use crate::output::{FlowRecord, Format, PortRecord, QpRecord};
use crate::pipeline::Pipeline;
use crate::sources::Turn;
use crate::sources::nic::{self, Role, Sampler, Scope};
use crate::sys::clock::now;
use crate::sys::signals::{Stop, runtime};

#[derive(clap::Args)]
struct Sampling {
    /// Only the ports behind this interface, or of this RDMA device; may be a pattern
    #[arg(
        short,
        long = "interface",
        visible_alias = "device",
        value_name = "NAME",
        num_args = 1..,
        value_delimiter = ','
    )]
    interfaces: Vec<String>,
    /// Take one sample, and exit
    #[arg(long, conflicts_with = "duration")]
    once: bool,
    /// Time between samples [default: 1s]. With --since, `nic` gives totals for each such time
    #[arg(long, value_name = "TIME", value_parser = duration)]
    interval: Option<Duration>,
    /// Stop after this long [default: at Ctrl-C]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    duration: Option<Duration>,
    #[command(flatten)]
    excluding: Excluding,
}

impl Sampling {
    fn scope(&self, policy: &Policy) -> Scope {
        Scope {
            exclude: self.excluding.patterns(policy),
            only: self.interfaces.clone(),
            ..Scope::default()
        }
    }

    /// Calls `show` after each sample, and tells it which is the last.
    fn repeat(
        &self,
        pipeline: &mut Pipeline,
        out: &mut Out,
        mut show: impl FnMut(&mut Out, &Pipeline, Turn) -> Result<()>,
    ) -> Result<()> {
        let runtime = runtime()?;
        let mut stop = Stop::new(&runtime)?;
        let end = self.duration.map(|duration| Instant::now() + duration);
        let interval = self.interval.unwrap_or(Duration::from_secs(1));
        let mut turn = if self.once { Turn::Last } else { Turn::Look };
        pipeline.poll(turn)?;
        self.require_chosen_ports(pipeline)?;
        loop {
            show(out, pipeline, turn)?;
            out.out.flush()?;
            if turn == Turn::Last {
                return Ok(());
            }
            pipeline.release_finished();
            pipeline.take_news();
            let left =
                end.map_or(Duration::MAX, |end| end.saturating_duration_since(Instant::now()));
            // A last interval of next to nothing would give wild rates.
            let is_last = left < interval.mul_f64(1.2);
            let is_stopped = !stop.sleep(&runtime, if is_last { left } else { interval });
            if is_last || is_stopped {
                turn = Turn::Last;
            }
            pipeline.poll(turn)?;
        }
    }

    fn require_chosen_ports(&self, pipeline: &Pipeline) -> Result<()> {
        let others = pipeline.source::<nic::Nic>().map(nic::Nic::passed_over).unwrap_or_default();
        ensure!(
            !pipeline.ledger.ports.is_empty() || others.is_empty(),
            "no RDMA port is behind {}. There are: {}",
            some_of(&self.interfaces, 4),
            some_of(others, 24)
        );
        Ok(())
    }
}

fn pipeline_of(policy: Policy, sampler: Sampler) -> Result<Pipeline> {
    let mut pipeline = Pipeline::new(policy);
    pipeline.add(nic::Nic::watch(sampler, Role::Main)?);
    pipeline.follow_episodes(humantime::parse_duration(EPISODE_HOLD)?);
    Ok(pipeline)
}

fn no_ports(pipeline: &Pipeline) -> Vec<Finding> {
    let window = pipeline.ledger.without_traffic();
    findings_of(&window, &pipeline.policy, |kind| kind == rdma_ports::KIND)
}

/// Show the RDMA ports' own counters: throughput, CE, CNPs, loss and pauses
#[derive(clap::Args)]
#[command(after_help = "Examples:
  rocemark nic --duration 10s                rates, and then findings
  rocemark nic --since 03:00 --until 03:20   what happened last night
  rocemark nic --once --raw                  every counter, by the driver's name")]
pub struct Nic {
    #[command(flatten)]
    sampling: Sampling,
    /// Also show every counter under the driver's name for it
    #[arg(long, conflicts_with = "past")]
    raw: bool,
    #[command(flatten)]
    past: Past,
}

impl Nic {
    pub fn run(self, common: &Common) -> Result<ExitCode> {
        let policy = common.policy()?;
        if self.past.is_asked() {
            let scope = self.sampling.scope(&policy);
            self.past.print(common, policy, scope, |replay, out| {
                replay.show_ports(out, self.sampling.interval)
            })?;
            return Ok(ExitCode::SUCCESS);
        }
        let sampler = Sampler::new(common.root()?, self.sampling.scope(&policy));
        let mut pipeline = pipeline_of(policy, sampler)?;
        let mut is_first = true;
        let show = |out: &mut Out, pipeline: &Pipeline, turn| {
            self.show_ports(out, &pipeline.ledger.ports)?;
            // This comes at once, as there would be nothing else to look at.
            if std::mem::take(&mut is_first) {
                out.findings(&no_ports(pipeline))?;
            }
            if turn == Turn::Last {
                let mut verdict = pipeline.verdict();
                verdict.findings.retain(|finding| finding.kind != rdma_ports::KIND);
                out.verdict(&verdict)?;
            }
            Ok(())
        };
        common.print(|out| self.sampling.repeat(&mut pipeline, out, show))?;
        Ok(ExitCode::SUCCESS)
    }

    fn show_ports(&self, out: &mut Out, ports: &[Meter]) -> Result<()> {
        match ports.first() {
            Some(first) if first.step_time.is_zero() => {
                out.heading("Counts so far (? is not reported):")?
            }
            Some(_) => out.heading("Each second:")?,
            None => {}
        }
        out.rows(ports.iter().map(|meter| PortRecord::new(meter, now(), self.raw)))?;
        if self.raw && out.format == Format::Table {
            for Meter { port, raw, .. } in ports {
                for (name, value) in raw {
                    out.say(&format!("{} {name} {value}", port.name()))?;
                }
            }
        }
        Ok(())
    }
}

/// Show queue pairs with their process, peer and traffic class
#[derive(clap::Args)]
#[command(
    after_help = "The class is known for queue pairs that are connected while this runs: start it before the job.
Those made through DEVX (UCX, NVSHMEM) are missed altogether, and UD ones have no class of their own.

Examples:
  sudo rocemark qps
  sudo rocemark qps --qp-counters-pid 4121
  rocemark qps --since 2h"
)]
pub struct Qps {
    #[command(flatten)]
    sampling: Sampling,
    #[command(flatten)]
    queue_pairs: QueuePairs,
    #[command(flatten)]
    past: Past,
}

impl Qps {
    pub fn run(self, common: &Common) -> Result<ExitCode> {
        let policy = common.policy()?;
        if self.past.is_asked() {
            let scope = self.sampling.scope(&policy);
            self.past.print(common, policy, scope, Replay::show_queue_pairs)?;
            return Ok(ExitCode::SUCCESS);
        }
        let sampler =
            self.queue_pairs.sampler(common, self.sampling.scope(&policy), !self.sampling.once)?;
        let mut pipeline = pipeline_of(policy, sampler)?;
        let mut shown = Shown::default();
        common.print(|out| {
            self.sampling.repeat(&mut pipeline, out, |out, pipeline, turn| {
                shown.update(out, pipeline, turn)
            })?;
            Ok(out.say(
                "Not seen: queue pairs made through DEVX. No class (?): UD, and those connected \
                 before this command started.",
            )?)
        })?;
        Ok(ExitCode::SUCCESS)
    }
}

/// What `qps` has printed, so that it prints only what changes.
#[derive(Default)]
struct Shown {
    queue_pairs: Option<Vec<QueuePair>>,
    findings: Vec<Finding>,
}

impl Shown {
    fn update(&mut self, out: &mut Out, pipeline: &Pipeline, turn: Turn) -> Result<()> {
        let ledger = &pipeline.ledger;
        if self.queue_pairs.is_none() {
            if ledger.queue_pairs.is_none() && !ledger.ports.is_empty() {
                log::warn!(
                    "queue pairs are unknown: RDMA netlink lists those of the running kernel only"
                );
            }
            out.findings(&no_ports(pipeline))?;
        }
        let queue_pairs = ledger.queue_pairs();
        if self.queue_pairs.as_deref() != Some(queue_pairs) {
            out.rows(queue_pairs.iter().map(|qp| QpRecord::new(qp, now())))?;
            self.queue_pairs = Some(queue_pairs.to_vec());
        }
        for flow in ledger.flows() {
            out.json(&FlowRecord::new(flow, now()))?;
        }
        let findings = pipeline.queue_pair_findings();
        let mut news = findings.clone();
        news.retain(|finding| !self.findings.contains(finding));
        self.findings = findings;
        if turn == Turn::Last {
            let flows = ledger.live.with_remembered().collect();
            news.extend(roce_diagnose::findings(
                &Window { flows, ..Window::default() },
                &pipeline.policy,
            ));
        }
        Ok(out.findings(&news)?)
    }
}
