//! Works out which class each of a job's libraries will ask for.

pub mod queue_pairs;
mod transport;

use std::collections::BTreeMap;

use roce_model::host::{self, Port, Snapshot};
use roce_model::policy::dscp::parse_integer;
use roce_model::policy::{Policy, Tos, matches_any};
use roce_model::text::some_of;
use roce_model::{Finding, Kind, Status};

use crate::audit::kinds;
use crate::enforce::exec::TOS_VARIABLE;
use crate::sources::host::job::Job;

struct Library {
    kind: &'static Kind,
    name: &'static str,
    variable: &'static str,
    default: Option<Tos>,
    /// It can program the NIC directly (DEVX), past the device-wide class.
    may_bypass: bool,
}

const fn library(kind: &'static Kind, name: &'static str, variable: &'static str) -> Library {
    Library { kind, name, variable, default: None, may_bypass: true }
}

const LIBRARIES: [Library; 9] = [
    Library {
        default: Some(Tos(0)),
        may_bypass: false,
        ..library(kinds::NCCL_CLASS, "NCCL", "NCCL_IB_TC")
    },
    Library {
        may_bypass: false,
        ..library(kinds::NCCL_CLASS, "NCCL's control traffic", CONTROL_CLASS)
    },
    library(kinds::NCCL_CLASS, "NCCL's GPU-initiated traffic", "NCCL_GIN_IB_TC"),
    Library { default: Some(Tos(106)), ..library(kinds::UCX_CLASS, "UCX", "UCX_IB_TRAFFIC_CLASS") },
    library(kinds::UCX_CLASS, "UCX's rc_mlx5", "UCX_RC_MLX5_TRAFFIC_CLASS"),
    library(kinds::UCX_CLASS, "UCX's dc_mlx5", "UCX_DC_MLX5_TRAFFIC_CLASS"),
    Library {
        may_bypass: false,
        ..library(kinds::UCX_CLASS, "UCX's rc_verbs", "UCX_RC_VERBS_TRAFFIC_CLASS")
    },
    Library {
        default: Some(Tos(0)),
        ..library(kinds::NVSHMEM_CLASS, "NVSHMEM", "NVSHMEM_IB_TRAFFIC_CLASS")
    },
    Library {
        may_bypass: false,
        ..library(kinds::CM_CLASS, "libfabric and other RDMA CM programs", TOS_VARIABLE)
    },
];
const CONTROL_CLASS: &str = "NCCL_IB_FIFO_TC";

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

/// Leaves out what concerns libraries that a process has not loaded. Until it has loaded
/// libibverbs, it may be a launcher or still be starting, and nothing is left out.
pub fn keep_loaded(findings: &mut Vec<Finding>, loaded: &[host::Library]) {
    if loaded.contains(&host::Library::Verbs) {
        findings.retain(|finding| library_of(finding.kind).is_none_or(|of| loaded.contains(&of)));
    }
}

/// Settings do not fail where all the queue pairs that were `seen` are right in spite of them.
pub fn overrule(findings: &mut [Finding], seen: &[Finding]) {
    if seen.is_empty() || seen.iter().any(|finding| finding.status != Status::Pass) {
        return;
    }
    let classes = [kinds::NCCL_CLASS, kinds::UCX_CLASS, kinds::NVSHMEM_CLASS, kinds::CM_CLASS];
    for finding in findings {
        if finding.status == Status::Fail && classes.contains(&finding.kind) {
            finding.status = Status::Warn;
            finding.message += "; but the queue pairs that it has now are right";
        }
    }
}

pub fn check(job: &Job, host: &Snapshot, policy: &Policy) -> Vec<Finding> {
    let ports: Vec<&Port> = host
        .roce_ports()
        .filter(|port| {
            !matches_any(&policy.host.exclude, &port.device) && transport::is_chosen(job, port)
        })
        .collect();
    let mut by_forced: BTreeMap<Option<Tos>, Vec<&Port>> = BTreeMap::new();
    ports.iter().for_each(|port| by_forced.entry(port.forced_tos()).or_default().push(port));
    if by_forced.is_empty() {
        by_forced.insert(None, Vec::new());
    }
    let mut findings = transport::check(job, host, &ports);
    for library in &LIBRARIES {
        findings.extend(by_forced.values().filter_map(|ports| class(library, job, ports, policy)));
    }
    if job.get(TOS_VARIABLE).is_none() {
        findings.extend(cm_defaults(&ports, policy));
    }
    if let Some(set) = job.get("FI_VERBS_TOS") {
        let finding = Finding::new(
            kinds::LIBFABRIC_TOS,
            Status::Warn,
            "libfabric",
            format!("FI_VERBS_TOS={} has no effect: it is in no libfabric release", set.value),
        );
        findings.push(
            finding
                .values(Some(&set.value), &set.origin, "unset")
                .fix("start the job with `rocemark exec -- CMD`"),
        );
    }
    findings.extend(ports.iter().map(|port| super::host::mtu(port, policy)));
    findings
}

fn is_automatic(value: &str) -> bool {
    value == "-1" || value.eq_ignore_ascii_case("auto")
}

/// NCCL reads its numbers as C does, so a leading zero means octal.
fn parse_value(variable: &str, value: &str) -> Option<i64> {
    match value.strip_prefix('0').filter(|_| variable.starts_with("NCCL_")) {
        Some(octal) if octal.starts_with(|digit: char| digit.is_ascii_digit()) => {
            i64::from_str_radix(octal, 8).ok()
        }
        _ => parse_integer(value),
    }
}

/// `ports` agree in their device-wide class.
fn class(library: &Library, job: &Job, ports: &[&Port], policy: &Policy) -> Option<Finding> {
    let (variable, wanted) = (library.variable, policy.roce.tos());
    let fix = if variable == TOS_VARIABLE {
        "start the job with `rocemark exec -- CMD`".into()
    } else if variable == CONTROL_CLASS {
        format!(
            "if it has a class of its own on purpose, list that under allow in [roce]; \
             otherwise unset {variable}"
        )
    } else {
        format!("export {variable}={wanted}")
    };
    let set = job.get(variable).filter(|set| !is_automatic(&set.value));
    let (asked, mut origin) = match set {
        None => (library.default?, format!("its default, as {variable} is not set")),
        Some(set) => {
            match parse_value(variable, &set.value).and_then(|value| u8::try_from(value).ok()) {
                Some(tos) => (Tos(tos), format!("{variable} in {}", set.origin)),
                None => {
                    let finding = Finding::new(
                        library.kind,
                        Status::Fail,
                        library.name,
                        format!(
                            "{variable}={} in {} is not a ToS byte from 0 to 255",
                            set.value, set.origin
                        ),
                    );
                    return Some(finding.values(Some(&set.value), &set.origin, wanted).fix(fix));
                }
            }
        }
    };
    let beaten = job
        .all(variable)
        .iter()
        .skip(1)
        .map(|loser| format!("; it beats {} in {}", loser.value, loser.origin));
    let mut notes: String = beaten.collect();
    let mut tos = asked;
    let forced =
        ports.first().and_then(|port| Some((port.forced_tos()?, port.forced_class_file())));
    let follows_device = !library.may_bypass || (set.is_none() && library.name == "UCX");
    match &forced {
        Some((forced, file)) if follows_device => {
            notes = format!(
                "; on {} it beats {asked} from {origin}",
                some_of(ports.iter().map(|port| port.name()), 4)
            );
            (tos, origin) = (*forced, format!("the device-wide class in {file}"));
        }
        Some((forced, _)) => {
            notes += &format!("; the device-wide {forced} wins only where it does not use DEVX");
        }
        None => {}
    }
    let is_overridden = set.is_some() && tos.dscp() != asked.dscp();
    let status = match policy.roce.allows(tos.dscp()) {
        true if is_overridden => Status::Warn,
        true => Status::Pass,
        // Nothing tells whether the job uses these two at all.
        false
            if library.name != "NCCL"
                && !job.mentions(variable.split_inclusive('_').next().unwrap_or(variable)) =>
        {
            Status::Unknown
        }
        false => Status::Fail,
    };
    let lead = if status == Status::Unknown { "if the job uses it: " } else { "" };
    let verdict = if policy.roce.allows(tos.dscp()) {
        String::new()
    } else {
        format!("; the policy says DSCP {}", policy.roce.dscp)
    };
    let message = format!(
        "{lead}would put DSCP {} on the wire, from ToS {tos} ({origin}{notes}){verdict}",
        tos.dscp()
    );
    let fix = forced
        .filter(|_| follows_device)
        .map_or(fix, |(_, file)| format!("write {wanted} to {file}, or -1 to let jobs choose"));
    let finding = Finding::new(library.kind, status, library.name, message)
        .values(Some(tos), origin, wanted)
        .fix(fix);
    Some(if status == Status::Fail && tos.0 == policy.roce.dscp.value() {
        finding.cause(format!("it takes the whole ToS byte, and DSCP {tos} is ToS {wanted}"))
    } else {
        finding
    })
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
            .fix("run `rocemark apply`, or start the job with `rocemark exec -- CMD`")
    };
    by_class.into_iter().map(finding).collect()
}
