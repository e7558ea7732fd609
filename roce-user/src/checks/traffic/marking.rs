//! Is traffic in the class that it should be in?

use std::collections::{BTreeMap, BTreeSet};

use roce_common::packet::Class;
use roce_model::flows::{Flow, TcpEcn, Totals};
use roce_model::policy::{Dscp, Policy};
use roce_model::text::count;
use roce_model::{Finding, Status};

use super::{grouped, names, sum};

/// Flows of smaller packets on average are only acknowledgements.
const DATA_PACKET_BYTES: u64 = 128;
const CM_QP: u32 = 1;

fn cnps(flow: &Flow) -> u64 {
    flow.carried().map_or(0, |carried| carried.cnp)
}

pub fn carries_data(flow: &Flow) -> bool {
    flow.dest_qp() != Some(CM_QP)
        && (flow.reading.requests.is_some() && flow.is_roce()
            || flow.reading.counts.bytes() / flow.packets().max(1) > DATA_PACKET_BYTES)
}

fn left_wrong(flow: &Flow) -> u64 {
    flow.reading.counts.mismarked().saturating_sub(flow.reading.counts.rewritten())
}

fn job_fix(dscp: Dscp) -> String {
    format!(
        "start the job with `rocemark exec --dscp {dscp} -- CMD`, or set NCCL_IB_TC={}; \
         `rocemark check job --pid PID` shows which setting wins",
        dscp.with_ect()
    )
}

/// `remarked` packets of the totals were put in the wrong class on the way, and not by their sender.
pub fn mismarked(flows: &[&Flow], totals: &Totals, remarked: u64, policy: &Policy) -> Vec<Finding> {
    let class = |flow: &Flow| {
        let wanted = flow.reading.wanted_dscp;
        let found = flow
            .marking()
            .map(|(dscp, _)| dscp)
            .filter(|dscp| wanted.is_some_and(|wanted| wanted != *dscp));
        (flow.reading.counts.mismarked() > 0)
            .then(|| (flow.hosts().0, flow.is_roce(), found, wanted))
    };
    let lead = if totals.untracked > 0 { "at least " } else { "" };
    let mut findings = Vec::new();
    for ((host, is_roce, found, wanted), flows) in grouped(flows, class) {
        let (packets, unfixed) =
            (sum(&flows, |flow| flow.reading.counts.mismarked()), sum(&flows, left_wrong));
        let status = if unfixed == 0 { Status::Warn } else { Status::Fail };
        let seen = found
            .zip(wanted)
            .map_or("in a class that the policy does not allow".into(), |(found, wanted)| {
                format!("at DSCP {found}, where the policy says {wanted}")
            });
        let outcome = if unfixed == 0 { "; all were rewritten" } else { "" };
        let finding = Finding::new(
            "mismarked",
            status,
            host,
            format!("{lead}{} {seen}, in {}{outcome}", count(packets, "packet"), names(&flows)),
        )
        .strength(packets);
        if !is_roce {
            findings.push(
                finding
                    .cause("the application does not set its socket's class")
                    .fix("set IP_TOS in it, or enforce the rule with --mode rewrite"),
            );
            continue;
        }
        let wanted = wanted.unwrap_or(policy.roce.dscp);
        let cause = if found.is_some_and(|found| found.value() == 0) {
            "nothing sets the traffic class, and NCCL and RDMA CM default to 0; or a switch on \
             the way resets it"
        } else {
            "the job, the host or a switch on the way sets another class"
        };
        findings.push(finding.cause(cause).fix(job_fix(wanted)));
        if let Some(found) =
            found.filter(|found| *found == wanted.mistaken_for_tos() && found.value() != 0)
        {
            let message =
                format!("DSCP {found} is what the ToS byte {wanted} gives, in {}", names(&flows));
            let finding = Finding::new("tos-dscp-confusion", status, host, message)
                .cause(format!("{wanted} was written where the whole ToS byte is meant"));
            findings.push(finding.fix(format!(
                "write {} instead of {wanted} in NCCL_IB_TC, --tclass or default_roce_tos",
                wanted.with_ect()
            )));
        }
    }
    let summary = totals.summary();
    let unlisted = summary.mismarked.saturating_sub(remarked);
    if findings.is_empty() && unlisted > 0 {
        let status = if summary.rewritten >= unlisted { Status::Warn } else { Status::Fail };
        let message = format!(
            "{} outside the listed flows differed from the policy",
            count(unlisted, "packet")
        );
        findings.push(
            Finding::new("mismarked", status, "totals", message)
                .fix("see the `total` records of --format json for their interface and DSCP"),
        );
    }
    findings
}

pub fn one_way(flows: &[&Flow], policy: &Policy) -> Vec<Finding> {
    // Right and wrong packets for each direction of a connection, or of two hosts' unpaired flows.
    let mut sides: BTreeMap<_, (u64, u64)> = BTreeMap::new();
    for flow in flows.iter().filter(|flow| flow.is_roce() && flow.key.id != CM_QP) {
        let (right, wrong) =
            sides.entry((flow.hosts(), flow.peer.map(|peer| (peer.qp, flow.key.id)))).or_default();
        *right += flow.packets().saturating_sub(cnps(flow)).saturating_sub(left_wrong(flow));
        *wrong += left_wrong(flow);
    }
    let is_one_way = |&(&((src, dst), qps), &(right, wrong)): &(&(_, Option<(u32, u32)>), _)| {
        right == 0
            && wrong > 0
            && matches!(
                sides.get(&((dst, src), qps.map(|(own, peer)| (peer, own)))),
                Some((1.., 0))
            )
    };
    let pairs: BTreeSet<_> =
        sides.iter().filter(is_one_way).map(|((hosts, _), _)| *hosts).collect();
    let finding = |(src, dst)| {
        Finding::new(
            "one-way-marking",
            Status::Fail,
            format!("{src} > {dst}"),
            format!(
                "{dst} marks its packets to {src} as the policy says, but not the other way round"
            ),
        )
        .cause("the class is set on one side only, or for another library than the job uses")
        .fix(format!("on {src}: {}", job_fix(policy.roce.dscp)))
    };
    pairs.into_iter().map(finding).collect()
}

pub fn not_ect(flows: &[&Flow], policy: &Policy) -> Vec<Finding> {
    let incapable = |flow: &Flow| flow.reading.counts.not_ect().saturating_sub(cnps(flow));
    let is_corrected = |flow: &Flow| policy.roce.ect && flow.reading.counts.rewritten() > 0;
    let sender = |flow: &Flow| {
        (flow.is_roce()
            && carries_data(flow)
            && !is_corrected(flow)
            && 2 * incapable(flow) > flow.packets())
        .then(|| flow.hosts().0)
    };
    let finding = |(host, flows): (_, Vec<&Flow>)| {
        let message = format!(
            "{} without ECN, in {}: a congested switch must drop them instead of marking",
            count(sum(&flows, incapable), "RoCE packet"),
            names(&flows)
        );
        Finding::new("not-ect", Status::Warn, host, message)
            .cause("the ToS byte has no ECT bit, or DCQCN is off on the sender's NIC")
            .fix(format!("use ToS {}, and run `rocemark check host` on {host}", policy.roce.tos()))
    };
    grouped(flows, sender).into_iter().map(finding).collect()
}

pub fn cnp_class(flows: &[&Flow], policy: &Policy) -> Vec<Finding> {
    let wanted = policy.roce.cnp_dscp;
    let class = |flow: &Flow| {
        flow.reading
            .cnp_marking
            .filter(|(dscp, _)| *dscp != wanted)
            .map(|(dscp, _)| (flow.hosts().0, dscp))
    };
    let finding = |((host, dscp), flows): (_, Vec<&Flow>)| {
        Finding::new(
            "cnp-class",
            Status::Warn,
            host,
            format!(
                "{} at DSCP {dscp}, where the policy says {wanted}",
                count(sum(&flows, cnps), "CNP")
            ),
        )
        .cause(
            "the NIC's CNP class differs, so CNPs may wait behind the data that they should \
             slow",
        )
        .fix(format!(
            "run `rocemark apply` on {host}, or set cnp_dscp = {dscp} in the policy if that is \
             meant"
        ))
    };
    grouped(flows, class).into_iter().map(finding).collect()
}

pub fn tcp_in_lossless_class(flows: &[&Flow], policy: &Policy) -> Vec<Finding> {
    let lossless = policy.roce.dscp;
    if policy
        .rules
        .iter()
        .any(|rule| rule.classes.contains(&Class::Tcp) && rule.dscp == Some(lossless))
    {
        return Vec::new();
    }
    let is_intruder = |flow: &Flow| {
        !flow.is_roce()
            && flow.marking().is_some_and(|(dscp, _)| dscp == lossless)
            && flow.reading.counts.rewritten() == 0
    };
    let finding = |(host, flows): (_, Vec<&Flow>)| {
        Finding::new(
            "tcp-in-lossless-class",
            Status::Warn,
            host,
            format!(
                "TCP at DSCP {lossless}, in {}: it can fill the lossless queue and pause RoCE",
                names(&flows)
            ),
        )
        .cause("an application or firewall rule gives TCP the class of RoCE")
        .fix("set remark_others = 0 under [roce], with --mode rewrite")
    };
    grouped(flows, |flow| is_intruder(flow).then(|| flow.hosts().0))
        .into_iter()
        .map(finding)
        .collect()
}

pub fn tcp_ecn_off(flows: &[&Flow], policy: &Policy) -> Vec<Finding> {
    let lacks_ecn = |flow: &Flow| {
        let counts = &flow.reading.counts;
        let is_off = flow
            .tcp_ecn
            .map_or(carries_data(flow) && counts.not_ect() == counts.packets(), |ecn| {
                ecn == TcpEcn::None
            });
        !flow.is_roce()
            && policy.host.tcp_ecn != 0
            && counts.bytes() >= policy.thresholds.tcp_ecn_bytes
            && is_off
    };
    let finding = |(host, flows): (_, Vec<&Flow>)| {
        Finding::new(
            "tcp-ecn-off",
            Status::Warn,
            host,
            format!(
                "TCP without ECN, in {}: congestion costs it packets. RoCE is not affected",
                names(&flows)
            ),
        )
        .cause(
            "the connecting side does not ask for ECN, which is Linux's default in every new \
             network namespace",
        )
        .fix("set net.ipv4.tcp_ecn=1 in the namespace of the connecting side")
    };
    grouped(flows, |flow| lacks_ecn(flow).then(|| flow.hosts().0))
        .into_iter()
        .map(finding)
        .collect()
}
