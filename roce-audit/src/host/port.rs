//! What belongs to an RDMA port: its default class, GIDs and MTU.

use roce_diagnose::detect::{forced_class, link_down};
use roce_model::host::Port;
use roce_model::host::wanted::{self, OfPort};
use roce_model::policy::{Policy, Tos};
use roce_model::text::quoted;
use roce_model::{Finding, Fix, Status, fix};

use super::Compared;
use crate::kinds;

const LARGEST_ROCE_MTU: u32 = 4096;

pub fn check(port: &Port, policy: &Policy) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut is_forced = false;
    for wanted in wanted::of_port(port, policy) {
        match wanted {
            OfPort::DefaultTos(tos) => findings.push(default_tos(port, tos, policy)),
            OfPort::ForcedClass(_) => is_forced = true,
        }
    }
    // An uplink has no GIDs of its own.
    if !port.is_switchdev {
        findings.push(gid(port));
    }
    findings.push(mtu(port, policy));
    // A forced class overrides the job's own, so it is checked even if the policy asks for none.
    if is_forced || port.forced_class.is_some() {
        findings.push(forced_class(port, policy));
    }
    findings
}

/// `None` unless it is known not to be active.
pub fn state(port: &Port, severity: Status) -> Option<Finding> {
    if port.is_active()? {
        return None;
    }
    let compared = Compared {
        kind: link_down::KIND,
        subject: &subject(port),
        what: "the port",
        origin: "its state in sysfs",
        severity,
    };
    let finding = compared.equal(port.state.as_deref(), Port::ACTIVE);
    Some(finding.fix("bring its link up, or list it under exclude in [host]"))
}

pub fn subject(port: &Port) -> String {
    port.pf.as_ref().map_or_else(|| port.name(), |pf| format!("{} (VF of {pf})", port.name()))
}

fn shown(tos: Tos) -> String {
    format!("{tos} (DSCP {})", tos.dscp())
}

fn default_tos(port: &Port, wanted: Tos, policy: &Policy) -> Finding {
    let file = port.default_tos_file();
    let is_covered = port.forced_tos().is_some_and(|tos| policy.roce.allows(tos.dscp()));
    let severity = if is_covered || port.is_vf() { Status::Warn } else { Status::Fail };
    let compared = Compared {
        kind: kinds::DEFAULT_TOS,
        subject: &subject(port),
        what: "RDMA CM's default ToS",
        origin: &file,
        severity,
    };
    let finding = compared.judge(
        port.default_roce_tos.map(|tos| (shown(tos), policy.roce.allows(tos.dscp()))),
        shown(wanted),
    );
    let finding = finding.fix(super::apply_or(format!(
        "mkdir -p {} && echo {wanted} > {}",
        quoted(&format!("/sys/kernel/config/rdma_cm/{}", port.device)),
        quoted(&file)
    )));
    match port.default_roce_tos {
        Some(tos) if finding.status != Status::Pass && tos.0 == policy.roce.dscp.value() => {
            finding.cause("the file takes the whole ToS byte, not the DSCP")
        }
        Some(_) if finding.status != Status::Pass => finding.cause(
            "storage, libfabric and other RDMA CM programs take their class from it; NCCL does not",
        ),
        _ => finding,
    }
}

fn forced_class(port: &Port, policy: &Policy) -> Finding {
    let file = port.forced_class_file();
    let wanted = policy.roce.tos();
    let compared = Compared {
        kind: forced_class::KIND,
        subject: &subject(port),
        what: "the device-wide class",
        origin: &file,
        severity: Status::Fail,
    };
    if let Some((tos, rule)) = port.forced_tos().zip(policy.rule_parting_tenants()) {
        return (compared.judge(Some((shown(tos), false)), "unset".to_owned()))
            .cause(format!("it puts all jobs in one class, and so beats the rule {:?}", rule.name))
            .fix(Fix::verbatim(format!("echo -1 > {}", quoted(&file))));
    }
    let found = port.forced_class.as_ref().map(|class| match class.tos {
        Some(tos) => (shown(tos), tos.dscp() == policy.roce.dscp),
        None if class.rules.is_empty() => ("unset".into(), !policy.host.force_class),
        None => {
            let is_allowed = |rule: &String| {
                rule.rsplit_once("tclass=")
                    .and_then(|(_, tos)| tos.trim().parse().ok())
                    .is_some_and(|tos| policy.roce.allows(Tos(tos).dscp()))
            };
            (class.rules.join(" "), class.rules.iter().all(is_allowed))
        }
    });
    let finding = compared.judge(
        found,
        if policy.host.force_class { shown(wanted) } else { format!("unset or {}", shown(wanted)) },
    );
    let finding = finding.fix(fix![
        Fix::verbatim(format!("echo {wanted} > {}", quoted(&file))),
        " # needs OFED, and moves running jobs to that class too"
    ]);
    if port.forced_tos().is_some() {
        finding.cause(
            "it beats what verbs jobs ask for, but not DEVX users such as UCX: only a capture \
             shows theirs",
        )
    } else {
        finding
    }
}

fn gid(port: &Port) -> Finding {
    let table = format!("/sys/class/infiniband/{}/ports/{}/gids", port.device, port.port);
    let compared = Compared {
        kind: kinds::GID,
        subject: &subject(port),
        what: "the routable RoCE v2 GID",
        origin: &table,
        severity: if port.is_vf() { Status::Warn } else { Status::Fail },
    };
    let best = port.best_gid().map(|gid| (format!("index {} ({})", gid.index, gid.address), true));
    let are_all_known = !port.has_more_gids
        && port.gids.as_ref().is_some_and(|gids| gids.iter().all(|gid| gid.roce_version.is_some()));
    let found = best.or(are_all_known.then(|| ("missing".into(), false)));
    let netdev = port.netdev.as_deref().map_or("its interface".into(), quoted);
    compared.judge(found, "at least one").fix(format!("give {netdev} an IP address"))
}

pub fn mtu(port: &Port, policy: &Policy) -> Finding {
    let netdev = port.netdev.as_deref().unwrap_or("NETDEV");
    let origin = format!("/sys/class/net/{netdev}/mtu");
    let compared = Compared {
        kind: kinds::MTU,
        subject: &subject(port),
        what: "the MTU",
        origin: &origin,
        severity: if policy.host.mtu.is_some() { Status::Fail } else { Status::Warn },
    };
    let is_right = |mtu| {
        policy.host.mtu.map_or(port.roce_mtu() == Some(LARGEST_ROCE_MTU), |wanted| wanted == mtu)
    };
    let found = match (port.mtu, port.active_mtu) {
        (Some(mtu), _) => {
            let found = format!("{mtu}, for a RoCE MTU of {}", port.roce_mtu().unwrap_or(0));
            Some((found, is_right(mtu)))
        }
        (None, Some(active)) => {
            let of_policy = Port { mtu: policy.host.mtu, ..Port::default() }.roce_mtu();
            let fits = active == of_policy.unwrap_or(LARGEST_ROCE_MTU);
            // Many MTUs give the same one for RoCE, so that cannot show the policy's.
            let tells = !fits || of_policy.is_none();
            tells.then(|| (format!("one that gives a RoCE MTU of {active}"), fits))
        }
        (None, None) => None,
    };
    let wanted = policy
        .host
        .mtu
        .map_or(format!("4200 or more, for a RoCE MTU of {LARGEST_ROCE_MTU}"), |mtu| {
            mtu.to_string()
        });
    let command =
        format!("ip link set dev {} mtu {}", quoted(netdev), policy.host.mtu.unwrap_or(9000));
    compared
        .judge(found, wanted)
        .fix(fix![Fix::verbatim(command), " # only with the same on the switches and every peer"])
}
