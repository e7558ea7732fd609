//! `why` tells a busy cluster from a sick one, on minutes of simulated counters.

use std::sync::LazyLock;

use crate::support::busy_why::{BusyCluster, Said};
use crate::support::dice::Dice;
use crate::support::*;

static ALL: LazyLock<Vec<BusyCluster>> =
    LazyLock::new(|| BusyCluster::all_in(&project("tests/data/busy")));

#[track_caller]
fn assert_is_right(cluster: &BusyCluster, how: &str) -> Said {
    let said = cluster.ask("");
    let about = format!("{} {how}: {} {:#?}", cluster.name, said.verdict, said.causes);
    if cluster.planted().is_empty() {
        assert!(said.verdict == "busy" && said.causes.is_empty() && !said.has_failed, "{about}");
    } else if !cluster.wanted().is_empty() {
        assert!(said.verdict == "fault" && cluster.is_located_by(&said.causes), "{about}");
    }
    let is_wrong = |cause: &&Value| cause["confidence"] != "possible" && !cluster.is_planted(cause);
    assert_eq!(said.causes.iter().find(is_wrong), None, "{about}");
    said
}

#[test]
fn the_counts_of_a_long_fault_say_which_part_of_it_they_are_of() {
    let cluster = ALL.iter().find(|it| it.name == "slow-receiver-later").unwrap();
    let evidence = cluster.ask("").causes[0]["evidence"].to_string();
    assert!(
        evidence.contains("PFC frames") && evidence.contains("(in its worst 20s)"),
        "{evidence}"
    );
}

#[test]
fn each_fault_is_one_cause_with_its_start_and_its_cost_and_health_is_none() {
    let mut with_impact = 0;
    for cluster in ALL.iter().flat_map(|it| [it.clone(), it.clone().hosts_alone()]) {
        let causes = assert_is_right(&cluster, "as it is").causes;
        let about = format!("{}: {causes:#?}", cluster.name);
        assert!(causes.len() <= cluster.planted().len(), "{about}");
        assert!(cluster.error_of_start(&causes).is_none_or(|readings| readings <= 2.0), "{about}");
        let error = cluster.error_of_impact(&causes);
        assert!(error.is_none_or(|error| error <= 1.0 / 3.0), "{about}");
        with_impact += usize::from(error.is_some());
    }
    assert_eq!(with_impact, 10);
}

/// Every other scenario, with rows and an amount that the seed picks.
fn assert_holds(seed: u64, change: impl Fn(BusyCluster, &mut Dice) -> (BusyCluster, String)) {
    let mut dice = Dice(seed);
    for cluster in ALL.iter().skip(seed as usize % 2).step_by(2).cloned() {
        let cluster = if dice.below(3) == 0 { cluster.hosts_alone() } else { cluster };
        let (cluster, how) = change(cluster, &mut dice);
        assert_is_right(&cluster, &how);
    }
}

#[test]
fn the_verdict_holds_with_twice_the_idle_time() {
    assert_holds(1, |it, _| (it.with_more_idle_time(2.0), "with idle time".into()));
}

#[test]
fn the_verdict_holds_with_a_quarter_or_twice_the_marks_and_pauses() {
    assert_holds(2, |it, dice| {
        let times = if it.planted().is_empty() { 2.0 } else { [0.25, 0.25, 2.0][dice.below(3)] };
        (it.marking_and_pausing(times), format!("times {times}"))
    });
    assert_is_right(&BusyCluster::named("healthy-rail-moe").marking_and_pausing(0.25), "a quarter");
}

#[test]
fn the_verdict_holds_beside_a_healthy_cluster_of_any_speed() {
    let healthy = ["healthy-storage", "healthy-two-readings"].map(BusyCluster::named);
    assert_holds(3, |it, dice| {
        let (other, speed) = (&healthy[dice.below(2)], [0.5, 1.0, 2.0][dice.below(3)]);
        (it.beside(&other.clone().at_speed(speed)), format!("beside {} at {speed}", other.name))
    });
}

#[test]
fn the_verdict_holds_at_other_speeds_and_with_only_pause_frames() {
    assert_holds(4, |it, dice| {
        let (speed, is_timed) = ([0.25, 0.5, 2.0][dice.below(3)], dice.below(2) == 0);
        let it = if is_timed { it } else { it.with_only_pause_frames() };
        (it.at_speed(speed), format!("at {speed} of the speed, timed: {is_timed}"))
    });
}

#[test]
fn a_fabric_without_dcqcn_is_busy_although_its_switches_pause_more() {
    let is_of_dcqcn =
        |column: &str| ["ce_received", "cnp_sent", "cnp_handled", "ecn_marked"].contains(&column);
    let by_switches =
        |column: &str, node: &str| column.starts_with("rx_pause") == node.starts_with("gpu");
    let mut cluster =
        BusyCluster::named("healthy-rail-moe").changed(is_of_dcqcn, |_, _, _| Some(0.0));
    for column in ["rx_pause", "rx_pause_us", "tx_pause", "tx_pause_us"] {
        let more =
            |node: &str, _, old| Some(if by_switches(column, node) { 8.0 * old } else { old });
        cluster = cluster.changed(|it| it == column, more);
    }
    assert_is_right(&cluster.hosts_alone(), "without DCQCN");
}

#[test]
fn spraying_is_no_loss_and_hides_no_fault() {
    for name in ["healthy-rail-moe", "slow-receiver-later"] {
        let late = |_: &str, time: f64, _| Some(1e9 + 20_000.0 * time);
        assert_is_right(
            &BusyCluster::named(name).changed(|it| it == "out_of_sequence", late),
            "sprayed",
        );
    }
}

#[test]
fn poorer_evidence_gives_the_same_one_cause() {
    let incast = BusyCluster::named("checkpoint-incast");
    let with_a_bout = |node: &str, time: f64, old: f64| {
        Some(old + if node == "gpu07" && time > 150.0 { 9000.0 } else { 0.0 })
    };
    let brief = BusyCluster::named("slow-receiver-brief");
    for (cluster, how) in [
        (
            incast.clone().renamed("store0", "gpu90").renamed("ens1f0", "mlx5_0"),
            "with storage named as the rest",
        ),
        (incast.clone().with_more_idle_time(2.0), "with idle time"),
        (incast.clone().read_less_often(3), "every 30 s"),
        (incast.clone().hosts_alone().read_less_often(2), "every 20 s"),
        (incast.hosts_alone().read_less_often(6), "every minute"),
        (brief.hosts_alone().with_only_pause_frames().read_less_often(2), "by frames, every 30 s"),
        (
            BusyCluster::named("lossy-class")
                .hosts_alone()
                .changed(|it| it == "cnp_handled", with_a_bout),
            "with CNPs in one reading",
        ),
        (
            BusyCluster::named("slow-receiver-later")
                .hosts_alone()
                .changed(|it| it == "speed_gbps", |_, _, _| None),
            "with no speeds",
        ),
        (BusyCluster::named("ecmp-collision").without("leaf1"), "without its switch"),
    ] {
        assert_eq!(assert_is_right(&cluster, how).causes.len(), 1, "{how}");
    }
    let unseen = BusyCluster::named("ecn-too-late").without("leaf1").ask("").causes;
    assert!(unseen.len() == 1 && unseen[0]["confidence"] == "possible", "{unseen:#?}");
    let unseen = BusyCluster::named("checkpoint-incast").hosts_alone().without("store0").ask("");
    assert_eq!(unseen.causes.len(), 1, "{:#?}", unseen.causes);
}

#[test]
fn a_failed_poll_or_an_unknown_speed_is_no_fault() {
    let healthy = BusyCluster::named("healthy-storage");
    let is_then = |node: &str, time: f64| node == "leaf2" && (100.0..110.0).contains(&time);
    let zeros = healthy.clone().changed(
        |it| it != "speed_gbps",
        |node, time, old| Some(if is_then(node, time) { 0.0 } else { old }),
    );
    assert_is_right(&zeros, "with a poll of zeros");
    let unknown = |node: &str, time, old| Some(if is_then(node, time) { -1.0 } else { old });
    assert_is_right(&healthy.changed(|it| it == "speed_gbps", unknown), "with a speed of -1");
}

#[test]
fn a_busy_cluster_gets_one_line_and_a_fault_its_change_and_its_cost() {
    let words = |name: &str| {
        let dir = BusyCluster::named(name).write();
        Ran::of(tool(&format!("rocemark why {}", dir.path(""))).env("TZ", "UTC")).ok().out
    };
    let busy = words("healthy-storage");
    let lines: Vec<&str> = busy.lines().collect();
    assert!(lines[0].starts_with("Busy: 15% of packets are marked at the worst place"), "{busy}");
    assert!(
        lines[0].contains("paused 1.5% of the time") && lines[1].starts_with("Not visible"),
        "{busy}"
    );

    let fault = words("slow-receiver-later");
    assert!(
        fault.starts_with(
            "Fault: the throughput of gpu00, gpu01, gpu02 and 13 more fell 36% at 2026-09-21 14:16:"
        ),
        "{fault}"
    );
    assert!(
        fault.contains(
            "changed: at gpu25, the time pausing for each second on the wire went from 0.00 s to 2."
        ),
        "{fault}"
    );
    assert!(!fault.contains("culprits"), "{fault}");

    let incast = words("checkpoint-incast");
    for words in [
        "Ethernet64, the sending rate went from 0",
        "came and went 3 times",
        "culprits: gpu04, gpu05",
    ] {
        assert!(incast.contains(words), "{incast}");
    }
}
