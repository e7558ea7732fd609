use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use roce_audit::host::lost_rails;
use roce_diagnose::detect::rdma_ports;
use roce_formats::counter_dump;
use roce_linux::clock::now;
use roce_linux::host::counters::Extent;
use roce_linux::nldev::DEVICES;
use roce_model::policy::Policy;
use roce_model::text::printable_path;
use roce_model::{Meter, Turn};

use super::past::Past;
use super::sampling::{Sampling, no_ports, pipeline_of};
use super::{Common, Out};
use crate::output::{Format, PortRecord, Rails};
use crate::pipeline::Pipeline;
use crate::sources::nic::{NicScope, Sampler};

/// Show the RDMA ports' own counters: throughput, CE, CNPs, loss and pauses
#[derive(clap::Args)]
#[command(after_help = "Examples:
  rocemark nic --duration 10s                rates, and then findings
  rocemark nic --since 03:00 --until 03:20   what happened last night
  rocemark nic --once --raw                  every counter, by the driver's name
  rocemark nic node17.tar.gz                 the seconds in which a bundle was made
  rocemark nic ticket.txt                    pasted `ethtool -S` or `rdma statistic`")]
pub struct Nic {
    /// A bundle, a snapshot, counters saved as text or an unpacked sos report; or two such files. Two texts need the --interval between them
    #[arg(value_name = "FILE", num_args = ..=2, conflicts_with_all = ["past", "duration"])]
    files: Vec<PathBuf>,
    #[command(flatten)]
    sampling: Sampling,
    /// Also show every counter under the driver's name for it
    #[arg(long, conflicts_with = "past")]
    raw: bool,
    #[command(flatten)]
    past: Past,
}

impl Nic {
    pub fn run(mut self, common: &Common) -> Result<ExitCode> {
        let policy = common.policy()?;
        let root = common.root()?;
        if self.files.is_empty()
            && !root.exists(DEVICES)
            && counter_dump::is_sos_report(&root.path(""))
        {
            self.files.push(root.path(""));
        }
        if self.past.is_asked() {
            let scope = self.sampling.scope(&policy);
            self.past.print(common, policy, scope, |replay, out| {
                replay.show_ports(out, self.sampling.interval)
            })?;
            return Ok(ExitCode::SUCCESS);
        }
        if !self.files.is_empty() {
            return self.read_files(common, policy);
        }
        let extent = if self.raw { Extent::All } else { Extent::Useful };
        let sampler = Sampler::new(root, NicScope { extent, ..self.sampling.scope(&policy) });
        let mut pipeline = pipeline_of(policy, sampler)?;
        let mut is_first = true;
        let mut rails = Rails::default();
        let show = |out: &mut Out, pipeline: &Pipeline, turn| {
            self.show_ports(out, &pipeline.ledger.ports)?;
            rails.note(&pipeline.ledger.ports);
            // A lack of ports is reported on the first turn, as the output would otherwise stay
            // empty.
            if std::mem::take(&mut is_first) {
                out.findings(&no_ports(pipeline))?;
            }
            if turn == Turn::Last {
                out.ports_in_all(&pipeline.ledger.ports, &rails)?;
                let mut verdict = pipeline.verdict();
                verdict.findings.retain(|finding| finding.kind != rdma_ports::KIND);
                let host = pipeline.ledger.host.as_ref();
                if let Some(lost) = host.and_then(|host| lost_rails(host, &pipeline.policy)) {
                    verdict.findings.insert(0, lost);
                    verdict.all_clear = None;
                }
                out.verdict(&verdict)?;
            }
            Ok(())
        };
        common.print(|out| self.sampling.repeat(&mut pipeline, out, show))?;
        Ok(ExitCode::SUCCESS)
    }

    fn read_files(&self, common: &Common, policy: Policy) -> Result<ExitCode> {
        let scope = self.sampling.scope(&policy);
        let mut readings = Vec::new();
        for file in &self.files {
            for mut saved in counter_dump::read(file)? {
                saved.ports.retain(|(port, _)| scope.ports.chooses(port));
                ensure!(
                    !saved.ports.is_empty(),
                    "{} has none of the chosen ports",
                    printable_path(file)
                );
                readings.push(saved);
            }
        }
        // Of two bundles, it is the time from the first snapshot of one to the last of the other.
        readings.drain(1..readings.len().saturating_sub(1).max(1));
        ensure!(
            !matches!(&readings[..], [first, last] if first.is_of_another_host(last)),
            "the two files are of different hosts: give one at a time, or both to `rocemark why`"
        );
        let interval = match Vec::from_iter(readings.iter().map(|saved| saved.time))[..] {
            [Some(first), Some(last)] => {
                let interval =
                    Duration::try_from_secs_f64(last - first).ok().filter(|it| !it.is_zero());
                self.sampling.interval.or(interval).context(
                    "the second file is not later than the first: give the earlier one first",
                )?
            }
            [_, _] => self.sampling.interval.context(
                "say how far apart the two were saved, as in --interval 60s. A guess changes only \
                 rates and the shares of time in pause",
            )?,
            _ => Duration::ZERO,
        };
        let mut pipeline = Pipeline::new(policy);
        pipeline.ledger.lacks_ports = !scope.ports.only.is_empty();
        for saved in readings {
            pipeline.ledger.read_nic_ports(saved.ports.into_iter(), interval);
        }
        let ports = &pipeline.ledger.ports;
        if self.files.len() == 2 {
            ensure!(
                ports.iter().all(|meter| meter.readings == 2),
                "the two files are not of the same ports: save both with the same command"
            );
            ensure!(
                ports.iter().all(Meter::has_whole_step),
                "counters of the second file are lower than the first's, or the first lacks them: give \
                 the earlier one first, and unfiltered. After a restart of the driver, give the later one alone"
            );
        }
        common.print(|out| {
            self.show_ports(out, ports)?;
            out.ports_in_all(ports, &Rails::default())?;
            Ok(out.verdict(&pipeline.verdict())?)
        })?;
        Ok(ExitCode::SUCCESS)
    }

    fn show_ports(&self, out: &mut Out, ports: &[Meter]) -> Result<()> {
        match ports.iter().max_by_key(|meter| meter.step_time) {
            Some(first) if first.step_time.is_zero() => {
                out.heading("Counts so far (? is not reported):")?;
            }
            Some(_) if !self.files.is_empty() => out.heading("Each second:")?,
            Some(_) => {
                let clock = humantime::format_rfc3339_seconds(SystemTime::now());
                out.heading(&format!("{clock}  Each second:"))?;
            }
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
