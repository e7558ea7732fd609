//! The priority on which a burst left, by the counters of the sender's physical port.
//!
//! They count a job's traffic too. So a rise shows little, but a priority that rose by less than the
//! burst cannot have carried it.

use roce_model::host::CongestionControl;
use roce_model::policy::{Policy, Trust};
use roce_model::self_test::Transport::Rc;
use roce_model::self_test::{Absence, Burst, Rewriting, Run, Way};
use roce_model::text::listed;
use roce_model::{Rocemark, fix};

use super::{Outcome, carried_nothing, headers, rewrite, stayed_inside, way_of};

/// A port is quiet if its other traffic is less than the burst by this factor, and so is not mistaken
/// for it.
const QUIET_FACTOR: u64 = 8;
/// Headers add under a half to a payload of 256 bytes, which is RoCE's smallest MTU.
const MOST_ON_THE_WIRE: u64 = 2;

/// The priorities that can have carried it.
fn carriers(burst: &Burst) -> Vec<u8> {
    (0..).zip(burst.sent).filter(|(_, sent)| *sent >= burst.payload).map(|(at, _)| at).collect()
}

/// Whether the packets are known to have crossed a cable.
pub(super) fn has_left(way: &Way) -> bool {
    let Some(burst) = way.burst else { return way.is_apart };
    let most = burst.sent.into_iter().max().unwrap_or(0);
    let stands_out =
        burst.background < burst.payload / QUIET_FACTOR && most < MOST_ON_THE_WIRE * burst.payload;
    most >= burst.payload && (way.is_apart || stands_out)
}

pub(super) fn wanted(run: &Run, policy: &Policy) -> u8 {
    policy.lane_of(run.dscp).map_or(run.dscp.default_priority(), |lane| lane.priority)
}

pub(super) fn judge(run: &Run, policy: &Policy) -> Outcome {
    let way = match way_of(run) {
        Ok(way) => way,
        Err(outcome) => return *outcome,
    };
    if run.broken.is_some() {
        return carried_nothing();
    }
    if !has_left(way) {
        return stayed_inside();
    }
    let wanted = wanted(run, policy);
    match &way.burst {
        Some(burst) => {
            let rose = (0..).zip(burst.sent).filter(|(_, sent)| *sent > 0);
            let rose =
                listed(rose.map(|(at, sent): (u8, u64)| format!("{sent} on priority {at}")), 8);
            by_counters(run, policy, burst, wanted)
                .found(format!("{} bytes written; sent {rose}", burst.payload))
        }
        None if run.driver.congestion_control == CongestionControl::Absent => {
            by_tag(way, policy, wanted)
        }
        None => Outcome::not_testable("this port does not count its bytes by priority")
            .fix("watch the switch's counters of that priority under a job"),
    }
}

fn by_counters(run: &Run, policy: &Policy, burst: &Burst, wanted: u8) -> Outcome {
    let carriers = carriers(burst);
    let named = carriers.iter().map(u8::to_string).collect::<Vec<_>>().join(" or ");
    let look = || fix!["see ", Rocemark::CheckHost];
    if !carriers.contains(&wanted) {
        if rewrite::may_have_chosen_another(run) {
            return rewrite::chosen_by_a_rule(format!("RC left on priority {named}"));
        }
        let cause = if let Some(tos) = run.forced.filter(|tos| tos.dscp() != run.dscp) {
            format!("the device-wide class {tos} overrides every queue pair's")
        } else if run.rewriting == Rewriting::Absent(Absence::MisreadsTos) {
            "this driver takes a ToS byte for a DSCP".into()
        } else if rewrite::has_failed(run) {
            "the request was not rewritten".into()
        } else {
            format!(
                "the NIC does not trust {}, or maps this class elsewhere",
                policy.host.trust.name().to_uppercase()
            )
        };
        return Outcome::failed(Rc, format!("RC left on priority {named}, not {wanted}"))
            .cause(cause)
            .fix(look());
    }
    // bnxt_en shows a queue's counter for each priority in it (Linux 6.12, bnxt_ethtool.c, `pri2cos_idx`).
    let own = burst.sent[usize::from(wanted)];
    if burst.sent.iter().filter(|sent| **sent == own).count() > 1 {
        return Outcome::not_testable(format!(
            "RC left on priority {named}, which share a counter"
        ))
        .cause(format!("priority {wanted} has no queue of its own"))
        .fix(look());
    }
    if carriers.len() > 1 {
        return Outcome::not_testable(format!(
            "RC left on priority {named}, which other traffic kept busy"
        ))
        .fix("test again while no job runs");
    }
    let left = format!("RC left on priority {wanted}");
    if !policy.is_lossless(wanted) {
        return Outcome::proven(Rc, format!("{left}, which the policy does not make lossless"));
    }
    match run.pfc.map(|pfc| pfc >> wanted & 1 != 0) {
        Some(true) => Outcome::proven(Rc, format!("{left}, for which the NIC has PFC on")),
        Some(false) => {
            Outcome::failed(Rc, format!("{left}, for which the NIC has PFC off")).fix(look())
        }
        None => Outcome::not_testable(format!("{left}, but whether that has PFC cannot be read"))
            .fix(look()),
    }
}

/// Soft-RoCE has no queues. Its packets have a priority only in a VLAN tag.
fn by_tag(way: &Way, policy: &Policy, wanted: u8) -> Outcome {
    let none = || {
        Outcome::not_testable("Soft-RoCE has a priority only in a VLAN tag")
            .fix("test on a NIC; or on a VLAN, with `trust = \"pcp\"` in the policy")
    };
    if policy.host.trust != Trust::Pcp {
        return none();
    }
    let seen = match &way.connection {
        Ok(captured) => &captured.priorities,
        Err(blind) => return headers::unseen("the VLAN tag of RC could not be seen".into(), blind),
    };
    if seen.is_empty() {
        none()
    } else if seen.iter().all(|priority| *priority == wanted) {
        Outcome::proven(Rc, format!("RC arrived with priority {wanted} in its VLAN tag"))
            .cause("Soft-RoCE has no PFC")
    } else {
        Outcome::failed(
            Rc,
            format!("RC arrived with priority {} in its VLAN tag, not {wanted}", listed(seen, 8)),
        )
        .fix(format!(
            "give the VLAN `egress-qos-map 0:{wanted}`, and see that no switch changes it"
        ))
    }
}
