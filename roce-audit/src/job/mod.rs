//! Works out what each of a job's libraries will do: its ports, its GID and its class.

mod class;
mod correction;
mod devices;
mod gids;
mod needs;
pub(crate) mod pasted;
pub mod queue_pairs;
mod senders;
mod transport;

use std::collections::BTreeMap;

use roce_model::host::{self, Port, Snapshot};
use roce_model::job::{Job, TOS_VARIABLE, VerbsStack};
use roce_model::policy::{Policy, Tos, matches_any};
use roce_model::text::some_of;
use roce_model::{Finding, Kind, Rocemark, Status, fix};

use self::class::PortGroup;
pub use self::correction::Correction;
pub(crate) use self::devices::names_port;
pub(crate) use self::needs::locked_memory;
pub(crate) use self::transport::without_verbs;
use crate::host::{no_roce_port, shared_subnets, tos_as_dscp};
use crate::kinds;

const CLASSES: [&Kind; 4] =
    [kinds::NCCL_CLASS, kinds::UCX_CLASS, kinds::NVSHMEM_CLASS, kinds::CM_CLASS];

/// What is known beyond the job's settings and the host's.
#[derive(Default)]
pub struct JobContext<'a> {
    /// The libraries of a process that runs.
    pub loaded: &'a [host::Library],
    /// The devices on which the verbs kprobe rewrites, and how.
    pub corrected: Option<(Vec<String>, Correction)>,
    pub stack: Option<VerbsStack>,
}

impl JobContext<'_> {
    /// Until a process has loaded libibverbs, it may be a launcher or still be starting.
    fn may_use(&self, library: host::Library) -> bool {
        self.loaded.contains(&library) || !self.loaded.contains(&host::Library::Verbs)
    }

    fn corrected_on(&self, port: &Port) -> Option<&Correction> {
        let (devices, correction) = self.corrected.as_ref()?;
        devices.contains(&port.device).then_some(correction)
    }
}

/// The library that a kind of finding is about.
fn library_of(kind: &Kind) -> Option<host::Library> {
    let libraries = [
        (kinds::NCCL_CLASS, host::Library::Nccl),
        (kinds::NCCL_TRANSPORT, host::Library::Nccl),
        (kinds::UCX_CLASS, host::Library::Ucx),
        (kinds::NVSHMEM_CLASS, host::Library::Nvshmem),
        (kinds::CM_CLASS, host::Library::RdmaCm),
    ];
    libraries.into_iter().find_map(|(of, library)| (of == kind).then_some(library))
}

/// The queue pairs that were `seen` count for more than what the settings predict.
pub fn overrule(findings: &mut Vec<Finding>, seen: &[Finding]) {
    let predicts =
        |finding: &Finding, status| finding.status == status && CLASSES.contains(&finding.kind);
    if seen.iter().any(|finding| finding.status == Status::Fail) {
        findings.retain(|finding| !predicts(finding, Status::Pass));
    }
    if seen.is_empty() || seen.iter().any(|finding| finding.status != Status::Pass) {
        return;
    }
    for finding in findings.iter_mut().filter(|finding| predicts(finding, Status::Fail)) {
        finding.status = Status::Warn;
        finding.message += "; but the queue pairs that it has now are right";
    }
}

pub fn check(job: &Job, host: &Snapshot, around: &JobContext<'_>, policy: &Policy) -> Vec<Finding> {
    let ports = used_for_roce(job, host, policy);
    let mut findings = Vec::from_iter(without_verbs(job));
    let has_nccl = findings.is_empty() && around.may_use(host::Library::Nccl);
    let is_over_tcp = findings.iter().any(|finding| finding.status == Status::Warn);
    if !is_over_tcp && let Some(stack) = &around.stack {
        findings.extend(needs::check(stack, &ports));
    }
    let mut senders = senders::of_others(job);
    if has_nccl {
        findings.extend(transport::version(job));
        findings.extend(devices::check(job, host));
        senders.splice(..0, senders::of_nccl(job));
    }
    // Another process may be in a pod, with devices that are hidden from here.
    let sees_all = job.pid.is_none() || host.exclusive_namespaces != Some(true);
    let is_told =
        |finding: &Finding| finding.kind == kinds::NCCL_TRANSPORT && finding.status == Status::Fail;
    if !findings.iter().any(is_told) {
        findings.extend(no_roce_port(host, sees_all, policy));
    }
    findings.extend(shared_subnets(&ports));
    findings.extend(gids::check(job, &ports, has_nccl));

    findings.extend(tos_as_dscp::check(&ports, policy));
    let mut judged = ports.clone();
    judged.retain(|port| !port.misreads_tos(&policy.host.takes_tos));
    let groups =
        if judged.is_empty() && !ports.is_empty() { Vec::new() } else { groups(&judged, around) };
    for sender in &senders {
        findings.extend(groups.iter().filter_map(|group| class::check(sender, job, group, policy)));
    }
    if job.get(TOS_VARIABLE).is_none() {
        findings.extend(cm_defaults(&judged, policy));
    }
    findings.extend(libfabric_tos(job));
    findings.extend(ports.iter().map(|port| super::host::mtu(port, policy)));
    findings
        .retain(|finding| library_of(finding.kind).is_none_or(|library| around.may_use(library)));
    findings
}

/// What the variables tell with no host in view. Each finding of a class comes with its variable.
pub(crate) fn predict(
    job: &Job,
    correction: Option<&Correction>,
    policy: &Policy,
) -> Vec<(Option<String>, Finding)> {
    let mut others = Vec::from_iter(without_verbs(job));
    let mut senders = senders::of_others(job);
    if others.is_empty() {
        others.extend(transport::version(job));
        senders.splice(..0, senders::of_nccl(job));
    }
    let group = PortGroup { ports: Vec::new(), correction };
    let classes = senders.into_iter().filter(|sender| sender.is_in_use).filter_map(|sender| {
        let finding = class::check(&sender, job, &group, policy)?;
        Some((Some(sender.variable), finding))
    });
    let alone = |finding| (None, finding);
    others.into_iter().map(alone).chain(classes).chain(libfabric_tos(job).map(alone)).collect()
}

fn used_for_roce<'a>(job: &Job, host: &'a Snapshot, policy: &Policy) -> Vec<&'a Port> {
    let mut ports = devices::used(job, host);
    ports.retain(|port| port.is_roce() && !matches_any(&policy.host.exclude, &port.device));
    ports
}

fn libfabric_tos(job: &Job) -> Option<Finding> {
    let set = job.get("FI_VERBS_TOS")?;
    let message =
        format!("FI_VERBS_TOS={} has no effect: it is in no libfabric release", set.value);
    let finding = Finding::new(kinds::LIBFABRIC_TOS, Status::Warn, "libfabric", message)
        .values(Some(&set.value), &set.origin, "unset")
        .fix(fix!["start the job with ", Rocemark::Exec.with("-- CMD")]);
    Some(finding)
}

/// There is one even on a machine without ports.
fn groups<'a>(ports: &[&'a Port], around: &'a JobContext<'_>) -> Vec<PortGroup<'a>> {
    let mut alike: BTreeMap<_, PortGroup<'a>> = BTreeMap::new();
    for &port in ports {
        let correction = around.corrected_on(port);
        let group = PortGroup { ports: Vec::new(), correction };
        alike.entry((port.forced_tos(), correction.is_some())).or_insert(group).ports.push(port);
    }
    if alike.is_empty() {
        return vec![PortGroup { ports: Vec::new(), correction: None }];
    }
    alike.into_values().collect()
}

fn cm_defaults(ports: &[&Port], policy: &Policy) -> Vec<Finding> {
    let mut by_class: BTreeMap<Option<Tos>, Vec<&Port>> = BTreeMap::new();
    ports.iter().for_each(|port| {
        by_class.entry(port.forced_tos().or(port.default_roce_tos)).or_default().push(port);
    });
    let finding = |(tos, ports): (Option<Tos>, Vec<&Port>)| {
        let file = if ports[0].forced_tos().is_some() {
            ports[0].forced_class_file()
        } else {
            ports[0].default_tos_file()
        };
        let names = some_of(ports.iter().map(|port| port.name()), 4);
        let (status, message) = match tos {
            Some(tos) if policy.roce.allows(tos.dscp()) => {
                (Status::Pass, format!("DSCP {} on {names} ({file})", tos.dscp()))
            }
            Some(tos) => (
                Status::Warn,
                format!(
                    "DSCP {} on {names} ({file}); the policy says {}",
                    tos.dscp(),
                    policy.roce.dscp
                ),
            ),
            None => (Status::Unknown, format!("their default on {names} cannot be read ({file})")),
        };
        Finding::new(kinds::CM_CLASS, status, "libfabric and other RDMA CM programs", message)
            .values(tos, file, policy.roce.tos())
            .fix(fix![
                "run ",
                Rocemark::Apply,
                ", or start the job with ",
                Rocemark::Exec.with("-- CMD")
            ])
    };
    by_class.into_iter().map(finding).collect()
}
