use std::process::ExitCode;

use anyhow::Result;
use roce_common::control::FORMAT_VERSION;

use super::Common;
use super::arguments::Pinned;
use crate::checks::datapath::{check_coverage, check_hooks};
use crate::checks::traffic::gaps;
use crate::datapath::{PinDir, View};
use crate::output::{Format, StatusRecord};
use crate::text::{count, printable_path};

/// Show what is attached: hooks, mode, policy and the use of the flow table
#[derive(clap::Args)]
#[command(after_help = "Example:\n  sudo rocemark status --format json")]
pub struct Status {
    #[command(flatten)]
    pinned: Pinned,
}

impl Status {
    pub fn run(self, common: &Common) -> Result<ExitCode> {
        show(common, self.pinned.pins(), true)
    }
}

pub fn show(common: &Common, pins: PinDir, with_totals: bool) -> Result<ExitCode> {
    let pin_dir = printable_path(pins.path());
    common.print(|out| {
        if !pins.has_state()? {
            out.say(&format!(
                "Nothing is attached in {pin_dir}. Start with `rocemark attach -i IFACE`. What \
                 `rocemark run` attaches by itself is not shown here."
            ))?;
            return Ok(out.json(&StatusRecord { pin_dir, ..StatusRecord::default() })?);
        }
        let view = View::open(pins)?;
        let (settings, state, hooks) = (view.settings(), view.state(), view.hooks()?);
        let (policy, file) =
            (settings.policy()?, settings.policy_path.as_deref().map(printable_path));
        let (name, rules) =
            (file.as_deref().unwrap_or("the default"), count(policy.rules.len(), "rule"));
        out.say(&format!("Mode:   {}", settings.mode.name()))?;
        out.say(&format!("Policy: {name} (RoCE is DSCP {}; {rules})", policy.roce.dscp))?;
        out.say(&format!(
            "Table:  {} of {} flows, pinned in {pin_dir}",
            state.slots_in_use(),
            state.capacity()
        ))?;
        out.say("")?;
        if out.format != Format::Json {
            out.rows(hooks.clone())?;
        }
        let totals = view.totals();
        let mut findings = [check_hooks(&hooks), gaps(&totals)].concat();
        findings.extend(check_coverage(settings));
        out.json(&StatusRecord {
            pin_dir,
            attached: true,
            format_version: Some(FORMAT_VERSION),
            mode: Some(settings.mode),
            policy: file,
            dscp: Some(policy.roce.dscp),
            rules: Some(policy.rules.len()),
            patterns: settings.patterns.clone(),
            hooks,
            flows: Some(state.slots_in_use()),
            max_flows: Some(state.capacity()),
        })?;
        Ok(if with_totals {
            out.conclude(&totals, None, &findings)
        } else {
            out.findings(&findings)
        }?)
    })?;
    Ok(ExitCode::SUCCESS)
}
