//! Findings about rocemark's own hooks and rules.

use roce_audit::kinds;
use roce_enforce::datapath::trial::Trial;
use roce_enforce::datapath::{DatapathSettings, DatapathView, HookStatus, IdleRule, Inspection};
use roce_model::text::{quoted, some_of};
use roce_model::{Finding, Rocemark, Status, fix, worst_first};

pub fn check(view: &DatapathView, inspection: &Inspection) -> Vec<Finding> {
    let settings = view.settings();
    let mut findings: Vec<Finding> = inspection.hooks.iter().filter_map(detached).collect();
    findings.extend(uninspected(inspection));
    findings.extend(inspection.idle_rules.iter().map(|idle| idle_rule(idle, settings)));
    findings.extend(inspection.tenants.iter().flat_map(super::tenant_findings::check));
    findings.extend(no_interface(settings));
    findings.extend(settings.trial.as_ref().map(unconfirmed));
    if let Some(rdma) = &inspection.rdma {
        findings
            .extend(super::probe_findings::check(rdma, &view.rdma_counts().unwrap_or_default()));
    }
    worst_first(findings)
}

fn detached(hook: &HookStatus) -> Option<Finding> {
    if hook.attached != Some(false) {
        return None;
    }
    let subject = format!("{} {}", hook.interface, hook.direction);
    let message = format!("{} is not attached: nothing is marked or counted there", hook.program);
    let finding = Finding::new(kinds::HOOK_DETACHED, Status::Fail, subject, message)
        .cause("another tool removed it, or the interface is gone")
        .fix(fix![
            "run ",
            Rocemark::Attach.with(format!("-i {}", quoted(&hook.interface))),
            ", or send SIGHUP to ",
            Rocemark::Run
        ]);
    Some(finding)
}

fn uninspected(inspection: &Inspection) -> Option<Finding> {
    let obstacle = inspection.obstacle.as_ref()?;
    let unknown = inspection.hooks.iter().filter(|hook| hook.attached.is_none());
    let mut names: Vec<&str> = unknown.map(|hook| hook.interface.as_str()).collect();
    names.dedup();
    let message = "the hooks cannot be inspected; they may well be in place";
    let finding = Finding::new(kinds::HOOK_UNKNOWN, Status::Unknown, some_of(&names, 4), message)
        .subjects(names)
        .cause(obstacle)
        .fix(fix!["run ", Rocemark::Status, " as root, in the interfaces' network namespace"]);
    Some(finding)
}

fn idle_rule(idle: &IdleRule, settings: &DatapathSettings) -> Finding {
    let option = match settings.interfaces.first() {
        None if settings.rdma.is_some() => "--rdma".into(),
        first => format!("-i {}", quoted(first.map_or("IFACE", |interface| &interface.name))),
    };
    let (status, what) = match idle.remade {
        Some(true) => (Status::Fail, "was made anew, so the rule matches nothing"),
        Some(false) => (Status::Warn, "does not exist, so the rule matches nothing"),
        None => (Status::Unknown, "is out of view, so the rule may match nothing"),
    };
    Finding::new(kinds::RULE_IDLE, status, &idle.rule, format!("the cgroup {} {what}", idle.cgroup))
        .cause("the kernel knows a cgroup by its id, which changes when its service restarts")
        .fix(fix![
            "run ",
            Rocemark::Attach.with(option),
            " once it is there, or ",
            Rocemark::Run,
            ", which follows it"
        ])
}

fn no_interface(settings: &DatapathSettings) -> Option<Finding> {
    if settings.is_only_rdma() {
        return None;
    }
    let message = "no interface matches, so nothing is marked or counted";
    let finding =
        Finding::new(kinds::NO_INTERFACE, Status::Fail, some_of(&settings.patterns, 4), message)
            .subjects(&settings.patterns);
    settings.interfaces.is_empty().then(|| finding.fix("compare --interface with `ip link`"))
}

fn unconfirmed(trial: &Trial) -> Finding {
    if trial.is_abandoned() {
        let message =
            "a change was not confirmed in time, and is still in force. Nothing is dropped";
        return Finding::new(kinds::UNCONFIRMED, Status::Fail, "policy", message)
            .cause("the process that was to undo it has been killed")
            .fix(fix!["run ", Rocemark::Attach.with("--revert")]);
    }
    let message = format!("this change is undone in {} s", trial.time_left().as_secs_f64().ceil());
    Finding::new(kinds::UNCONFIRMED, Status::Warn, "policy", message).fix(fix![
        "to keep it, run ",
        Rocemark::Attach.with("--confirm"),
        " from a new connection"
    ])
}
