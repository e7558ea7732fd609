//! What `nic` and `qps` share: which ports to read, and how often.

use std::collections::BTreeSet;
use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use roce_diagnose::detect::rdma_ports;
use roce_diagnose::findings_of;
use roce_linux::signals::{Stop, runtime};
use roce_model::host::PortFilter;
use roce_model::policy::Policy;
use roce_model::text::some_of;
use roce_model::{Finding, Turn};

use super::Out;
use super::arguments::{EPISODE_HOLD, Excluding, duration};
use crate::pipeline::Pipeline;
use crate::sources::nic::{self, NicRole, NicScope, Sampler};

#[derive(clap::Args)]
pub struct Sampling {
    /// Only the ports behind this interface, or of this RDMA device; may be a pattern
    #[arg(
        short,
        long = "interface",
        visible_alias = "device",
        value_name = "IFACE",
        num_args = 1..,
        value_delimiter = ','
    )]
    interfaces: Vec<String>,
    /// Take one sample, and exit
    #[arg(long, conflicts_with = "duration")]
    pub once: bool,
    /// Time between samples [default: 1s]. With --since, `nic` gives totals for each such time
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub interval: Option<Duration>,
    /// Stop after this long [default: at Ctrl-C]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    duration: Option<Duration>,
    #[command(flatten)]
    excluding: Excluding,
}

impl Sampling {
    pub fn scope(&self, policy: &Policy) -> NicScope {
        NicScope {
            ports: PortFilter {
                exclude: self.excluding.patterns(policy),
                only: self.interfaces.clone(),
            },
            takes_tos: policy.host.takes_tos.clone(),
            ..NicScope::default()
        }
    }

    /// Calls `show` after each sample, and tells it which is the last.
    pub fn repeat(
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
            pipeline.take_changed_episodes();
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
        let others = pipeline.sources.nic.as_ref().map(nic::Nic::passed_over).unwrap_or_default();
        ensure!(
            !pipeline.ledger.ports.is_empty() || others.is_empty(),
            "no RDMA port is behind {}. There are: {}",
            some_of(&self.interfaces, 4),
            some_of(BTreeSet::from_iter(others), 24)
        );
        Ok(())
    }
}

pub fn pipeline_of(policy: Policy, sampler: Sampler) -> Result<Pipeline> {
    let mut pipeline = Pipeline::new(policy);
    pipeline.sources.nic = Some(nic::Nic::watch(sampler, NicRole::Main)?);
    pipeline.follow_episodes(humantime::parse_duration(EPISODE_HOLD)?);
    Ok(pipeline)
}

pub fn no_ports(pipeline: &Pipeline) -> Vec<Finding> {
    let window = pipeline.ledger.without_traffic();
    findings_of(&window, &pipeline.policy, |kind| kind == rdma_ports::KIND)
}
