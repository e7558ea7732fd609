use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use roce_audit::host::tos_as_dscp;
use roce_enforce::counter_sets::QpSelection;
use roce_formats::bundle;
use roce_formats::inputs::{self, Input};
use roce_formats::snapshots::MAX_SNAPSHOT_BYTES;
use roce_linux::clock::now;
use roce_model::host::QueuePair;
use roce_model::policy::Policy;
use roce_model::text::printable_path;
use roce_model::{Finding, Turn, Window};

use super::arguments::{Pinned, QueuePairs};
use super::past::Past;
use super::sampling::{Sampling, no_ports, pipeline_of};
use super::{Common, Out, flows};
use crate::output::{FlowRecord, JobRecord, QpRecord, ce_notes};
use crate::pipeline::Pipeline;
use crate::sources::nic::{Nic, RecordSource};

pub const TO_COUNT_CE: &str = "`rocemark qps --qp-counters auto`";

/// Show queue pairs with their job, peer, traffic class, rate and share of CE
#[derive(clap::Args)]
#[command(
    after_help = "The class is known for queue pairs that connected after `rocemark attach --rdma`, or while this runs.

Examples:
  sudo rocemark qps --once
  sudo rocemark qps --by job
  sudo rocemark qps --qp-counters auto
  sudo rocemark qps --qp-counters-pid 4121
  rocemark qps --since 2h
  rocemark qps node17.tar.gz"
)]
pub struct Qps {
    /// A bundle, for the queue pairs that its node had when it was made
    #[arg(value_name = "FILE", conflicts_with_all = ["past", "duration"])]
    file: Option<PathBuf>,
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
        if let Some(file) = &self.file {
            return self.read_bundle(file, common);
        }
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
        let counters = self.queue_pairs.counters();
        if self.sampling.once {
            look_ahead(&mut pipeline, counters)?;
        }
        let turn_on = if counters.is_none() { Some(TO_COUNT_CE) } else { None };
        let mut shown = Shown { by: self.by, turn_on, ..Shown::default() };
        common.print(|out| {
            self.sampling.repeat(&mut pipeline, out, |out, pipeline, turn| {
                shown.update(out, pipeline, turn)
            })?;
            Ok(out.say(&why_no_class(&pipeline))?)
        })?;
        Ok(ExitCode::SUCCESS)
    }

    fn read_bundle(&self, file: &Path, common: &Common) -> Result<ExitCode> {
        let (name, policy) = (printable_path(file), common.policy()?);
        let mut bundle = match inputs::open(file, MAX_SNAPSHOT_BYTES)? {
            Input::Archive(archive) => bundle::BundleContents::read(&name, archive)?,
            other => return Err(other.refusal(file, "a bundle")),
        };
        let manifest = bundle.manifest().with_context(|| format!("cannot use {name}"))?;
        ensure!(
            !manifest.lacks.iter().any(|lack| lack == bundle::NO_QUEUE_PAIRS),
            "{name} lacks {}: make it on the node itself, without --root",
            bundle::NO_QUEUE_PAIRS
        );
        let chosen = self.sampling.scope(&policy).ports;
        let mut ports = bundle.snapshots.pop().unwrap_or_default().ports;
        ports.retain(|port| chosen.chooses(port));
        let mut listed = manifest.queue_pairs(&chosen, None);
        listed.retain(|qp| {
            chosen.only.is_empty() || ports.iter().any(|port| *port.device == *qp.device)
        });
        let window = Window { queue_pairs: listed.iter().collect(), ..Window::default() };
        let findings = roce_diagnose::findings(&window, &policy);
        common.print(|out| {
            match self.by {
                Some(Grouping::Job) => out.rows(
                    JobRecord::of(listed.iter(), &policy).iter().map(|job| job.at(manifest.time())),
                )?,
                None => out.rows(listed.iter().map(|qp| QpRecord::new(qp, manifest.time())))?,
            }
            if listed.is_empty() {
                out.say("There was no queue pair on these ports when the bundle was made.")?;
            }
            Ok(out.findings(&findings)?)
        })?;
        Ok(ExitCode::SUCCESS)
    }
}

/// A rate takes two samples. `auto` takes one more, as it binds once it has seen marks arrive.
fn look_ahead(pipeline: &mut Pipeline, counters: Option<QpSelection>) -> Result<()> {
    let looks = if counters.is_some_and(|counters| counters.most.is_none()) { 2 } else { 1 };
    for _ in 0..looks {
        pipeline.poll(Turn::Look)?;
        if pipeline.ledger.queue_pairs().iter().any(QueuePair::is_flow) {
            std::thread::sleep(flows::PAUSE);
        }
    }
    Ok(())
}

fn why_no_class(pipeline: &Pipeline) -> String {
    let mut text = String::from(if pipeline.sources.nic.as_ref().is_some_and(Nic::has_record) {
        "No class (?): UD and DC, which have one for each address; and those that are not \
         connected, are the kernel's, were made before the verbs kprobe or a fork, or that \
         `rocemark status` counts as missed."
    } else {
        "No class (?): UD, and those connected before this command started. Not seen: DEVX. \
         `rocemark attach` records all that connect from then on, for root."
    });
    let ports = pipeline.ledger.nic_ports().map(|meter| &*meter.port);
    if let Some(finding) = tos_as_dscp::check(&ports.collect::<Vec<_>>(), &pipeline.policy) {
        text += &format!(" None on {}: {}.", finding.subject, tos_as_dscp::CAUSE);
    }
    text
}

/// What `qps` has printed, so that it prints only what changes.
#[derive(Default)]
struct Shown {
    by: Option<Grouping>,
    /// See [`ce_notes`].
    turn_on: Option<&'static str>,
    notes: Vec<String>,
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
                Some(Grouping::Job) => self.show_jobs(out, queue_pairs, &pipeline.policy)?,
                None => out.rows(queue_pairs.iter().map(|qp| QpRecord::new(qp, now())))?,
            }
            self.queue_pairs = Some(queue_pairs.to_vec());
            let notes = ce_notes(&Vec::from_iter(queue_pairs), self.turn_on);
            if notes != self.notes {
                notes.iter().try_for_each(|note| out.say(note))?;
                self.notes = notes;
            }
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

    fn show_jobs(
        &mut self,
        out: &mut Out,
        queue_pairs: &[QueuePair],
        policy: &Policy,
    ) -> Result<()> {
        let jobs = JobRecord::of(queue_pairs.iter().filter(|qp| !qp.is_closed()), policy);
        if self.jobs.as_ref() != Some(&jobs) {
            out.rows(jobs.iter().map(|job| job.at(now())))?;
            self.jobs = Some(jobs);
        }
        Ok(())
    }
}
