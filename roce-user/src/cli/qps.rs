use std::process::ExitCode;

use anyhow::Result;
use roce_model::host::QueuePair;
use roce_model::{Finding, Window};

use super::arguments::{Pinned, QueuePairs};
use super::past::Past;
use super::sampling::{Sampling, no_ports, pipeline_of};
use super::{Common, Out};
use crate::output::{FlowRecord, JobRecord, QpRecord};
use crate::pipeline::Pipeline;
use crate::sources::Turn;
use crate::sources::nic::{Nic, RecordSource};
use crate::sys::clock::now;

/// Show queue pairs with their job, process, peer and traffic class
#[derive(clap::Args)]
#[command(
    after_help = "The class is known for queue pairs that connected after `rocemark attach --rdma`, or while this runs.

Examples:
  sudo rocemark qps --once
  sudo rocemark qps --by job
  sudo rocemark qps --qp-counters-pid 4121
  rocemark qps --since 2h"
)]
pub struct Qps {
    #[command(flatten)]
    sampling: Sampling,
    /// One line for each job; a process that is in none stands for itself, or for its pod
    #[arg(long, value_enum, value_name = "WHAT", ignore_case = true)]
    by: Option<Grouping>,
    #[command(flatten)]
    pinned: Pinned,
    #[command(flatten)]
    queue_pairs: QueuePairs,
    #[command(flatten)]
    past: Past,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Grouping {
    Job,
}

impl Qps {
    pub fn run(self, common: &Common) -> Result<ExitCode> {
        let policy = self.pinned.policy_of_queue_pairs(common)?;
        let scope = self.sampling.scope(&policy);
        if self.past.is_asked() {
            self.past.print(common, policy, scope, |replay, out| {
                replay.show_queue_pairs(out, self.by)
            })?;
            return Ok(ExitCode::SUCCESS);
        }
        let record = RecordSource::Pinned(self.pinned.pins());
        let sampler = self.queue_pairs.sampler(common, scope, record, !self.sampling.once)?;
        let mut pipeline = pipeline_of(policy, sampler)?;
        let mut shown = Shown { by: self.by, ..Shown::default() };
        common.print(|out| {
            self.sampling.repeat(&mut pipeline, out, |out, pipeline, turn| {
                shown.update(out, pipeline, turn)
            })?;
            Ok(out.say(if pipeline.source().is_some_and(Nic::has_record) {
                "No class (?): UD and DC, which have one for each address; and those that are not \
                 connected, are the kernel's, or were made before the verbs probe or a fork."
            } else {
                "No class (?): UD, and those connected before this command started. Not seen: \
                 DEVX. `rocemark attach --rdma` records all that connect from then on, for root."
            })?)
        })?;
        Ok(ExitCode::SUCCESS)
    }
}

/// What `qps` has printed, so that it prints only what changes.
#[derive(Default)]
struct Shown {
    by: Option<Grouping>,
    queue_pairs: Option<Vec<QueuePair>>,
    jobs: Option<Vec<JobRecord>>,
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
            match self.by {
                Some(Grouping::Job) => self.show_jobs(out, queue_pairs)?,
                None => out.rows(queue_pairs.iter().map(|qp| QpRecord::new(qp, now())))?,
            }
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

    fn show_jobs(&mut self, out: &mut Out, queue_pairs: &[QueuePair]) -> Result<()> {
        let jobs = JobRecord::of(queue_pairs.iter().filter(|qp| !qp.is_closed()));
        if self.jobs.as_ref() != Some(&jobs) {
            out.rows(jobs.iter().map(|job| job.at(now())))?;
            self.jobs = Some(jobs);
        }
        Ok(())
    }
}
