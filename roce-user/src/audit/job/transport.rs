//! Whether a job will use routable RoCE at all: its devices, GIDs and RoCE version.

use roce_model::host::{Port, Snapshot};
use roce_model::text::some_of;
use roce_model::{Finding, Status};

use super::{is_automatic, parse_value};
use crate::audit::host::shared_subnets;
use crate::audit::kinds;
use crate::sources::host::job::{Job, Variable};

/// `ports` are those that the job has chosen.
pub fn check(job: &Job, host: &Snapshot, ports: &[&Port]) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut flag = |variable: &str, is_wrong: &dyn Fn(&str) -> bool, status, effect: &str| {
        if let Some(set) = job.get(variable).filter(|set| is_wrong(&set.value)) {
            let message = format!("{variable}={} ({}) {effect}", set.value, set.origin);
            let finding = Finding::new(kinds::NCCL_TRANSPORT, status, "NCCL", message);
            findings.push(
                finding
                    .values(Some(&set.value), &set.origin, "unset")
                    .fix(format!("correct or unset {variable}")),
            );
        }
    };
    flag(
        "NCCL_IB_DISABLE",
        &|value| value != "0",
        Status::Warn,
        "makes it use TCP, which its class does not reach",
    );
    flag(
        "NCCL_IB_ROCE_VERSION_NUM",
        &|value| value == "1",
        Status::Fail,
        "asks for RoCEv1, which has no DSCP or ECN",
    );
    let has_none = !host.ports.is_empty() && !host.ports.iter().any(|port| is_chosen(job, port));
    let devices = some_of(host.ports.iter().map(|port| &port.device), 16);
    flag(
        "NCCL_IB_HCA",
        &|_| has_none,
        Status::Fail,
        &format!("leaves none of the devices {devices}, so it falls back to TCP"),
    );

    findings.extend(named_but_down(job, host));
    findings.extend(shared_subnets(ports));

    for variable in ["NCCL_IB_GID_INDEX", "UCX_IB_GID_INDEX", "NVSHMEM_IB_GID_INDEX"] {
        if let Some(set) = job.get(variable).filter(|set| !is_automatic(&set.value)) {
            findings.extend(ports.iter().map(|port| gid(variable, set, Some(port), ports)));
            findings.extend(ports.is_empty().then(|| gid(variable, set, None, ports)));
        }
    }
    if findings.iter().all(|finding| finding.kind != kinds::GID_INDEX) {
        findings.extend(ports.iter().map(|port| automatic_gid(port)));
    }
    findings
}

/// NCCL passes over such a port without a word, and the job runs on the others or on TCP.
fn named_but_down(job: &Job, host: &Snapshot) -> Option<Finding> {
    let set = job.get("NCCL_IB_HCA").filter(|set| !set.value.starts_with('^'))?;
    let is_down = |port: &&Port| port.state.as_ref().is_some_and(|state| state != "ACTIVE");
    let is_named = |port: &&Port| set.value.split(['=', ',', ':']).any(|name| name == port.device);
    let down: Vec<String> =
        host.ports.iter().filter(is_down).filter(is_named).map(Port::name).collect();
    if down.is_empty() {
        return None;
    }
    let message = format!(
        "NCCL_IB_HCA={} ({}) names ports that are down: {}",
        set.value,
        set.origin,
        some_of(&down, 8)
    );
    let finding = Finding::new(kinds::NCCL_TRANSPORT, Status::Fail, "NCCL", message);
    Some(
        finding
            .values(Some(&set.value), &set.origin, "active ports")
            .fix("bring them up, or drain this node"),
    )
}

fn automatic_gid(port: &Port) -> Finding {
    let (status, message) = match (port.best_gid(), &port.gids) {
        (Some(gid), _) => (
            Status::Pass,
            format!(
                "no index is set, and there is a routable entry to choose: {}, RoCE v2, {}",
                gid.index, gid.address
            ),
        ),
        (None, Some(_)) => (
            Status::Warn,
            "no index is set, and there is no routable RoCE v2 entry to choose".into(),
        ),
        (None, None) => (Status::Unknown, "no index is set, and the table cannot be read".into()),
    };
    Finding::new(kinds::GID_INDEX, status, port.name(), message)
        .fix("see that its interface has an IP address")
}

/// NCCL_IB_HCA lists prefixes; "=" makes them exact, and "^" turns the list round.
pub fn is_chosen(job: &Job, port: &Port) -> bool {
    let Some(list) = job.get("NCCL_IB_HCA").map(|set| set.value.as_str()) else { return true };
    let names =
        list.trim_start_matches(['^', '=']).split(',').filter_map(|entry| entry.split(':').next());
    let is_listed = names.into_iter().any(|name| {
        if list.contains('=') { port.device == name } else { port.device.starts_with(name) }
    });
    is_listed != list.starts_with('^')
}

fn gid(variable: &str, set: &Variable, port: Option<&Port>, all: &[&Port]) -> Finding {
    let best = port.and_then(Port::best_gid);
    let index = parse_value(variable, &set.value);
    let entry = port
        .and_then(|port| port.gids.as_ref())
        .map(|gids| gids.iter().find(|gid| Some(gid.index.into()) == index));
    let (status, is) = match entry {
        None => (Status::Unknown, "in a table that cannot be read".into()),
        Some(None) => (Status::Fail, "not in the table, so the job cannot connect".into()),
        Some(Some(gid)) => {
            let scope = if gid.is_link_local() { "link-local " } else { "" };
            match gid.roce_version {
                None => (
                    Status::Unknown,
                    format!("{scope}{}, of a RoCE version that cannot be read", gid.address),
                ),
                Some(2) if !gid.is_link_local() => {
                    (Status::Pass, format!("RoCE v2, {}", gid.address))
                }
                Some(1) => (
                    Status::Fail,
                    format!("RoCE v1, {scope}{}, which has no DSCP or ECN", gid.address),
                ),
                Some(version) => (
                    Status::Warn,
                    format!("RoCE v{version}, {scope}{}, which cannot be routed", gid.address),
                ),
            }
        }
    };
    let fits_all =
        |index| all.iter().all(|port| port.best_gid().is_some_and(|gid| gid.index == index));
    let fix = match best {
        Some(best) if fits_all(best.index) => {
            format!("export {variable}={} (RoCE v2, {}), or unset it", best.index, best.address)
        }
        Some(_) => format!("unset {variable}, as no one index fits all of the job's ports"),
        None => format!("unset {variable}, and give the interface an IP address"),
    };
    Finding::new(
        kinds::GID_INDEX,
        status,
        port.map_or("no RoCE port".into(), Port::name),
        format!("{variable}={} ({}) is {is}", set.value, set.origin),
    )
    .values(
        Some(&set.value),
        &set.origin,
        best.map_or("a routable RoCE v2 entry".into(), |best| best.index.to_string()),
    )
    .fix(fix)
}
