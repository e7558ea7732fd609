//! The class that one sender's packets will have.

use roce_model::host::Port;
use roce_model::job::CONTROL_VARIABLE;
use roce_model::job::numbers::Number;
use roce_model::job::{Job, TOS_VARIABLE, Variable, numbers};
use roce_model::policy::{Policy, Roce, Rule, Tos};
use roce_model::text::some_of;
use roce_model::{Finding, Fix, Rocemark, Status, fix};

use super::Correction;
use super::senders::{JobLibrary, QpInterface};
use crate::kinds;

/// Ports that agree in what they do to a job's class.
pub struct PortGroup<'a> {
    pub ports: Vec<&'a Port>,
    /// What the verbs kprobe does, if it rewrites there.
    pub correction: Option<&'a Correction>,
}

/// A class, and how it came about.
struct SentClass {
    tos: Tos,
    origin: String,
    notes: String,
    fix: Fix,
}

fn own_fix(variable: &str, roce: &Roce) -> Fix {
    let wanted = roce.tos();
    match variable {
        TOS_VARIABLE => fix!["start the job with ", Rocemark::Exec.with("-- CMD")],
        CONTROL_VARIABLE if !roce.is_of_rule => format!(
            "export {variable}={wanted}; or if it has a class of its own on purpose, list that \
             under allow in [roce]"
        )
        .into(),
        _ => format!("export {variable}={wanted}").into(),
    }
}

/// The value that counts, and the number that the library makes of it.
fn setting<'a>(job: &'a Job, variable: &str) -> Option<(&'a Variable, Number)> {
    // UCX tries to read an empty value too.
    let set =
        if variable.starts_with("UCX_") { job.all(variable).first() } else { job.get(variable) }?;
    let number = numbers::read(variable, &set.value);
    (number != Number::Automatic).then_some((set, number))
}

/// What the library asks for. The error is a value that is no class.
fn asked<'a>(
    sender: &JobLibrary,
    job: &'a Job,
    roce: &Roce,
) -> Result<Option<SentClass>, &'a Variable> {
    let variable = sender.variable.as_str();
    let mut notes = String::new();
    let (tos, origin) = match (setting(job, variable), sender.default) {
        (None, None) => return Ok(None),
        (None, Some(tos)) if variable == CONTROL_VARIABLE => {
            (tos, format!("the default of NVIDIA's net plugin, as {variable} is not set"))
        }
        (None, Some(tos)) => (tos, format!("its default, as {variable} is not set")),
        (Some((set, number)), _) => {
            let tos = match number {
                Number::Is(number @ 0..=255) => Tos(number as u8),
                // UCX keeps the low byte.
                Number::Is(number) if sender.kind == kinds::UCX_CLASS => Tos(number as u8),
                _ => return Err(set),
            };
            if tos.to_string() != set.value {
                notes += &format!("; that is how it reads {:?}", set.value);
            }
            (tos, format!("{variable} in {}", set.origin))
        }
    };
    for loser in job.all(variable).iter().skip(1) {
        let winner = if job.get(variable).is_none() { "an empty value" } else { "it" };
        notes += &format!("; {winner} beats {} in {}", loser.value, loser.origin);
    }
    if let Some(line) = job.ignored(variable) {
        notes += &format!(
            "; NCCL ignores `{}` in {}, and takes only NAME=VALUE",
            line.value, line.origin
        );
    }
    Ok(Some(SentClass { tos, origin, notes, fix: own_fix(variable, roce) }))
}

/// The device-wide class, and then the verbs kprobe, have their say.
fn on_the_wire(
    mut class: SentClass,
    sender: &JobLibrary,
    job: &Job,
    group: &PortGroup<'_>,
    policy: &Policy,
) -> SentClass {
    let wanted = policy.roce.tos();
    let forced =
        group.ports.first().and_then(|port| Some((port.forced_tos()?, port.forced_class_file())));
    let asks_the_device =
        sender.kind == kinds::UCX_CLASS && setting(job, &sender.variable).is_none();
    match (forced, sender.way) {
        (Some((forced, file)), way) if way == QpInterface::Verbs || asks_the_device => {
            let ports = some_of(group.ports.iter().map(|port| port.name()), 4);
            return SentClass {
                tos: forced,
                notes: format!("; on {ports} it beats {} from {}", class.tos, class.origin),
                origin: format!("the device-wide class in {file}"),
                fix: match policy.roce.is_of_rule {
                    true => format!("write -1 to {file}, to let jobs have their own").into(),
                    false => format!("write {wanted} to {file}, or -1 to let jobs choose").into(),
                },
            };
        }
        (Some((forced, _)), QpInterface::Devx) => {
            class.notes +=
                &format!("; it uses DEVX, which the device-wide {forced} does not reach");
        }
        (Some((forced, _)), _) => {
            class.notes +=
                &format!("; the device-wide {forced} wins only where it does not use DEVX");
        }
        (None, _) => {}
    }
    let corrected = group.correction.map(|correction| correction.of(class.tos));
    match corrected.filter(|tos| tos.dscp() != class.tos.dscp()) {
        Some(tos) if sender.way == QpInterface::Verbs => {
            class.notes = format!("; it corrects {} from {}", class.tos, class.origin);
            class.tos = tos;
            class.origin = "the verbs kprobe of --rdma".into();
        }
        Some(_) => class.notes += "; --rdma cannot correct what it does with DEVX",
        None => {}
    }
    class
}

/// The class that NCCL 2.32 asks for. The others fall back on the data's class, which has a
/// finding of its own.
fn asked_by_newer_nccl(variable: &str, job: &Job, wanted: Tos) -> Option<SentClass> {
    if !variable.starts_with("NCCL_") {
        return None;
    }
    let set = job.get(variable)?;
    let unset = if variable == "NCCL_IB_TC" { Tos(0) } else { wanted };
    let read = numbers::of_newer_nccl(&set.value);
    let as_what = read.map_or("not set".into(), |tos| tos.to_string());
    let notes = format!("; NCCL 2.32 takes decimal digits only, and reads it as {as_what}");
    Some(SentClass {
        tos: read.map_or(unset, Tos),
        origin: String::new(),
        notes,
        fix: Fix::default(),
    })
}

pub fn check(
    sender: &JobLibrary,
    job: &Job,
    group: &PortGroup<'_>,
    policy: &Policy,
) -> Option<Finding> {
    let variable = sender.variable.as_str();
    let wanted = policy.roce.tos();
    let class = match asked(sender, job, &policy.roce) {
        Ok(class) => class?,
        Err(set) => {
            let message = format!(
                "{variable}={} in {} is not a ToS byte from 0 to 255",
                set.value, set.origin
            );
            let finding = Finding::new(sender.kind, Status::Fail, &sender.name, message);
            return Some(
                finding
                    .values(Some(&set.value), &set.origin, wanted)
                    .fix(own_fix(variable, &policy.roce)),
            );
        }
    };
    let asked = class.tos;
    let SentClass { tos, origin, mut notes, mut fix } =
        on_the_wire(class, sender, job, group, policy);

    // The CNPs' class is right for control traffic alone: data there would not be lossless.
    let is_control = variable == CONTROL_VARIABLE;
    let suits = |tos: Tos| {
        policy.roce.allows(tos.dscp())
            || is_control && policy.roce.kept_by_queue_pairs().any(|dscp| dscp == tos.dscp())
    };
    let is_right = suits(tos);
    let other_verdict = asked_by_newer_nccl(variable, job, wanted).and_then(|newer| {
        let notes = newer.notes.clone();
        (suits(on_the_wire(newer, sender, job, group, policy).tos) != is_right).then_some(notes)
    });
    notes.extend(other_verdict.clone());
    let is_overridden = setting(job, variable).is_some() && tos.dscp() != asked.dscp();
    let condition = job.all(variable).first().and_then(|set| set.condition.as_ref());
    let is_lane = policy.lane_of(tos.dscp()).is_some();
    // A rule may go by the peer, the port or the cgroup, which only a queue pair tells.
    let rule = if is_lane && !is_right { policy.rule_giving(tos.dscp()) } else { None };
    // Such rules are left in the policy only where it is not known whose the job is.
    let is_rival = |rule: &&Rule| {
        rule.is_by_tenant()
            && rule.can_match_roce()
            && rule.dscp.is_some_and(|own| own != tos.dscp())
    };
    let rival = if is_right { policy.rules.iter().find(is_rival) } else { None };
    let (status, lead) = match condition {
        Some(condition) => (Status::Unknown, format!("if {condition}: ")),
        None if other_verdict.is_some() => (Status::Unknown, "up to NCCL 2.30: ".into()),
        None if rival.is_some() => (Status::Unknown, String::new()),
        None if is_right && is_overridden => (Status::Warn, String::new()),
        None if is_right => (Status::Pass, String::new()),
        None if rule.is_some() => (Status::Unknown, String::new()),
        None if sender.is_in_use => (Status::Fail, String::new()),
        None => (Status::Unknown, "if the job uses it: ".into()),
    };
    let mut message = format!(
        "{lead}would put DSCP {} on the wire, from ToS {tos} ({origin}{notes})",
        tos.dscp()
    );
    if let Some(rule) = rule.or(rival) {
        let proviso = if is_right { "unless" } else { "only where" };
        message += &format!("; that is right {proviso} the rule {:?} applies", rule.name);
        fix = "give `check job` the running job's --pid, which judges its queue pairs".into();
    } else if !is_right {
        message += &format!("; the policy says DSCP {}", policy.roce.dscp);
    } else if sender.name == "NCCL" && tos == asked && job.get(CONTROL_VARIABLE).is_none() {
        message += &format!(
            "; NVIDIA's net plugin, if the job has it, needs {CONTROL_VARIABLE}={tos} too"
        );
    }
    let finding = Finding::new(sender.kind, status, &sender.name, message)
        .values(Some(tos), origin, wanted)
        .fix(fix);
    if status == Status::Fail && tos.0 == policy.roce.dscp.value() {
        return Some(
            finding.cause(format!("it takes the whole ToS byte, and DSCP {tos} is ToS {wanted}")),
        );
    }
    Some(finding)
}
