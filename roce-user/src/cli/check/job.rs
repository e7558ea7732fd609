//! `check job`, of this environment or of a running process.

use anyhow::Result;
use roce_audit::job::{Correction, JobContext};
use roce_enforce::configfs;
use roce_enforce::datapath::DatapathView;
use roce_enforce::tenants::policy_here;
use roce_linux::Root;
use roce_linux::host::{job, owner_of, read_settings};
use roce_model::Finding;
use roce_model::host::QueuePair;
use roce_model::policy::{Policy, Rule};

use crate::cli::Common;
use crate::cli::arguments::Pinned;
use crate::sources::nic::{NicScope, RecordSource, Sampler};

pub fn check(
    common: &Common,
    pid: Option<u32>,
    pinned: &Pinned,
    policy: &Policy,
) -> Result<Vec<Finding>> {
    let root = &common.root()?;
    let job = pid.map_or_else(|| job::here(root), |pid| job::of_process(root, pid))?;
    let host = read_settings(root, &policy.host.exclude, configfs::OPEN);
    let owner = pid.map(|pid| owner_of(root, pid));
    let loaded = owner.as_ref().and_then(|owner| owner.libraries.as_deref()).unwrap_or_default();
    let own = |policy: Policy| match &owner {
        Some(owner) if policy.has_tenants() => {
            policy.for_roce_of(owner.cgroup.as_deref(), &owner.tenant)
        }
        Some(_) => policy,
        None => policy_here(policy, common.policy.is_some(), root),
    };
    let mut findings = roce_audit::job::check(
        &job,
        &host,
        &JobContext {
            loaded,
            corrected: corrected(root, pinned, own),
            stack: job::verbs_stack(root, &job, &host.ports),
        },
        &own(policy.clone()),
    );
    let Some(owner) = owner else { return Ok(findings) };

    let sampler = Sampler::new(root.clone(), NicScope::with_queue_pairs(policy));
    let sample = sampler.with_record(RecordSource::Pinned(pinned.pins())).sample();
    let all = sample.queue_pairs.as_deref().unwrap_or_default();
    let is_its = |qp: &&QueuePair| qp.owner.pid == owner.pid && qp.is_flow();
    let its: Vec<&QueuePair> = all.iter().filter(is_its).collect();
    let seen = roce_audit::job::queue_pairs::check(&its, policy);
    roce_audit::job::overrule(&mut findings, &seen);
    findings.extend(seen);
    Ok(findings)
}

/// The RDMA devices on which the verbs kprobe corrects classes now, and how. `own` leaves what
/// is for the job of a policy.
fn corrected(
    root: &Root,
    pinned: &Pinned,
    own: impl Fn(Policy) -> Policy,
) -> Option<(Vec<String>, Correction)> {
    let view = DatapathView::open(pinned.pins()).ok()?;
    let status = view.inspect(&root.path("/")).ok()?.rdma?;
    let policy = own(view.settings().policy().ok()?);
    // A rule may ask for another class, by an address that is not known yet.
    let has_rules = policy.rules.iter().any(Rule::can_match_roce);
    if !status.rewrites() || has_rules {
        return None;
    }
    let ports = view.settings().rdma.as_ref()?.covered(&policy.host);
    let devices = ports.map(|(port, _)| port.device.clone()).collect();
    Some((devices, Correction::new(&policy, status.mode)))
}
