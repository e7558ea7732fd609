use std::collections::HashSet;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use roce_common::key::FlowKey;

use super::arguments::{Choosing, Pinned};
use super::{Common, judged, now};
use crate::enforce::datapath::{PinDir, View};
use crate::monitor::Monitor;
use crate::sources::nic::{Sampler, Scope};

/// Two looks this far apart give rates, and tell which flows stand still.
const PAUSE: Duration = Duration::from_millis(200);

/// Show the flows and findings of what is attached, once
#[derive(clap::Args)]
#[command(after_help = "Examples:
  sudo rocemark flows --problems
  sudo rocemark flows --format csv > flows.csv")]
pub struct Flows {
    /// Exit with 1 if a finding fails
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    pinned: Pinned,
    #[command(flatten)]
    choosing: Choosing,
}

/// Watches `view` under the policy that it enforces, with the RDMA ports behind its interfaces.
pub fn monitor_of(common: &Common, view: View) -> Result<Monitor> {
    let policy =
        if common.policy.is_some() { common.load_policy()? } else { view.settings().policy()? };
    common.announce(&policy);
    let scope = Scope {
        exclude: policy.host.exclude.clone(),
        only: view.settings().patterns.clone(),
        queue_pairs: true,
        qp_counters: None,
    };
    let mut monitor = Monitor::new(policy, Some(view));
    monitor.has_own_policy = common.policy.is_some();
    monitor.watch_nic(Sampler::new(common.root()?, scope))?;
    Ok(monitor)
}

pub fn open(common: &Common, pins: PinDir) -> Result<Monitor> {
    let view = View::open(pins)?;
    let inspection = view.inspect(&common.root)?;
    let mut monitor = monitor_of(common, view)?;
    monitor.inspection = inspection;
    Ok(monitor)
}

impl Flows {
    pub fn run(self, common: &Common) -> Result<ExitCode> {
        let mut monitor = open(common, self.pinned.pins_for(common))?;
        let selection = self.choosing.selection();
        if monitor.is_crowded() {
            monitor.update_and_find_idle()?;
            std::thread::sleep(PAUSE);
            monitor.update_and_find_idle()?;
            // Only what is printed is freed, and only once it has been.
            let (printed, _) = selection.choose(monitor.flows(), common.format);
            let printed: HashSet<FlowKey> = printed.iter().map(|flow| flow.key).collect();
            monitor.finish_idle(|key| printed.contains(key))?;
        } else {
            monitor.update(false)?;
            std::thread::sleep(PAUSE);
            monitor.update(false)?;
        }
        let totals = monitor.totals();
        let findings = monitor.findings(&totals);
        let is_delivered = common.deliver(|out| {
            out.flows(monitor.flows(), &selection, now())?;
            out.unpaired(monitor.flows())?;
            Ok(out.conclude(&totals, Some(monitor.expired_packets(&totals)), &findings)?)
        })?;
        if is_delivered {
            monitor.forget_finished();
        }
        Ok(judged(self.strict, &findings))
    }
}
