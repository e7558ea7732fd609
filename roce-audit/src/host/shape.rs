//! Whether a node has all its rails, each up, at its speed and with its firmware.

use roce_diagnose::detect::{link_down, slow_link};
use roce_model::host::{Netdev, Port};
use roce_model::policy::{Policy, WantedRails, matches_any};
use roce_model::text::{count, listed, some_of};
use roce_model::{Finding, Rocemark, Status, fix};

use super::Compared;
use super::port::subject;
use super::rails::{NicKind, Rails, speed};
use crate::kinds;

/// One short of these, a node has almost surely lost a rail. Three NICs may well be meant.
pub(crate) const FULL_SETS: [usize; 2] = [8, 16];
const FIND_IT: &str =
    "look for the NIC in `lspci` and `dmesg`, and see that its RDMA driver is loaded";

/// Unless it `sees_all` devices, a rail may be at work in a pod.
pub fn check(rails: &Rails<'_>, sees_all: bool, policy: &Policy) -> Vec<Finding> {
    let mut findings = Vec::from_iter(presence(rails, sees_all, policy));
    for port in &rails.ports {
        findings.extend(members(port, rails));
        findings.extend(pace(port, rails, policy));
        findings.extend(firmware(port, rails, policy));
    }
    findings
}

/// Whether every rail is there, up or not.
pub fn presence(rails: &Rails<'_>, sees_all: bool, policy: &Policy) -> Option<Finding> {
    if rails.are_only_some {
        return None;
    }
    let found = rails.ports.len();
    let (wanted, is_whole) = match &policy.host.shape.rails {
        None => return one_short(rails, sees_all, policy),
        Some(WantedRails::Number(number)) => (*number, found >= *number),
        Some(WantedRails::Named(_)) => (found + rails.missing.len(), rails.missing.is_empty()),
    };
    let mut message = format!("it has {found} of {}", count(wanted, "rail"));
    if is_whole {
        message = format!("it has {}", count(found, "rail"));
    } else if !rails.missing.is_empty() {
        message += &format!(", and lacks {}", listed(&rails.missing, 4));
    }
    let finding = |status| {
        Finding::new(kinds::RAILS, status, "host", &*message).values(Some(found), "sysfs", wanted)
    };
    Some(if is_whole {
        finding(Status::Pass)
    } else if sees_all {
        let names = some_of(rails.ports.iter().map(|port| &port.device), 16);
        let there = if found == 0 { "none is there".into() } else { format!("those are {names}") };
        finding(Status::Fail)
            .cause(format!("{there}; a NIC has failed, or is excluded"))
            .fix(FIND_IT)
    } else {
        finding(Status::Unknown)
            .cause("the others may be in pods, where RDMA devices are out of view")
            .fix(fix!["run ", Rocemark::Check, " as root on the host, which looks into the pods"])
    })
}

fn one_short(rails: &Rails<'_>, sees_all: bool, policy: &Policy) -> Option<Finding> {
    let found = rails.ports.len();
    if !sees_all || !policy.host.exclude.is_empty() || !FULL_SETS.contains(&(found + 1)) {
        return None;
    }
    let message = format!("it has {found} rails, and nodes usually have {}", found + 1);
    let finding = Finding::new(kinds::RAILS, Status::Warn, "host", message);
    Some(finding.fix(format!("{FIND_IT}. Set rails in [host], so that a node without one fails")))
}

/// A bond stays up on one member, and mlx5 gives the rate of only one (Linux 6.12, mlx5/main.c,
/// `mlx5_query_port_roce`).
fn members<'a>(port: &'a Port, rails: &Rails<'a>) -> Option<Finding> {
    if !port.is_bond || port.is_active() == Some(false) {
        return None;
    }
    let those = |is_one: &dyn Fn(&Netdev) -> bool| {
        let names = listed(port.links.iter().filter(|link| is_one(link)).map(|link| &link.name), 4);
        (!names.is_empty()).then_some(names)
    };
    let top = port.links.iter().filter_map(|link| link.member_mbps).max();
    let usual = outvoted(port, rails.around(port), |port| Some(port.links.len()));
    let (kind, message) = if let Some(names) = those(&|link| link.is_down_in_bond) {
        (link_down::KIND, format!("its bond has lost {names}"))
    } else if let Some(usual) = usual.filter(|usual| *usual > port.links.len()) {
        (
            link_down::KIND,
            format!("its bond has {} of the {usual} members that its like have", port.links.len()),
        )
    } else {
        let names = those(&|link| link.member_mbps.is_some() && link.member_mbps < top)?;
        (slow_link::KIND, format!("in its bond, {names} is slower than the rest"))
    };
    let finding = Finding::new(kind, Status::Fail, subject(port), message);
    Some(finding.fix("see that member's cable, and the switch's port and LACP"))
}

/// The value that most rails of this one's kind have, if that is another than its own.
pub(super) fn outvoted<'a, T: Ord>(
    port: &'a Port,
    rails: &[&'a Port],
    value: impl Fn(&'a Port) -> Option<T>,
) -> Option<T> {
    let (own, kind) = (value(port)?, NicKind::of(port));
    let like = rails.iter().filter(|other| NicKind::of(other) == kind);
    let mut values: Vec<T> = like.filter_map(|other| value(other)).collect();
    values.sort_unstable();
    let middle = values.len() / 2;
    let votes = values.iter().filter(|it| Some(*it) == values.get(middle)).count();
    (2 * votes > values.len() && values[middle] != own).then(|| values.swap_remove(middle))
}

pub(super) fn pace(port: &Port, rails: &Rails<'_>, policy: &Policy) -> Option<Finding> {
    if port.is_active() == Some(false) || port.is_software() {
        return None;
    }
    let own = speed(port);
    let (wanted, severity, by_whom) = match policy.host.shape.speed_gbps {
        Some(least) => (least, Status::Fail, "the policy asks for"),
        None => {
            let like = rails
                .around(port)
                .iter()
                .filter(|other| NicKind::of(other).is_of_model(NicKind::of(port)));
            let (faster, as_slow): (Vec<u32>, Vec<u32>) =
                like.filter_map(|other| speed(other)).partition(|other| Some(*other) > own);
            // Then it is the fast one that is no rail.
            let is_a_full_set =
                faster.len() == 1 && as_slow.len() > 1 && as_slow.len().is_power_of_two();
            if own.is_none() || is_a_full_set {
                return None;
            }
            // Beside a full set of rails, it may be meant for something else.
            let may_be_meant = policy.host.shape.rails.is_none() && faster.len().is_power_of_two();
            let severity = if may_be_meant { Status::Warn } else { Status::Fail };
            (faster.into_iter().min()?, severity, "its like have")
        }
    };
    let (status, message) = match own {
        None => (Status::Unknown, "its speed cannot be read".into()),
        Some(own) if own >= wanted => (Status::Pass, format!("it runs at {own} Gb/s")),
        Some(own) => (severity, format!("it runs at {own} Gb/s, and {by_whom} {wanted} Gb/s")),
    };
    let shown = |gigabits| format!("{gigabits} Gb/s");
    let finding = Finding::new(slow_link::KIND, status, subject(port), message);
    let finding = finding.values(own.map(shown), "its rate in sysfs", shown(wanted));
    Some(if status <= Status::Warn {
        finding.cause(slow_link::CAUSE).fix(
            "compare `ethtool` with the switch's port, and reseat or replace the cable; if jobs do \
             not use this port, list it under exclude in [host]",
        )
    } else {
        finding
    })
}

fn firmware<'a>(port: &'a Port, rails: &Rails<'a>, policy: &Policy) -> Option<Finding> {
    if port.is_software() {
        return None;
    }
    let subject = subject(port);
    let compared = |severity| Compared {
        kind: kinds::FIRMWARE,
        subject: &subject,
        what: "the firmware",
        origin: "fw_ver in sysfs",
        severity,
    };
    let (own, allowed) = (port.firmware.as_ref(), &policy.host.shape.firmware);
    let finding = if allowed.is_empty() {
        let usual = outvoted(port, rails.around(port), |port| port.firmware.as_ref())?;
        compared(Status::Warn).equal(own, usual).cause("most rails like it have that")
    } else {
        let found = own.map(|version| (version, matches_any(allowed, version)));
        compared(Status::Fail).judge(found, allowed.join(" or "))
    };
    Some(finding.fix("update it with the vendor's tool, and then reset the NIC or reboot"))
}
