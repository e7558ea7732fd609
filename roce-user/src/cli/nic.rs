use std::io::Write;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use roce_model::Finding;
use roce_model::policy::Policy;
use roce_model::text::some_of;

use super::arguments::{Excluding, QueuePairs, duration};
use super::signals::{Stop, runtime};
use super::{Common, Out, now};
use crate::checks;
use crate::checks::nic::{all_clear, blind_spots, check_ports, no_ports};
use crate::output::{FlowRecord, Format, PortRecord, QpRecord};
use crate::sources::nic::{Sample, Sampler, Scope};
use crate::sys::Background;

const PATIENCE: Duration = Duration::from_secs(10);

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
    /// Time between samples
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = duration)]
    interval: Duration,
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

    /// Calls `show` for each sample, and tells it which is the last.
    fn repeat(
        &self,
        mut sampler: Sampler,
        out: &mut Out,
        mut show: impl FnMut(&mut Out, &Sample, bool) -> Result<()>,
    ) -> Result<()> {
        let runtime = runtime()?;
        let mut stop = Stop::new(&runtime)?;
        let mut background = Background::spawn(move || sampler.sample())?;
        let (end, mut is_last) =
            (self.duration.map(|duration| Instant::now() + duration), self.once);
        let mut is_first = true;
        loop {
            background.refresh(PATIENCE);
            let Some((sample, _)) = background.latest().filter(|(_, age)| *age < PATIENCE) else {
                bail!(
                    "a driver has not answered for {PATIENCE:?}: see dmesg, and leave its \
                     device out with --exclude"
                );
            };
            if std::mem::take(&mut is_first)
                && sample.ports.is_empty()
                && !sample.passed_over.is_empty()
            {
                bail!(
                    "no RDMA port is behind {}. There are: {}",
                    some_of(&self.interfaces, 4),
                    some_of(&sample.passed_over, 24)
                );
            }
            show(out, sample, is_last)?;
            out.out.flush()?;
            if is_last {
                return Ok(());
            }
            let left =
                end.map_or(Duration::MAX, |end| end.saturating_duration_since(Instant::now()));
            // A last interval of next to nothing would give wild rates.
            is_last = !stop.sleep(
                &runtime,
                if left < self.interval.mul_f64(1.2) { left } else { self.interval },
            ) || left < self.interval.mul_f64(1.2);
        }
    }
}

/// Show the RDMA ports' own counters: throughput, CE, CNPs, loss and pauses
#[derive(clap::Args)]
#[command(after_help = "Examples:
  rocemark nic --duration 10s      rates, and then findings
  rocemark nic --once --raw        every counter, by the driver's name")]
pub struct Nic {
    #[command(flatten)]
    sampling: Sampling,
    /// Also show every counter under the driver's name for it
    #[arg(long)]
    raw: bool,
}

impl Nic {
    pub fn run(self, common: &Common) -> Result<ExitCode> {
        let policy = common.policy()?;
        let sampler = Sampler::new(common.root()?, self.sampling.scope(&policy));
        let mut is_first = true;
        let show = |out: &mut Out, sample: &Sample, is_last| {
            if let Some(first) = sample.ports.first() {
                out.heading(if first.step_time.is_zero() {
                    "Counts so far (? is not reported):"
                } else {
                    "Each second:"
                })?;
            }
            out.rows(sample.ports.iter().map(|meter| PortRecord::new(meter, now(), self.raw)))?;
            for port in sample
                .ports
                .iter()
                .map(|meter| &meter.port)
                .filter(|_| self.raw && common.format == Format::Table)
            {
                port.counters.iter().try_for_each(|(name, value)| {
                    out.say(&format!("{} {name} {value}", port.name()))
                })?;
            }
            if is_last {
                let findings = [check_ports(sample, &policy), blind_spots(sample)].concat();
                out.findings(&findings)?;
                if findings.is_empty()
                    && let Some(text) = all_clear(sample)
                {
                    out.say(&text)?;
                }
            }
            // This comes at once, as there would be nothing else to look at.
            Ok(out
                .findings(no_ports(sample).filter(|_| std::mem::take(&mut is_first)).as_slice())?)
        };
        common.print(|out| self.sampling.repeat(sampler, out, show))?;
        Ok(ExitCode::SUCCESS)
    }
}

/// Show queue pairs with their process, peer and traffic class
#[derive(clap::Args)]
#[command(
    after_help = "The class is known for queue pairs that are connected while this runs: start it before the job.
Those made through DEVX (UCX, NVSHMEM) are missed altogether, and UD ones have no class of their own.

Examples:
  sudo rocemark qps
  sudo rocemark qps --qp-counters-pid 4121"
)]
pub struct Qps {
    #[command(flatten)]
    sampling: Sampling,
    #[command(flatten)]
    queue_pairs: QueuePairs,
}

impl Qps {
    pub fn run(self, common: &Common) -> Result<ExitCode> {
        let policy = common.policy()?;
        let sampler =
            self.queue_pairs.sampler(common, self.sampling.scope(&policy), !self.sampling.once)?;
        let (mut shown, mut told): (Option<Vec<_>>, Vec<Finding>) = (None, Vec::new());
        let show = |out: &mut Out, sample: &Sample, is_last| {
            let queue_pairs = sample.queue_pairs.clone().unwrap_or_default();
            if shown.is_none() && sample.queue_pairs.is_none() && !sample.ports.is_empty() {
                log::warn!(
                    "queue pairs are unknown: RDMA netlink lists those of the running kernel only"
                );
            }
            if shown.as_ref() != Some(&queue_pairs) {
                out.rows(queue_pairs.iter().map(|qp| QpRecord::new(qp, now())))?;
            }
            FlowRecord::of_nic(&queue_pairs, now(), is_last)
                .iter()
                .try_for_each(|flow| out.json(flow))?;
            let mut findings = checks::queue_pairs::check(&queue_pairs, &policy);
            findings.extend(no_ports(sample));
            out.findings(
                &findings
                    .iter()
                    .filter(|finding| !told.contains(finding))
                    .cloned()
                    .collect::<Vec<_>>(),
            )?;
            (shown, told) = (Some(queue_pairs), findings);
            Ok(())
        };
        common.print(|out| {
            self.sampling.repeat(sampler, out, show)?;
            Ok(out.say(
                "Not seen: queue pairs made through DEVX. No class (?): UD, and those connected \
                 before this command started.",
            )?)
        })?;
        Ok(ExitCode::SUCCESS)
    }
}
