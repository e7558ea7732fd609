//! The IP header, as it arrived at another port: after the NIC, and after every switch.

use roce_common::packet::ecn;
use roce_model::host::{CongestionControl, Datagrams};
use roce_model::policy::{Dscp, Tos};
use roce_model::self_test::Transport::{self, Rc, Ud};
use roce_model::self_test::{Absence, Arrived, Blind, Rewriting, Run, Way};
use roce_model::text::listed;
use roce_model::{Fix, Rocemark, fix};

use super::priority::has_left;
use super::{Outcome, carried_nothing, from_a_peer, rewrite, stayed_inside, way_of};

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

/// mlx5 passes on only a connection's DSCP, and its firmware chooses the ECN bits (Linux 6.12,
/// mlx5/qp.c, `mlx5_set_path`). irdma and ionic also treat connections and datagrams differently. So
/// a datagram can show that the path clears ECT, but never that a connection has it.
pub(super) fn ect(run: &Run) -> Outcome {
    let way = match way_of(run) {
        Ok(way) => way,
        Err(outcome) => return *outcome,
    };
    if run.broken.is_some() {
        return carried_nothing();
    }
    let lacks_it = |arrived: &Arrived| arrived.iter().any(|tos| tos.ecn() == ecn::NOT_ECT);
    let may_clear = run.driver.replaces_class
        || run.forced.is_some()
        || run.driver.datagrams == Datagrams::OnePort { clears_ecn: true };
    let is_bleached = lacks_it(&way.marked) && !may_clear;
    let bleached = |transport| {
        Outcome::failed(
            transport,
            format!("{transport} arrived as Not-ECT, so a congested switch drops or pauses it"),
        )
        .cause("the path clears the ECN bits, in a switch or the NIC: UD that had ECT(0) lost it")
        .fix(fix!["look for a rewrite of the ToS byte with ", Rocemark::CheckSwitch])
    };
    match &way.connection {
        Ok(captured) if !lacks_it(&captured.tos) => {
            if has_left(way) {
                capable(run)
            } else {
                stayed_inside()
            }
        }
        Ok(_) if is_bleached => bleached(Rc),
        Ok(_) => incapable(run),
        Err(_) if is_bleached => bleached(Ud),
        Err(blind) => {
            let is_kept = !way.marked.is_empty() && !lacks_it(&way.marked) && has_left(way);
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

fn incapable(run: &Run) -> Outcome {
    let outcome =
        Outcome::failed(Rc, "RC arrived as Not-ECT, so a congested switch drops or pauses it");
    let was_not_asked = run.given.is_some_and(|tos: Tos| tos.ecn() == ecn::NOT_ECT);
    if rewrite::has_failed(run) {
        outcome.cause("the request was not rewritten").fix("mend self-rewrite")
    } else if run.driver.congestion_control == CongestionControl::Absent && was_not_asked {
        outcome
            .cause("this driver sends the ECN bits that it is given, and class 0 has none")
            .fix("set `ect = true` under [roce] in the policy, unless the fabric runs on PFC alone")
    } else {
        outcome.cause("the NIC does not set ECT, as when DCQCN is off for this priority").fix(fix![
            "see ",
            Rocemark::CheckHost,
            ", unless the fabric runs on PFC alone"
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
