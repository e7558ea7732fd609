use std::process::ExitCode;

use anyhow::Result;
use roce_diagnose::detect::rdma_ports;
use roce_model::Meter;

use super::past::Past;
use super::sampling::{Sampling, no_ports, pipeline_of};
use super::{Common, Out};
use crate::output::{Format, PortRecord};
use crate::pipeline::Pipeline;
use crate::sources::Turn;
use crate::sources::nic::Sampler;
use crate::sys::clock::now;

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
                out.heading("Counts so far (? is not reported):")?;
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
