use std::fs::File;
use std::io::BufWriter;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use roce_common::key::Direction;
use roce_model::policy::{Mode, Policy};
use roce_model::text::printable_path;
use serde_json::json;

use super::{Common, Out, now};
use crate::enforce::datapath::{Attachment, Request};
use crate::monitor::Monitor;
use crate::output::Selection;
use crate::synth::{self, Fabric, Scenario, Sent};

/// Show the real programs at work on generated traffic, in private network namespaces
#[derive(clap::Args)]
#[command(after_help = "Examples:
  sudo rocemark demo
  sudo rocemark demo --scenario lossy
  rocemark demo --save incast.pcap && rocemark read incast.pcap")]
pub struct Demo {
    /// What goes wrong
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    scenario: Scenario,
    /// Also write the RoCE traffic as a capture; this part needs no privilege
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
}

impl Demo {
    pub fn run(self, common: &Common) -> Result<ExitCode> {
        // The traffic is made for the default policy, whatever the site's is.
        let policy = if common.policy.is_some() { common.policy()? } else { Policy::default() };
        let frames = self.scenario.frames();
        if let Some(path) = &self.save {
            let start = std::time::UNIX_EPOCH.elapsed()?.as_secs() * 1_000_000_000;
            let timed = frames.iter().map(|sent| (start + sent.time_ns, sent.frame.build()));
            let written = File::create(path)
                .and_then(|file| synth::write_pcap(BufWriter::new(file), 65_535, timed));
            written.with_context(|| format!("cannot write {}", printable_path(path)))?;
            if Fabric::require_privilege().is_err() {
                log::info!(
                    "saved {}; run as root to see the BPF programs at work too",
                    printable_path(path)
                );
                return Ok(ExitCode::SUCCESS);
            }
        }
        let fabric = Fabric::new()?;
        common.print(|out| {
            out.say(
                "The RoCE traffic here is generated, CE marks and CNPs included. The TCP flow, \
                 the kernel and the BPF programs are real. Nothing outside two private network \
                 namespaces is touched.",
            )?;
            out.say("")?;
            let [before] = pass(&fabric, &frames, &policy, [(Fabric::RECEIVER, Mode::Observe)])?;
            show(out, "observe", "1. Observing at the receivers", &before, Direction::Ingress)?;
            let [sent, after] = pass(
                &fabric,
                &frames,
                &policy,
                [(Fabric::SENDER, Mode::Rewrite), (Fabric::RECEIVER, Mode::Observe)],
            )?;
            show(
                out,
                "rewrite",
                "2. The same traffic, with --mode rewrite at the senders",
                &sent,
                Direction::Egress,
            )?;
            show(out, "after", "3. What the receivers get now", &after, Direction::Ingress)?;
            let totals = before.totals();
            let findings = before.findings(&totals);
            out.heading(if findings.is_empty() {
                "No findings in step 1: this traffic is healthy."
            } else {
                "Findings from step 1"
            })?;
            Ok(out.conclude(&totals, Some(0), &findings)?)
        })?;
        Ok(ExitCode::SUCCESS)
    }
}

/// Sends the traffic once, with the programs on the given ends.
fn pass<const N: usize>(
    fabric: &Fabric,
    frames: &[Sent],
    policy: &Policy,
    ends: [(&str, Mode); N],
) -> Result<[Monitor; N]> {
    let mut attachments = Vec::new();
    for (end, mode) in ends {
        attachments.push(fabric.at(end, || {
            Attachment::start(Request {
                max_flows: Some(1024),
                ..Request::new(&[end], policy.clone(), mode)
            })
        })?);
    }
    fabric.send(frames)?;
    fabric.transfer_by_tcp()?;
    let mut monitors = ends.map(|_| Monitor::default());
    for (monitor, mut attachment) in monitors.iter_mut().zip(attachments) {
        attachment.stop()?;
        *monitor = Monitor::new(policy.clone(), Some(attachment.view()?));
        monitor.finish()?;
    }
    Ok(monitors)
}

/// A table shows the data's direction only, as it names the feedback in its own columns.
fn show(out: &mut Out, phase: &str, title: &str, monitor: &Monitor, data: Direction) -> Result<()> {
    out.heading(title)?;
    out.json(&json!({ "type": "phase", "name": phase }))?;
    let is_table = out.format == crate::output::Format::Table;
    let flows =
        monitor.flows().iter().filter(|flow| !is_table || flow.key.scope.direction() == Some(data));
    Ok(out.flows(
        flows,
        &Selection { sort: roce_model::flows::SortKey::Address, ..Selection::default() },
        now(),
    )?)
}
