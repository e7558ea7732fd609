use std::process::ExitCode;

use anyhow::Result;
use roce_diagnose::{findings_of, is_gap};
use roce_enforce::datapath::{DatapathView, PinDir};
use roce_linux::clock;
use roce_linux::host::{Configfs, read_settings_with_pods};
use roce_linux::pods::Locations;
use roce_model::text::{count, printable_path, some_of};
use roce_model::{Window, worst_first};

use super::arguments::Pinned;
use super::{Common, Out};
use crate::agent::{datapath_findings, probe_findings, steering_findings};
use crate::output::{Format, RdmaRecord, StatusRecord, SteeringRecord, unidentified_tally};
use crate::pipeline::Verdict;

/// Show what is attached: hooks, mode, policy and the use of the flow table
#[derive(clap::Args)]
#[command(after_help = "Example:\n  sudo rocemark status --format json")]
pub struct Status {
    #[command(flatten)]
    pinned: Pinned,
}

impl Status {
    pub fn run(self, common: &Common) -> Result<ExitCode> {
        show(common, self.pinned.pins_for(common), true)
    }
}

pub fn show(common: &Common, pins: PinDir, with_totals: bool) -> Result<ExitCode> {
    let pin_dir = printable_path(pins.path());
    if !pins.has_state()? {
        common.print(|out| show_nothing(out, pin_dir))?;
        return Ok(ExitCode::SUCCESS);
    }
    let steering = pins.steering().unwrap_or_else(|error| {
        log::warn!("{error:#}");
        None
    });
    let view = DatapathView::open(pins)?;
    let settings = view.settings();
    let policy = settings.policy()?;
    let inspection = view.inspect(&common.root)?;
    let totals = view.totals();
    let mut findings = datapath_findings::check(&view, &inspection);
    let locations = Locations::find(&common.root()?);
    let host = read_settings_with_pods(&locations, &policy.host.exclude, Configfs::AsFound);
    match &inspection.rdma {
        None => findings.extend(probe_findings::uncovered(host.roce_ports())),
        Some(rdma) => {
            let covered = host.roce_ports().filter(|port| rdma.ports.contains(&port.name()));
            findings.extend(roce_audit::host::check_priority(covered, &policy));
        }
    }
    let steering = steering.map(|steering| {
        let rdma = inspection.rdma.as_ref();
        findings.extend(steering_findings::check(locations.host(), &steering, rdma));
        let is_in_force = steering_findings::obstacle(&steering, rdma).is_none();
        SteeringRecord::new(&steering, is_in_force, clock::now().unwrap_or_default())
    });
    let window = Window { totals, ..Window::default() };
    findings.extend(findings_of(&window, &policy, is_gap));
    let verdict = Verdict {
        totals: window.totals,
        has_packets: !settings.is_only_rdma(),
        findings: worst_first(findings),
        all_clear: None,
    };
    let record = StatusRecord {
        pin_dir,
        attached: true,
        format_version: Some(view.format_version()),
        mode: Some(settings.mode),
        policy: settings.policy_path.as_deref().map(printable_path),
        dscp: Some(policy.roce.dscp),
        rules: Some(policy.rules.len()),
        patterns: settings.patterns.clone(),
        rdma: RdmaRecord::of(&view, &inspection),
        steering,
        hooks: inspection.hooks,
        tenants: inspection.tenants,
        flows: Some(view.slots_in_use()),
        max_flows: Some(view.capacity()),
        excluded: settings.excluded.clone(),
        idle_rules: inspection.idle_rules,
        reverts_in: settings.trial.as_ref().map(|trial| trial.time_left().as_secs_f64()),
    };
    common.print(|out| {
        let name = record.policy.as_deref().unwrap_or("the default");
        let rules = count(policy.rules.len(), "rule");
        let used = view.slots_in_use();
        let capacity = view.capacity();
        out.say(&format!("Mode:   {}", settings.mode.name()))?;
        out.say(&format!("Policy: {name} (RoCE is DSCP {}; {rules})", policy.roce.dscp))?;
        out.say(&format!("Table:  {used} of {capacity} flows, pinned in {}", record.pin_dir))?;
        if let Some(rdma) = &record.rdma {
            out.say(&format!("RDMA:   the verbs kprobe {}", rdma.action()))?;
            out.say(&format!("Seen:   {}", rdma.tally()))?;
        }
        if let Some(steering) = &record.steering {
            out.say(&format!("Steer:  {}", steering.summary()))?;
            out.say(&format!("Given:  {}", steering.tally()))?;
        }
        if let Some(tally) = record.tenants.as_ref().and_then(unidentified_tally) {
            out.say(&format!("Missed: {tally}"))?;
        }
        if !record.excluded.is_empty() {
            out.say(&format!("Except: {}, taken out by detach", some_of(&record.excluded, 8)))?;
        }
        out.say("")?;
        if out.format != Format::Json {
            out.rows(record.hooks.clone())?;
        }
        if let Some(tenants) = record.tenants.as_ref().filter(|_| out.format == Format::Table) {
            out.rows(tenants.rules.clone())?;
        }
        out.json(&record)?;
        if with_totals && verdict.has_packets {
            out.conclude(&verdict, None)?;
        } else {
            out.findings(&verdict.findings)?;
        }
        Ok(())
    })?;
    Ok(ExitCode::SUCCESS)
}

fn show_nothing(out: &mut Out, pin_dir: String) -> Result<()> {
    out.say(&format!(
        "Nothing is attached in {pin_dir}. Start with `rocemark attach`, or `rocemark attach -i IFACE`. What \
         `rocemark run` attaches by itself is not shown here."
    ))?;
    Ok(out.json(&StatusRecord { pin_dir, ..StatusRecord::default() })?)
}
