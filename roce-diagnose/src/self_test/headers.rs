//! The IP header, as it arrived at another port: after the NIC, and after every switch.

use roce_common::packet::ecn;
use roce_model::host::{CongestionControl, Datagrams};
use roce_model::policy::{Dscp, Policy, Tos};
use roce_model::self_test::Transport::{self, Rc, Ud};
use roce_model::self_test::{Absence, Arrived, Blind, Rewriting, Run, Way};
use roce_model::text::listed;
use roce_model::{Fix, Rocemark, fix};

use super::priority::{self, has_left};
use super::{Outcome, carried_nothing, from_a_peer, rewrite, stayed_inside, way_of};

const BY_ADDRESS: &str = "the device has classes by address, which override a queue pair's";

pub(super) fn wire(run: &Run) -> Outcome {
    let way = match way_of(run) {
        Ok(way) => way,
        Err(outcome) => return *outcome,
    };
    let dscp = run.dscp;
    if let Some(error) = &run.broken {
        return Outcome::failed(
            Rc,
            "datagrams get to another port and back, but an RC connection does not",
        )
        .cause(error.clone())
        .fix("look for a switch that drops this class, and at `dmesg`");
    }
    let (transport, arrived) = match &way.connection {
        Ok(captured) => (Rc, &captured.tos),
        Err(_) if way.datagrams.is_empty() => (Ud, &way.marked),
        Err(_) => (Ud, &way.datagrams),
    };
    if !is_all(arrived, dscp) && !arrived.is_empty() {
        // The verbs kprobe leaves the datagrams alone, so their class is the path's doing.
        if rewrite::may_have_chosen_another(run) && is_all(&way.marked, dscp) {
            return rewrite::chosen_by_a_rule(format!("{transport} arrived in another class"));
        }
        return wrong_class(run, way, transport, arrived);
    }
    if !has_left(way) {
        return stayed_inside();
    }
    if let Rewriting::Absent(absence) = &run.rewriting {
        let mut outcome = rewrite::absent(absence);
        if !arrived.is_empty() {
            outcome.finding.message = format!(
                "there was no rewrite to see; {transport} that asked for DSCP {dscp} itself arrived with it"
            );
        }
        return outcome;
    }
    if let Err(blind) = &way.connection
        && way.datagrams.is_empty()
    {
        let seen = if arrived.is_empty() {
            String::new()
        } else {
            format!("; UD that asked for DSCP {dscp} itself arrived with it")
        };
        return unseen(format!("no rewritten packet could be seen{seen}"), blind);
    }
    let is_hidden = way.controls.iter().any(|tos| tos.dscp() == dscp);
    if is_hidden || run.forced.is_some() || rewrite::has_failed(run) {
        let by = match run.forced {
            Some(tos) => format!("the device-wide class {tos} overrides every queue pair's"),
            None => "the NIC, a switch or a tc program gives that class by itself".into(),
        };
        return Outcome::not_testable(format!(
            "{transport} arrived with DSCP {dscp}, but would have without the rewrite"
        ))
        .cause(by)
        .fix("nothing, if that is meant: jobs get the class");
    }
    if run.forces_by_address {
        return Outcome::not_testable(format!(
            "{transport} arrived with DSCP {dscp}, but may have without the rewrite"
        ))
        .cause(BY_ADDRESS)
        .fix(fix!["see ", Rocemark::CheckHost]);
    }
    if way.controls.is_empty() {
        return Outcome::not_testable(format!("{transport} arrived with DSCP {dscp}, but nothing in another class did, to compare with"))
            .fix("let DSCP 0 pass between the two ports");
    }
    let message = format!(
        "{transport} that asked for class 0 arrived with DSCP {dscp}, and what was left alone did not"
    );
    let outcome = Outcome::proven(transport, message);
    match &way.connection {
        Ok(_) => outcome,
        Err(blind) => {
            outcome.cause(format!("jobs use RC, which was not seen: {}", explain(blind).0))
        }
    }
}

fn is_all(arrived: &Arrived, dscp: Dscp) -> bool {
    arrived.iter().all(|tos| tos.dscp() == dscp)
}

fn wrong_class(run: &Run, way: &Way, transport: Transport, arrived: &Arrived) -> Outcome {
    let mut classes = Vec::from_iter(arrived.iter().map(|tos| tos.dscp()));
    classes.dedup();
    let message = format!("{transport} arrived with DSCP {}, not {}", listed(classes, 4), run.dscp);
    let is_path_sound = !way.marked.is_empty() && is_all(&way.marked, run.dscp);
    let (cause, fix): (String, Fix) = match run.forced {
        Some(tos) if is_all(arrived, tos.dscp()) => {
            (format!("the device-wide class {tos} overrides every queue pair's"), fix!["see ", Rocemark::CheckHost])
        }
        _ if run.rewriting == Rewriting::Absent(Absence::MisreadsTos) => {
            ("this driver takes a ToS byte for a DSCP".into(), "use Broadcom's own driver, or Linux 6.13".into())
        }
        _ if is_all(&way.marked, run.dscp) && rewrite::has_failed(run) => {
            ("the request was not rewritten".into(), "mend self-rewrite".into())
        }
        _ if is_path_sound && run.forces_by_address => {
            (BY_ADDRESS.into(), fix!["see ", Rocemark::CheckHost])
        }
        _ if is_path_sound => (
            "the path keeps the class of a datagram that asks for it, so suspect the driver or the NIC".into(),
            fix!["see ", Rocemark::CheckHost, ", and please report this"],
        ),
        _ => (
            "a switch, or the NIC, remarks this class whoever asks for it".into(),
            fix!["check the switch's trust and DSCP maps with ", Rocemark::CheckSwitch],
        ),
    };
    Outcome::failed(transport, message).cause(cause).fix(fix)
}

fn lacks_ect(arrived: &Arrived) -> bool {
    arrived.iter().any(|tos| tos.ecn() == ecn::NOT_ECT)
}

/// A fabric may run on PFC alone. As for `not-ect`, something must show that this one does not: the
/// policy, the NIC's own settings, or the ports that are `alike`.
pub(super) fn expects_ect<'a>(
    run: &Run,
    mut alike: impl Iterator<Item = &'a Run>,
    policy: &Policy,
) -> bool {
    let priority = priority::wanted(run, policy);
    let has_it = |other: &Run| {
        let captured = other.way.as_ref().ok().and_then(|way| way.connection.as_ref().ok());
        // Without a rewrite, it asked for ECT(0) itself.
        matches!(other.rewriting, Rewriting::Expected(_))
            && captured.is_some_and(|it| !lacks_ect(&it.tos))
    };
    policy.roce.ect
        || policy.roce.names_cnp_class
        || !policy.is_lossless(priority)
        || run.dcqcn.is_some_and(|on| on >> priority & 1 != 0)
        || alike.any(has_it)
}

/// mlx5 passes on only a connection's DSCP, and its firmware chooses the ECN bits (Linux 6.12,
/// mlx5/qp.c, `mlx5_set_path`). irdma and ionic also treat connections and datagrams differently. So
/// a datagram can show that the path clears ECT, but never that a connection has it.
pub(super) fn ect(run: &Run, is_expected: bool) -> Outcome {
    let way = match way_of(run) {
        Ok(way) => way,
        Err(outcome) => return *outcome,
    };
    if run.broken.is_some() {
        return carried_nothing();
    }
    let may_clear = run.driver.replaces_class
        || run.forced.is_some()
        || run.driver.datagrams == Datagrams::OnePort { clears_ecn: true };
    let is_bleached = lacks_ect(&way.marked) && !may_clear;
    let bleached = |transport| {
        Outcome::failed(
            transport,
            format!("{transport} arrived as Not-ECT, so a congested switch drops or pauses it"),
        )
        .cause("the path clears the ECN bits, in a switch or the NIC: UD that had ECT(0) lost it")
        .fix(fix!["look for a rewrite of the ToS byte with ", Rocemark::CheckSwitch])
    };
    match &way.connection {
        Ok(captured) if !lacks_ect(&captured.tos) => {
            if has_left(way) {
                capable(run)
            } else {
                stayed_inside()
            }
        }
        Ok(_) if is_bleached => bleached(Rc),
        Ok(_) => incapable(run, is_expected),
        Err(_) if is_bleached => bleached(Ud),
        Err(blind) => {
            let is_kept = !way.marked.is_empty() && !lacks_ect(&way.marked) && has_left(way);
            let seen = if is_kept { "; the path keeps it on UD" } else { "" };
            unseen(format!("whether the NIC sets ECT on RC could not be seen{seen}"), blind)
        }
    }
}

fn capable(run: &Run) -> Outcome {
    let outcome = Outcome::proven(Rc, "RC arrived ECN-capable");
    match run.rewriting {
        Rewriting::Expected(_) => outcome,
        Rewriting::Absent(_) => outcome.cause("the connection asked for ECT(0) itself"),
    }
}

fn incapable(run: &Run, is_expected: bool) -> Outcome {
    let (outcome, unless) = if is_expected {
        (Outcome::failed(Rc, "RC arrived as Not-ECT, so a congested switch drops or pauses it"), "")
    } else {
        let message = "RC arrived as Not-ECT, and nothing here shows that the fabric uses ECN";
        (Outcome::not_testable(message), ", unless the fabric runs on PFC alone")
    };
    let was_not_asked = run.given.is_some_and(|tos: Tos| tos.ecn() == ecn::NOT_ECT);
    if rewrite::has_failed(run) {
        outcome.cause("the request was not rewritten").fix("mend self-rewrite")
    } else if run.driver.congestion_control == CongestionControl::Absent && was_not_asked {
        outcome
            .cause("this driver sends the ECN bits that it is given, and class 0 has none")
            .fix(format!("set `ect = true` under [roce] in the policy{unless}"))
    } else {
        outcome.cause("the NIC does not set ECT, as when DCQCN is off for this priority").fix(fix![
            "see ",
            Rocemark::CheckHost,
            unless
        ])
    }
}

pub(super) fn unseen(message: String, blind: &Blind) -> Outcome {
    let (cause, fix) = explain(blind);
    Outcome::not_testable(message).cause(cause).fix(fix)
}

fn explain(blind: &Blind) -> (String, Fix) {
    match blind {
        Blind::NoSniffer => ("the receiving NIC has no sniffer".into(), from_a_peer()),
        Blind::NotKnownQuiet => (
            "the receiving port is busy or has no counters of its own, and a sniffer could slow a job".into(),
            "test again on the physical ports, while no job runs".into(),
        ),
        Blind::NoPrivilege => ("capturing needs CAP_NET_RAW".into(), "run as root (sudo)".into()),
        Blind::Refused(error) => (format!("the receiving port cannot capture: {error}"), from_a_peer()),
        Blind::SawNothing => ("the capture had none of its packets".into(), from_a_peer()),
    }
}
