use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use roce_common::key::Direction;
use roce_diagnose::explain::Answer;
use roce_enforce::datapath::{AttachRequest, Attachment, Inspection};
use roce_formats::inputs::Location;
use roce_linux::clock::now;
use roce_model::Turn;
use roce_model::flows::{Flow, SortKey};
use roce_model::policy::{Mode, Policy};
use roce_model::text::printable_path;
use serde_json::json;

use super::{Common, Out};
use crate::output::{Format, Selection};
use crate::pipeline::{Pipeline, Verdict};
use crate::sources::bpf::Bpf;
use crate::sources::evidence::Evidence;
use crate::synth::{self, Fabric, Scenario, Sent};

/// Show the real programs at work on generated traffic, in private network namespaces
#[derive(clap::Args)]
#[command(after_help = "Examples:
  sudo rocemark demo
  sudo rocemark demo --scenario slow-receiver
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
        let start = std::time::UNIX_EPOCH.elapsed()?.as_secs();
        let mut capture = Vec::new();
        let timed =
            frames.iter().map(|sent| (start * 1_000_000_000 + sent.time_ns, sent.frame.build()));
        synth::write_pcap(&mut capture, 65_535, timed)?;
        if let Some(path) = &self.save {
            std::fs::write(path, &capture)
                .with_context(|| format!("cannot write {}", printable_path(path)))?;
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
            show(
                out,
                "observe",
                "1. Observing at the receivers",
                &before,
                Direction::Ingress,
                None,
            )?;
            let [sent, after] = pass(
                &fabric,
                &frames,
                &policy,
                [(Fabric::SENDER, Mode::Rewrite), (Fabric::RECEIVER, Mode::Observe)],
            )?;
            let rewrites = sent.totals().summary().rewritten > 0;
            if rewrites || out.format != Format::Table {
                let title = "2. What --mode rewrite at the senders changes in the same traffic";
                show(out, "rewrite", title, &sent, Direction::Egress, Some(&sent))?;
                let title = "3. What the receivers get of that now";
                show(out, "after", title, &after, Direction::Ingress, Some(&sent))?;
            } else {
                out.heading(
                    "2 and 3. All of it is in its class, so --mode rewrite changes nothing.",
                )?;
            }
            let verdict = before.verdict();
            out.heading(if verdict.findings.is_empty() {
                "No findings in step 1: the packets alone show nothing wrong."
            } else {
                "Findings from step 1"
            })?;
            if out.format == Format::Json {
                self.show_why(out, &capture, start, &policy)?;
            }
            out.conclude(&Verdict { all_clear: None, ..verdict }, Some(0))?;
            if out.format == Format::Table {
                out.say("")?;
                out.heading(
                    "4. `rocemark why`, on that traffic and on generated tables of the switches",
                )?;
                self.show_why(out, &capture, start, &policy)?;
            }
            Ok(())
        })?;
        Ok(ExitCode::SUCCESS)
    }

    fn show_why(
        &self,
        out: &mut Out,
        mut capture: &[u8],
        start: u64,
        policy: &Policy,
    ) -> Result<()> {
        let mut evidence = Evidence::new(policy, None);
        evidence.add("the traffic", &mut capture, Location::Packed(0))?;
        for table in [Some(self.scenario.links()), self.scenario.counters(start as f64)]
            .into_iter()
            .flatten()
        {
            evidence.add("a table", &mut table.as_bytes(), Location::Packed(0))?;
        }
        let (timeline, answer) = evidence.explain(None, None)?;
        // The other findings were printed already, and inputs that the demo does not make are not
        // worth listing as missing.
        let answer = Answer { others: Vec::new(), gaps: Vec::new(), ..answer };
        Ok(out.answer(&timeline, &answer, false)?)
    }
}

/// Sends the traffic once, with the programs on the given ends.
fn pass<const N: usize>(
    fabric: &Fabric,
    frames: &[Sent],
    policy: &Policy,
    ends: [(&str, Mode); N],
) -> Result<[Pipeline; N]> {
    let mut attachments = Vec::new();
    for (end, mode) in ends {
        attachments.push(fabric.at(end, || {
            Attachment::start(AttachRequest {
                max_flows: Some(1024),
                ..AttachRequest::new(&[end], policy.clone(), mode)
            })
        })?);
    }
    fabric.send(frames)?;
    fabric.transfer_by_tcp()?;
    let mut pipelines = ends.map(|_| Pipeline::new(policy.clone()));
    for (pipeline, mut attachment) in pipelines.iter_mut().zip(attachments) {
        attachment.stop()?;
        pipeline.sources.bpf = Some(Bpf::new(attachment.view()?, Inspection::default()));
        pipeline.poll(Turn::Last)?;
    }
    Ok(pipelines)
}

/// A table shows the data's direction only, as it names the feedback in its own columns. With
/// `rewriter`, it shows only the flows which that has changed.
fn show(
    out: &mut Out,
    phase: &str,
    title: &str,
    pipeline: &Pipeline,
    data: Direction,
    rewriter: Option<&Pipeline>,
) -> Result<()> {
    out.heading(title)?;
    out.json(&json!({ "type": "phase", "name": phase }))?;
    let is_table = out.format == Format::Table;
    let is_changed = |flow: &Flow| {
        let is_it = |sent: &Flow| (sent.hosts(), sent.key.id) == (flow.hosts(), flow.key.id);
        rewriter.is_none_or(|rewriter| {
            rewriter.ledger.flows().any(|sent| is_it(sent) && sent.counts().rewritten() > 0)
        })
    };
    let flows = pipeline
        .ledger
        .flows()
        .filter(|flow| !is_table || flow.key.scope.direction() == Some(data) && is_changed(flow));
    Ok(out.flows(flows, &Selection { sort: SortKey::Address, ..Selection::default() }, now())?)
}
