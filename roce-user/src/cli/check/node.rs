//! `check` with nothing after it: this node's rails, what is enforced on them, and a verdict.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use roce_audit::host::{Rails, node};
use roce_audit::kinds;
use roce_enforce::configfs;
use roce_enforce::datapath::{DatapathView, Inspection, PinDir};
use roce_linux::host::counters::{self, Extent};
use roce_linux::host::{complete_settings, inventory, lldp};
use roce_linux::pods::Locations;
use roce_model::host::{Port, Snapshot};
use roce_model::policy::{Mode, Policy, WantedRails};
use roce_model::{Finding, Rocemark, Status, fix, worst_first};

use super::Check;
use crate::agent::datapath_findings;
use crate::cli::Common;
use crate::output::{CheckVerdict, EnforcementRecord, NodeScreen, RailRecord};

pub fn run(check: &Check, common: &Common) -> Result<ExitCode> {
    let pins = check.pinned.pins_for(common);
    let mut policy = common.load_policy()?;
    if policy.path.is_none()
        && let Ok(Some(pinned)) = pins.settings()
    {
        policy = pinned.policy()?;
    }
    common.repeat_in_fixes(&policy);
    policy.host.exclude = check.excluding.patterns(&policy);
    check.excluding.repeat_in_fixes(common);

    let locations = Locations::find(&common.root()?);
    let host = read(&locations, &policy);
    let rails = Rails::of(&host, &policy);
    // A copied tree may lack the verbs devices by which those in pods are found.
    let sees_all = host.exclusive_namespaces != Some(true)
        || !locations.devices().is_empty() && locations.in_pods().all(|(_, pod)| pod.is_ok());
    let mut findings = node::check(&host, &rails, sees_all, &policy);
    findings.extend(roce_audit::rules::check(&policy));
    let enforcement = enforcement(common, pins, &rails.ports, &policy, &mut findings);
    node::allow_for_corrected(&mut findings, &enforcement.corrected);
    let findings = worst_first(findings);

    let mut records: Vec<_> = rails.ports.iter().map(|it| RailRecord::new(it, &findings)).collect();
    if sees_all {
        records.extend(rails.missing.iter().map(|name| RailRecord::gone(name)));
    }
    let verdict = CheckVerdict::of(&findings, &RailRecord::summary(&records));
    let screen = NodeScreen {
        title: title(&host, &policy),
        rails: records,
        others: &rails.others,
        enforcement,
        findings: &findings,
    };
    check.conclude(common, &verdict, |out| Ok(out.node(screen)?))?;
    Ok(common.judged(&findings))
}

/// It runs before each job, so it tries no program on the verifier, and reads no VF that cannot be a
/// rail. It reads counters only where they tell whether a port that is down has had a cable.
fn read(locations: &Locations, policy: &Policy) -> Snapshot {
    let exclude = &policy.host.exclude;
    let vfs = match policy.host.shape.rails {
        Some(WantedRails::Named(_)) => Vec::new(),
        _ => inventory::unread_vfs(locations.host(), exclude),
    };
    let mut host = complete_settings(vfs, locations, exclude, configfs::OPEN);
    lldp::name_neighbours(locations.host(), &mut host, Duration::ZERO);
    for port in
        host.ports.iter_mut().filter(|port| port.is_active() == Some(false) && !port.is_vf())
    {
        let read = |root: &_| counters::without_the_devices(root, port, Extent::Useful);
        port.counters = counters::where_it_is(locations, port, read);
    }
    host
}

fn title(host: &Snapshot, policy: &Policy) -> String {
    let name = host.host.as_deref().unwrap_or("This node");
    let file = policy.path.as_ref().map_or("the default policy".into(), |it| it.to_string_lossy());
    format!("{name}: RoCE is DSCP {}, by {file}", policy.roce.dscp)
}

/// Adds what `status` would find wrong now.
fn enforcement(
    common: &Common,
    pins: PinDir,
    rails: &[&Port],
    policy: &Policy,
    findings: &mut Vec<Finding>,
) -> EnforcementRecord {
    let inspect = || -> Result<Option<(DatapathView, Inspection)>> {
        if !pins.has_state()? {
            return Ok(None);
        }
        let view = DatapathView::open(pins)?;
        let inspection = view.inspect(&common.root)?;
        Ok(Some((view, inspection)))
    };
    match inspect() {
        Ok(Some((view, inspection))) => {
            // These count since the attach, so one request long ago would mark the node for good.
            let is_of_the_past =
                |it: &Finding| [kinds::LEFT_ALONE, kinds::UNRECORDED].contains(&it.kind);
            findings.extend(
                datapath_findings::check(&view, &inspection)
                    .into_iter()
                    .filter(|it| !is_of_the_past(it)),
            );
            coverage(Some(view.settings().mode), &inspection, rails)
        }
        Ok(None) => {
            findings.extend((policy.mode != Mode::Observe).then(|| not_attached(policy.mode)));
            coverage(None, &Inspection::default(), rails)
        }
        Err(error) => {
            let message = "what is attached cannot be read";
            let finding = Finding::new(kinds::HOOK_UNKNOWN, Status::Unknown, "host", message);
            findings.push(finding.cause(format!("{error:#}")).fix(fix![
                "run ",
                Rocemark::Status,
                " as root"
            ]));
            EnforcementRecord::default()
        }
    }
}

fn not_attached(mode: Mode) -> Finding {
    let message = format!("the policy's mode is {}, and nothing is attached", mode.name());
    Finding::new(kinds::NOT_ATTACHED, Status::Warn, "host", message)
        .fix(fix!["start rocemark.service, or run ", Rocemark::Enforce(mode)])
}

/// `mode` is `None` if nothing is attached.
fn coverage(mode: Option<Mode>, inspection: &Inspection, rails: &[&Port]) -> EnforcementRecord {
    let has_egress_hook = |hook: &&roce_enforce::datapath::HookStatus| {
        hook.direction == roce_common::key::Direction::Egress.name() && hook.attached == Some(true)
    };
    let interfaces: Vec<String> = inspection
        .hooks
        .iter()
        .filter(has_egress_hook)
        .map(|hook| hook.interface.clone())
        .collect();
    let is_hooked = |name: &str| interfaces.iter().any(|own| own == name);
    let passes_a_hook = |port: &Port| {
        port.netdev.as_deref().is_some_and(is_hooked)
            || !port.links.is_empty() && port.link_names().all(is_hooked)
    };
    let mut record =
        EnforcementRecord { attached: Some(mode.is_some()), mode, ..EnforcementRecord::default() };
    let acts = mode.is_some_and(|mode| mode != Mode::Observe);
    for port in rails {
        let kprobe = inspection.rdma.as_ref().filter(|rdma| rdma.covered().contains(&port.name()));
        let is_corrected = kprobe.is_some_and(|rdma| rdma.rewrites());
        let has_packets_corrected = acts && passes_a_hook(port);
        if is_corrected {
            record.corrected.push(port.name());
        } else if kprobe.is_some() {
            record.recorded.push(port.name());
        }
        if !(is_corrected || port.is_software() && has_packets_corrected) {
            record.uncovered.push(port.name());
        }
        // The mode `fill` is only for RoCE.
        if !has_packets_corrected || mode == Some(Mode::Fill) {
            record.uncovered_interfaces.extend(port.netdev.clone());
        }
    }
    EnforcementRecord { interfaces, ..record }
}
