//! The checks of a job, for the variables that pasted text shows. The job may have more.

use roce_model::host::Snapshot;
use roce_model::host::pasted::PastedHost;
use roce_model::job::Job;
use roce_model::policy::Policy;
use roce_model::{Entity, Finding, Status};

use super::{devices, gids, predict, transport, used_for_roce};

/// What the variables tell by themselves.
pub fn of_environment(job: &Job, policy: &Policy) -> Vec<Finding> {
    let hedged = |(variable, mut finding): (Option<String>, Finding)| {
        if variable.is_some_and(|variable| job.get(&variable).is_none()) {
            finding.status = Status::Unknown;
            finding.message.insert_str(0, "unless it is set where the text does not show, it ");
        }
        finding
    };
    predict(job, None, policy).into_iter().map(hedged).collect()
}

/// What they mean for the ports of `host`.
pub fn on_ports(job: &Job, host: &PastedHost, policy: &Policy) -> Vec<Finding> {
    let has_nccl = transport::without_verbs(job).is_none();
    let mut shown = Snapshot { ports: host.ports.clone(), ..Snapshot::default() };
    // A rate that is not shown would pass for another kind of port.
    if shown.ports.iter().any(|port| !port.is_down() && port.megabits().is_none()) {
        shown.ports.iter_mut().for_each(|port| port.rate = None);
    }
    let mut findings = Vec::new();
    if has_nccl && (host.has_every_port || devices::names_only_these(job, &host.ports)) {
        findings.extend(devices::check(job, &shown));
    }
    let ports = used_for_roce(job, &shown, policy);
    for mut finding in gids::fixed(job, &ports, has_nccl) {
        if finding.status == Status::Unknown {
            finding.message =
                finding.message.replace(gids::UNREAD, "not judged, as no GID table is shown");
            finding = finding.fix("give the whole output of `show_gids` with it");
        }
        if ports.is_empty() {
            (finding.subject, finding.subjects) = ("job".into(), vec![Entity::named("job")]);
        }
        findings.push(finding);
    }
    findings
}
