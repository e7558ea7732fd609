//! Are a host's queue pairs in the class that they should be in?

use std::collections::BTreeMap;

use roce_model::host::QueuePair;
use roce_model::policy::Policy;
use roce_model::text::count;
use roce_model::{Finding, Status, worst_first};

pub fn check(queue_pairs: &[QueuePair], policy: &Policy) -> Vec<Finding> {
    let mut groups: BTreeMap<_, u64> = BTreeMap::new();
    for qp in queue_pairs.iter().filter(|qp| qp.tos().is_some()) {
        *groups
            .entry((qp.owner.pid, qp.owner.comm.as_deref(), qp.requested_tos, qp.forced_tos))
            .or_default() += 1;
    }
    let (wanted, tos) = (policy.roce.dscp, policy.roce.tos());
    let mut findings = Vec::new();
    for ((pid, comm, requested, forced), qps) in groups {
        let comm = comm.unwrap_or("?");
        let who =
            pid.map_or_else(|| format!("the kernel ({comm})"), |pid| format!("pid {pid} ({comm})"));
        let Some(dscp) = forced.or(requested).map(|tos| tos.dscp()) else { continue };
        let opened = format!("{who} opened {} at DSCP {dscp}", count(qps, "QP"));
        let overridden = requested.filter(|requested| requested.dscp() != dscp).map(|requested| {
            format!("; it asked for DSCP {}, and the device-wide class wins", requested.dscp())
        });
        let (id, status, fix) = match (policy.roce.allows(dscp), forced) {
            (true, _) if overridden.is_none() => continue,
            (true, _) => (
                "forced-class",
                Status::Warn,
                "to let jobs choose, write -1 to the device's tc/N/traffic_class".into(),
            ),
            (false, Some(_)) => (
                "mismarked",
                Status::Fail,
                format!("write {tos} or -1 to the device's tc/N/traffic_class"),
            ),
            (false, None) => (
                "mismarked",
                Status::Fail,
                format!("set NCCL_IB_TC={tos}, or start it with `rocemark exec -- CMD`"),
            ),
        };
        findings.push(
            Finding::new(
                id,
                status,
                &who,
                format!("{opened}{}; the policy says {wanted}", overridden.unwrap_or_default()),
            )
            .fix(fix),
        );
        if status == Status::Fail && dscp == wanted.mistaken_for_tos() && dscp.value() != 0 {
            findings.push(
                Finding::new(
                    "tos-dscp-confusion",
                    status,
                    who,
                    format!("DSCP {dscp} is what the ToS byte {wanted} gives"),
                )
                .fix(format!("write {tos} instead of {wanted}")),
            );
        }
    }
    worst_first(findings)
}
