//! A cause accounts only for what happened at its place and time, and nodes are not mixed up.

use crate::fixtures::why_fabrics::{START, tables};
use crate::support::cluster::Cluster;
use crate::support::hosts::snapshot;
use crate::support::scenarios::causes_of;
use crate::support::*;

fn ids(records: &[Value]) -> Vec<&str> {
    records.iter().map(|record| record["id"].as_str().unwrap()).collect()
}

/// When the packets of one of our captures were taken.
fn time_of(capture: &str) -> (f64, f64) {
    let coverage = Records::of(&format!("why {capture}")).one(json!({"type": "coverage"})).clone();
    (coverage["start"].as_f64().unwrap(), coverage["end"].as_f64().unwrap())
}

#[test]
fn since_and_until_cut_captures() {
    let file = capture("write_tclass26");
    let other_day = format!(
        "why {file} --since 2020-01-01T00:00Z --until 2020-01-02T00:00Z --fail-on fail --format json"
    );
    let records = rocemark(&other_day).ok().records();
    assert_eq!(records.0.len(), 1, "{records:#?}");
    assert!(records.0[0]["not_visible"].to_string().contains("lies outside that time"));
    let (start, end) = time_of(&file);
    assert!(
        ids(&causes_of(&format!("{file} --since {:.0} --until {:.0}", start - 1.0, end + 1.0)))
            .contains(&"mismarked")
    );

    // Only the first of a capture's two minutes has the wrong class.
    let dir = Dir::new();
    let packet = |second: u64| {
        (second * 1_000_000, data(9, second as u32).tos(if second < 60 { 2 } else { 106 }).build())
    };
    let file = dir.write("two.pcap", timed_pcap((0..120).map(packet)));
    let (start, _) = time_of(&file);
    assert_eq!(
        ids(&causes_of(&format!("{file} --since {start} --until {}", start + 59.0))),
        ["mismarked"]
    );
    assert_eq!(
        causes_of(&format!("{file} --since {} --until {}", start + 60.0, start + 120.0)),
        [""; 0]
    );
}

#[test]
fn a_link_explains_loss_only_on_its_way_and_at_its_time() {
    let file = capture("write_loss");
    let (start, _) = time_of(&file);
    for (address, years_before, explains) in
        [("10.0.0.1", 0.0, true), ("10.0.0.1", 6.0, false), ("10.9.9.9", 0.0, false)]
    {
        let (dir, time) = (Dir::new(), (start - years_before * 365.0 * 86_400.0).floor());
        dir.write(
            "links.csv",
            format!("node,port,peer,peer_port,address\ngpu1,eth0,leaf0,Ethernet0,{address}\n"),
        );
        dir.write(
            "counters.csv",
            format!("time,node,port,link_downs\n{time},gpu1,eth0,0\n{},gpu1,eth0,1\n", time + 10.0),
        );
        let answer = Records::of(&format!("why {file} {}", dir.path("")));
        let down = answer.one(json!({"id": "link-down", "type": "cause"}));
        assert_eq!(down["symptoms"].to_string().contains("loss"), explains, "{down}");
        assert_eq!(answer.all(json!({"id": "lossy-link"})).is_empty(), explains, "{answer:#?}");
    }
}

/// Writes two rounds of snapshots. `change` is given each port with its rail, and the round.
fn two_rounds(
    dir: &Dir,
    (file, host, subnet): (&str, &str, u8),
    change: impl Fn(&mut Value, usize, u64),
) {
    for round in 0..2 {
        let mut node = snapshot(host, 8);
        node["time"] = json!(START as u64 + 10 * round + u64::from(subnet));
        for (rail, port) in node["ports"].as_array_mut().unwrap().iter_mut().enumerate() {
            port["gids"][0]["address"] = json!(format!("10.{subnet}.{rail}.1"));
            port["rate"] = json!("400 Gb/sec");
            port["counters"] = json!({"port_xmit_data": 0, "port_rcv_data": 0, "out_of_sequence": 0, "link_downed": 1});
            change(port, rail, round);
        }
        dir.write(&format!("{file}-{round}.json"), node.to_string());
    }
}

#[test]
fn an_idle_port_that_is_down_hides_no_other_nodes_faults() {
    // It has been down all along, or goes down with nothing on it.
    for down_from in [0, 1] {
        let dir = Dir::new();
        two_rounds(&dir, ("a", "gpu01", 1), |port, rail, round| {
            if rail == 7 && round >= down_from {
                port["state"] = json!("DOWN");
            }
        });
        two_rounds(&dir, ("b", "gpu02", 2), |port, rail, round| match rail {
            2 => {
                port["counters"] = json!({"out_of_sequence": 900 * round, "req_transport_retries_exceeded": 3 * round});
            }
            5 => port["rate"] = json!("200 Gb/sec"),
            _ => {}
        });
        let answer = rocemark(&format!("why {} --all --fail-on fail --format json", dir.path("")))
            .exits(1)
            .records();
        let down =
            answer.one(json!({"type": "cause", "id": "link-down", "node": "gpu01", "victims": []}));
        assert!(!down["symptoms"].to_string().contains("loss"), "{down}");
        answer
            .one(json!({"id": "lossy-link", "victims": [{"node": "gpu02"}], "symptoms": ["loss"]}));
        answer.one(json!({"id": "qp-failed", "subject": "gpu02 mlx5_2/1"}));
        answer.one(json!({"id": "slow-link", "subject": "gpu02 mlx5_5/1"}));
    }
}

#[test]
fn a_lossy_link_harms_no_host_of_another_fabric() {
    let mut cluster = Cluster::new(64, 1, 2);
    cluster.set("spine0", "leaf0", "crc_errors", 90.0).set("gpu1", "leaf0", "nak_received", 50.0);
    let dir = tables(&cluster, &[START, START + 10.0], (START, START + 10.0));
    dir.write("far-links.csv", "node,port,peer,peer_port\nfar,eth0,farleaf,1\nfarleaf,2,farspine,1\nfarspine,2,farleaf2,2\nfar2,eth0,farleaf2,1\n");
    dir.write(
        "far.csv",
        format!("time,node,port,nak_received\n{START},far,eth0,0\n{},far,eth0,50\n", START + 10.0),
    );
    let victims: Vec<Value> =
        causes_of(&dir.path("")).iter().map(|it| it["victims"].clone()).collect();
    assert_eq!(victims, [json!([{"node": "gpu1"}]), json!([{"node": "far"}])]);
}

#[test]
fn machines_with_one_host_name_are_told_apart() {
    let dir = Dir::new();
    two_rounds(&dir, ("a", "ubuntu", 1), |_, _, _| {});
    two_rounds(&dir, ("b", "ubuntu", 2), |port, _, _| {
        port["counters"] = json!({"link_downed": 3, "out_of_sequence": 40});
    });
    assert!(
        rocemark(&format!("why {}", dir.path(""))).ok().out.contains("nothing found in 2 hosts")
    );
    two_rounds(&dir, ("b", "ubuntu", 2), |port, rail, round| {
        port["counters"] = json!({"link_downed": 3 + round * u64::from(rail == 4)});
    });
    let causes = causes_of(&dir.path(""));
    assert_eq!(causes.len(), 1, "{causes:#?}");
    assert_has(
        &causes[0],
        json!({"id": "link-down", "node": "ubuntu (10.2.0.1)", "port": "mlx5_4/1"}),
    );
}

#[test]
fn tables_that_contradict_each_other_are_refused_and_those_that_overlap_are_not() {
    let folder = project("tests/data/fabrics").display().to_string();
    let ran =
        rocemark(&format!("why {folder}/healthy-perm-a {folder}/healthy-ring-a --format json"))
            .exits(2);
    let records = ran.records();
    assert!(records.all(json!({"type": "cause"})).is_empty(), "{records:#?}");
    assert!(
        records.one(json!({"type": "coverage"}))["not_visible"]
            .to_string()
            .contains("give different counts at the same time")
    );
    let ran = rocemark(&format!("why {folder}/healthy-perm-a {folder}/healthy-ring-a")).exits(2);
    assert!(ran.out.starts_with("Undecided: nothing could be judged.\n"), "{}", ran.out);

    let mut cluster = Cluster::new(64, 1, 2);
    cluster.plant_slow_receiver(1);
    let during = (START, START + 40.0);
    let dir = tables(&cluster, &[START, START + 20.0, START + 40.0], during);
    dir.write("more.csv", cluster.counters_table(&[START, START + 10.0, START + 30.0], during));
    assert_eq!(ids(&causes_of(&dir.path(""))), ["slow-receiver"]);
}

#[test]
fn a_short_event_is_found_however_long_the_time_around_it() {
    let row = |time: u64| {
        let paused = time.clamp(START as u64 + 1000, START as u64 + 1020) - START as u64;
        format!("{time},gpu0,mlx5_0,0,{}\n", paused * 700_000)
    };
    let table = |seconds: u64| {
        let rows: String = (START as u64..START as u64 + seconds).step_by(10).map(row).collect();
        format!("time,node,port,ce_received,tx_pause_us\n{rows}")
    };
    let old = |time: u64| {
        format!("time,node,port,rx_bytes\n{time},other,eth0,0\n{},other,eth0,5\n", time + 10)
    };
    for files in [
        vec![table(3600), old(START as u64 - 30 * 86_400)],
        vec![table(3600), old(START as u64 / 2 + 200_000_000)],
        vec![table(7 * 86_400)],
    ] {
        let dir = Dir::new();
        files.iter().enumerate().for_each(|(at, text)| drop(dir.write(&format!("{at}.csv"), text)));
        let causes = causes_of(&dir.path(""));
        assert_eq!(causes.len(), 1, "{causes:#?}");
        assert_has(
            &causes[0],
            json!({"id": "slow-receiver", "confidence": "sure", "start": START + 1000.0, "end": START + 1020.0}),
        );
    }
}

/// A table of one port's `column`, read at each of `times` after [`START`].
fn column_of(
    port: &str,
    column: &str,
    times: impl Iterator<Item = u64>,
    count: impl Fn(u64) -> u64,
) -> String {
    let rows = times.map(|time| format!("{},{port},{}\n", START as u64 + time, count(time)));
    format!("time,node,port,{column}\n{}", rows.collect::<String>())
}

/// The microseconds for which a host has paused by then: for 70% of the 20 s from 100 s on.
fn paused(time: u64) -> u64 {
    700_000 * (time.clamp(100, 120) - 100)
}

#[test]
fn readings_at_other_rates_and_on_other_days_hide_no_short_event() {
    let often = || (0..=600).step_by(10);
    let host = |column, times: Vec<u64>, count: fn(u64) -> u64| {
        column_of("gpu1,mlx5_0", column, times.into_iter(), count)
    };
    for more in [
        host("tx_pause_us", often().map(|time| time + 86_400).collect(), paused),
        host("tx_pause_us", (1200..200_000).step_by(600).collect(), paused),
        host("crc_errors", vec![0, 600], |_| 0),
        column_of("leaf0,1", "rx_pause_us", [0, 600, 1200].into_iter(), paused),
        // A second collector, whose clock is behind.
        host("tx_pause_us", often().map(|time| time + 8).collect(), |time| paused(time + 3)),
    ] {
        let dir = Dir::new();
        dir.write("links.csv", "node,port,peer,peer_port,address\ngpu1,mlx5_0,leaf0,1,10.0.0.1\n");
        dir.write("host.csv", host("tx_pause_us", often().collect(), paused));
        dir.write("more.csv", &more);
        let causes = causes_of(&dir.path(""));
        let [cause] = &causes[..] else { panic!("{causes:#?} with {more}") };
        assert_has(
            cause,
            json!({"id": "slow-receiver", "confidence": "sure", "symptoms": ["pause-storm"]}),
        );
        let [start, end] = ["start", "end"].map(|it| cause[it].as_f64().unwrap() - START);
        assert!((start - 100.0).abs() <= 5.0 && (end - 120.0).abs() <= 5.0, "{cause} with {more}");
    }
}

#[test]
fn a_fault_that_ends_where_since_begins_is_left_out() {
    let dir = Dir::new();
    let file =
        dir.write("t.csv", column_of("gpu1,mlx5_0", "tx_pause_us", (0..300).step_by(10), paused));
    let since =
        |time| causes_of(&format!("{file} --since {} --until {}", START + time, START + 300.0));
    assert_eq!([since(119.0).len(), since(120.0).len()], [1, 0]);

    let mut node = snapshot("gpu1", 1);
    node["time"] = json!(START as u64);
    node["ports"][0]["counters"] = json!({"out_of_sequence": 900});
    let file = dir.write("s.json", node.to_string());
    let losses = |options: &str| {
        Records::of(&format!("why {file} {options}")).all(json!({"id": "loss"})).len()
    };
    assert_eq!([losses(""), losses("--since 2020-01-01T00:00Z --until 2020-01-02T00:00Z")], [1, 0]);
}

#[test]
fn a_link_that_is_down_accounts_for_no_loss_long_before_or_after() {
    let often = |from: u64| (from..=3000).step_by(10);
    // It goes down at 2000 s. Then gpu2 fails long before its readings begin, or long after.
    for (first_reading, failure) in [(1990, 100), (0, 2600)] {
        let dir = Dir::new();
        dir.write("links.csv", "node,port,peer,peer_port\ngpu1,eth0,leaf0,1\ngpu2,eth0,leaf0,2\n");
        dir.write(
            "speed.csv",
            column_of("gpu1,eth0", "speed_gbps", often(first_reading), |time| {
                400 * u64::from(time <= 2000)
            }),
        );
        dir.write(
            "bytes.csv",
            column_of("gpu1,eth0", "tx_bytes", often(first_reading), |time| time.min(2000) << 30),
        );
        dir.write(
            "retries.csv",
            column_of("gpu2,eth0", "retries_exceeded", often(0), |time| u64::from(time > failure)),
        );
        let answer = Records::of(&format!("why {}", dir.path("")));
        answer.one(json!({"id": "link-down", "start": START + 2000.0, "symptoms": ["link-flap"]}));
        answer.one(json!({"id": "qp-failed", "subject": "gpu2 eth0"}));
    }

    // The capture's host is seen down once, months later.
    let (dir, file) = (Dir::new(), capture("write_loss"));
    let mut node = snapshot("gpu1", 1);
    (node["time"], node["ports"][0]["state"]) =
        (json!(time_of(&file).0 as u64 + 9_000_000), json!("DOWN"));
    let causes = causes_of(&format!("{file} {}", dir.write("s.json", node.to_string())));
    assert_eq!(ids(&causes), ["link-down", "lossy-link"], "{causes:#?}");
}

#[test]
fn faults_with_no_place_at_different_hosts_stay_apart() {
    let dir = Dir::new();
    for (host, failure) in [("gpu1", 100), ("gpu2", 800)] {
        let timeouts = |time| 50 * u64::from(time > failure);
        dir.write(
            &format!("{host}.csv"),
            column_of(&format!("{host},eth0"), "ack_timeouts", (0..900).step_by(10), timeouts),
        );
    }
    let victims: Vec<Value> =
        causes_of(&dir.path("")).iter().map(|it| it["victims"].clone()).collect();
    assert_eq!(victims, [json!([{"node": "gpu1"}]), json!([{"node": "gpu2"}])]);
}
