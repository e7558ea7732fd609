//! `why` on generated fabrics: the faults that the simulator lacks, time, tables and the page.

use crate::fixtures::why_fabrics::*;
use crate::support::cluster::{Cluster, Fault};
use crate::support::scenarios::causes_of;
use crate::support::*;

fn small() -> Cluster {
    Cluster::new(64, 1, 2)
}

fn causes_in(cluster: &Cluster) -> Vec<Value> {
    causes_of(&tables(cluster, &[START, START + 10.0], (START, START + 10.0)).path(""))
}

#[track_caller]
fn only_cause(cluster: &Cluster) -> Value {
    let causes = causes_in(cluster);
    assert_eq!(causes.len(), 1, "{causes:#?}");
    causes[0].clone()
}

#[test]
fn a_port_with_no_count_of_marks_is_not_visible_unless_its_peer_counts_them() {
    let unseen = |gaps: &[(&str, &str, &'static str)]| {
        let mut cluster = Cluster::new(64, 2, 2);
        for (node, peer, column) in gaps {
            cluster.set(node, peer, column, f64::NAN);
        }
        let dir = tables(&cluster, &[START, START + 10.0], (START, START + 10.0));
        let records = Records::of(&format!("why {}", dir.path("")));
        records.one(json!({"type": "coverage"}))["not_visible"].to_string()
    };
    let (of_leaf, of_host) = (("leaf0", "gpu0", "ecn_marked"), ("gpu0", "leaf0", "ce_received"));
    assert!(unseen(&[("leaf0", "spine0", "ecn_marked")]).contains("ECN marks at leaf0 "));
    let both = unseen(&[of_leaf, of_host]);
    assert!(both.contains("ECN marks at leaf0 ") && both.contains("received at gpu0 "), "{both}");
    for gaps in [&[][..], &[of_leaf], &[of_host]] {
        assert!(!unseen(gaps).contains("marks"), "{gaps:?}");
    }
}

#[test]
fn a_cycle_of_stuck_queues_is_a_deadlock_and_a_stuck_host_is_none() {
    let mut cluster = small();
    for (from, to) in [
        ("leaf0", "spine0"),
        ("spine0", "leaf1"),
        ("leaf1", "spine1"),
        ("spine1", "leaf0"),
        ("gpu3", "leaf0"),
    ] {
        cluster.send(from, to, 0.0).pause(from, to, 1.0);
    }
    let cause = only_cause(&cluster);
    assert_has(
        &cause,
        json!({"id": "pause-deadlock", "node": "leaf0", "peer": "spine0", "confidence": "sure", "victims": [{"node": "gpu3"}]}),
    );

    for (host, leaf) in [("gpu0", "leaf0"), ("gpu32", "leaf1")] {
        cluster.send(leaf, host, 0.0).pause(leaf, host, 1.0);
    }
    let causes =
        causes_of(&tables(&cluster, &[START, START + 10.0], (START, START + 10.0)).path(""));
    assert_eq!(causes.iter().map(|cause| &cause["id"]).collect::<Vec<_>>(), ["slow-receiver"; 2]);
}

#[test]
fn a_link_that_went_down_explains_the_one_that_is_left() {
    let mut cluster = small();
    cluster.send("leaf0", "spine0", 0.98).set("leaf0", "spine0", "ecn_marked", 5e5);
    cluster.send("leaf0", "spine1", 0.0).set("leaf0", "spine1", "speed_gbps", 0.0).set(
        "leaf0",
        "spine1",
        "crc_errors",
        3.0,
    );
    assert_has(
        &only_cause(&cluster),
        json!({"id": "link-down", "node": "leaf0", "port": "Ethernet33", "peer": "spine1", "confidence": "sure"}),
    );
}

#[test]
fn full_uplinks_are_one_cause_and_one_with_room_makes_a_collision() {
    let mut cluster = small();
    for spine in ["spine0", "spine1"] {
        cluster.send("leaf1", spine, 0.95).set("leaf1", spine, "ecn_marked", 2e5);
    }
    assert_has(&only_cause(&cluster), json!({"id": "oversubscribed", "node": "leaf1"}));
    cluster.send("leaf1", "spine0", 0.3).set("leaf1", "spine0", "ecn_marked", 0.0);
    assert_has(
        &only_cause(&cluster),
        json!({"id": "ecmp-collision", "node": "leaf1", "peer": "spine1"}),
    );
}

#[test]
fn a_collision_has_the_load_of_each_parallel_link_and_steering_as_its_fix() {
    let mut cluster = Cluster::new(64, 1, 4);
    cluster.send("leaf1", "spine2", 0.95).set("leaf1", "spine2", "ecn_marked", 2e5);
    cluster.send("leaf1", "spine0", 0.25).send("leaf1", "spine1", 0.5).send("leaf1", "spine3", 0.0);
    let cause = only_cause(&cluster);
    assert_has(&cause, json!({"id": "ecmp-collision", "peer": "spine2"}));
    let evidence = cause["evidence"].to_string();
    for (port, load) in [(34, "380 Gb/s"), (33, "200 Gb/s"), (32, "100 Gb/s"), (35, "0 Mb/s")] {
        assert!(evidence.contains(&format!("Ethernet{port} sends {load} of 400")), "{evidence}");
    }
    assert!(cause["fix"].as_str().unwrap().starts_with("Run `rocemark steer PEER...`"));
}

#[test]
fn damage_that_a_switch_cuts_through_is_not_blamed_on_the_next_link() {
    let mut cluster = small();
    cluster.set("spine0", "leaf0", "crc_errors", 90.0).set("leaf1", "spine0", "crc_errors", 90.0);
    cluster.set("gpu40", "leaf1", "crc_errors", 60.0).set("gpu1", "leaf0", "nak_received", 50.0);
    assert_has(
        &only_cause(&cluster),
        json!({"id": "lossy-link", "node": "leaf0", "peer": "spine0", "victims": [{"node": "gpu1"}]}),
    );
}

#[test]
fn a_slower_link_is_a_cause_only_if_it_is_rare_and_in_use() {
    let mut cluster = small();
    cluster.set("gpu5", "leaf0", "speed_gbps", 200.0);
    assert_has(&only_cause(&cluster), json!({"id": "slow-link", "node": "gpu5", "peer": "leaf0"}));
    cluster.send("gpu5", "leaf0", 0.01).send("leaf0", "gpu5", 0.01);
    assert_eq!(
        causes_of(&tables(&cluster, &[START, START + 1.0], (START, START + 1.0)).path("")),
        [""; 0]
    );
    for host in 32..64 {
        cluster.set(&format!("gpu{host}"), "leaf1", "speed_gbps", 200.0);
    }
    assert_eq!(
        causes_of(&tables(&cluster, &[START, START + 1.0], (START, START + 1.0)).path("")),
        [""; 0]
    );
}

#[test]
fn a_short_event_in_a_calm_hour_is_found_with_its_time() {
    let mut cluster = small();
    cluster.plant_slow_receiver(1);
    let times: Vec<f64> = (0..=120).map(|at| START + 30.0 * f64::from(at)).collect();
    let dir = tables(&cluster, &times, (START + 900.0, START + 960.0));
    let causes = causes_of(&dir.path(""));
    assert_eq!(causes.len(), 1, "{causes:#?}");
    assert_has(
        &causes[0],
        json!({"id": "slow-receiver", "node": "gpu0", "start": START + 900.0, "end": START + 960.0}),
    );
    assert_eq!(causes_of(&format!("{} --since 2026-09-21T14:50:00Z", dir.path(""))), [""; 0]);
    rocemark(&format!("why {} --fail-on fail", dir.path(""))).exits(1);
}

#[test]
fn hosts_alone_give_candidates_and_the_reading_that_would_decide() {
    let mut cluster = small();
    cluster.pause("gpu3", "leaf0", 0.3);
    let dir = tables(&cluster, &[START, START + 1.0], (START, START + 1.0));
    let of_hosts: String = dir
        .read("counters.csv")
        .split_inclusive('\n')
        .filter(|row| !row.contains("Ethernet"))
        .collect();
    dir.write("counters.csv", of_hosts);
    let records = Records::of(&format!("why {}", dir.path("")));
    let cause = records.one(json!({"id": "pause-storm", "node": null, "confidence": "possible"}));
    assert_eq!(cause["candidates"][0]["node"], "leaf0");
    assert!(cause["to_decide"].is_string());
    assert_eq!(
        records.one(json!({"type": "coverage"}))["not_visible"][0],
        "No switch's traffic was counted over time."
    );
}

#[test]
fn tables_read_the_same_however_a_spreadsheet_saved_them() {
    let mut cluster = small();
    cluster.plant_slow_receiver(1);
    let dir = tables(&cluster, &[START, START + 2.5], (START, START + 2.5));
    let (clean, expected) = (dir.read("counters.csv"), causes_of(&dir.path("")));
    let (header, rows) = clean.split_once('\n').unwrap();
    for saved in [
        format!(
            "\u{feff}Counters of pod 3\r\n\r\n{}\r\n{}",
            header.to_uppercase().replace('_', " "),
            rows.replace('\n', "\r\n,,,\r\n")
        ),
        format!(
            "sep=;\n{}",
            clean.replace(',', ";").replace('.', ",").replace("50000000017", "50.000.000.017")
        ),
        clean
            .replace(',', "\t")
            .replace("1790000000\t", "2026-09-21T14:13:20Z\t")
            .replace("1790000002.5", "2026-09-21 16:13:22.5+02:00"),
        clean
            .replace("50000000017", "\"50,000,000,017\"")
            .replace("1790000000,", "1790000000000,")
            .replace("1790000002.5", "1790000002500"),
    ] {
        dir.write("counters.csv", &saved);
        assert_eq!(causes_of(&dir.path("")), expected, "{}", &saved[..300]);
    }
    dir.write("counters.csv", clean.replace("50000000017", "5.00E+10"));
    assert!(
        rocemark(&format!("why {}", dir.path(""))).ok().out.contains("a spreadsheet has rounded")
    );
}

#[test]
fn a_file_that_cannot_be_used_is_named_and_the_rest_are_judged() {
    let mut cluster = small();
    cluster.plant_slow_receiver(1);
    let dir = tables(&cluster, &[START, START + 1.0], (START, START + 1.0));
    let bad = [
        dir.write("notes.txt", "to do"),
        dir.write("bad.csv", "time,node,port,tx_bytes\n1790000000,a,b,many\n"),
        dir.write("cut.gz", [0x1f, 0x8b, 8]),
    ];
    let ran = rocemark(&format!("why {} {}", dir.path(""), dir.path("absent"))).exits(2);
    assert!(
        ran.out.contains("slow-receiver") && ran.out.contains("3 inputs could not be used"),
        "{ran:?}"
    );
    assert!(
        bad.iter().all(|file| ran.err.contains(file))
            && ran.err.contains("line 2: tx_bytes is \"many\""),
        "{ran:?}"
    );
    rocemark(&format!("why {}", bad[0])).refused(&["none of the inputs"]);
}

#[test]
fn a_second_lossy_link_is_kept_beside_the_first() {
    let mut cluster = small();
    cluster.set("spine0", "leaf0", "crc_errors", 90.0).set("leaf1", "spine0", "crc_errors", 30.0);
    cluster.set("gpu1", "leaf0", "nak_received", 50.0);
    let causes = causes_in(&cluster);
    assert_has(&causes[0], json!({"id": "lossy-link", "node": "leaf0", "confidence": "sure"}));
    assert_has(&causes[1], json!({"id": "lossy-link", "node": "leaf1", "confidence": "possible"}));
}

#[test]
fn loss_without_damage_is_laid_at_the_port_that_drops() {
    let mut cluster = small();
    cluster.set("gpu1", "leaf0", "nak_received", 9000.0);
    assert_has(&only_cause(&cluster), json!({"id": "lossy-link", "confidence": "possible"}));
    // In a table of its own, read at other times.
    let dir = tables(&cluster, &[START, START + 10.0], (START, START + 10.0));
    let row = |time: f64, drops| format!("{},leaf1,Ethernet8,{drops}\n", START + time);
    dir.write(
        "drops.csv",
        format!("time,node,port,tx_discards\n{}{}", row(1.0, 7), row(11.0, 500_007)),
    );
    assert_has(
        &causes_of(&dir.path(""))[0],
        json!({"id": "lossy-link", "node": "leaf1", "peer": "gpu40"}),
    );
}

#[test]
fn a_receiver_that_takes_nearly_all_of_its_link_is_not_blamed_for_an_incast() {
    let mut cluster = small();
    cluster.send("leaf1", "gpu40", 0.9).set("leaf1", "gpu40", "ecn_marked", 2e6);
    cluster.pause("leaf1", "gpu40", 0.06);
    let causes = causes_in(&cluster);
    assert_has(&causes[0], json!({"id": "incast", "peer": "gpu40"}));
    assert_eq!(causes.len(), 1, "{causes:#?}");
}

#[test]
fn a_collision_that_passes_and_slows_nobody_is_no_cause() {
    let mut cluster = small();
    cluster.send("leaf0", "spine0", 0.95).set("leaf0", "spine0", "ecn_marked", 2e5);
    let times: Vec<f64> = (0..=18).map(|reading| START + 10.0 * f64::from(reading)).collect();
    for (until, causes) in [(120.0, 0), (180.0, 1)] {
        let dir = tables(&cluster, &times, (START + 60.0, START + until));
        assert_eq!(causes_of(&dir.path("")).len(), causes, "until {until}");
    }
}

#[test]
fn the_answer_grows_with_the_faults_and_not_with_their_square() {
    for fault in [Fault::Pauses, Fault::Damage] {
        let [small, large] = [256, 1024].map(|nodes| {
            let mut cluster = Cluster::new(nodes, 1, 2);
            let faulty = cluster.plant_on_every_tenth_host(fault);
            let causes = causes_in(&cluster);
            assert_eq!(causes.iter().filter(|cause| cause["port"].is_string()).count(), faulty);
            assert!(causes.iter().all(|cause| cause["victims"] != json!([])), "{causes:#?}");
            json!(causes).to_string().len()
        });
        assert!(large < 5 * small, "{small} and {large} bytes");
    }
}
