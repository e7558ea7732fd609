//! The same evidence gives the same answer, in whatever form and from whichever command.

use std::sync::Arc;

use roce_formats::bundle::{self, Manifest};
use roce_formats::history::DEFAULT_BYTES;
use roce_model::host::{Port, Snapshot};
use roce_model::{Metric, MetricColumn};
use rocemark::output::QpRecord;

use crate::fixtures::why_one_model::*;
use crate::support::history::{MIDNIGHT, Recording, calm, job};
use crate::support::hosts::snapshot;
use crate::support::scenarios::causes_of;
use crate::support::*;

const START: u64 = 1_790_000_000;

#[test]
fn tables_snapshots_histories_and_bundles_agree() {
    let mut ids = std::collections::BTreeSet::new();
    for seed in 0..14 {
        let counters = Counters::new(seed, START);
        let expected = conclusions(&counters.tables().path(""));
        let histories = counters.histories();
        for (form, dir) in [
            ("snapshots", &counters.snapshots()),
            ("histories", &histories),
            ("bundles", &counters.bundles(&histories)),
        ] {
            assert_eq!(conclusions(&dir.path("")), expected, "seed {seed}, {form}");
        }
        ids.extend(expected.iter().map(|record| record["id"].to_string()));
    }
    assert!(ids.len() >= 8, "the seeds show too little: {ids:?}");
}

/// One port that counts so much of `column` in a second, for 10 s.
fn table_of(column: &str, rate: u64) -> String {
    format!(
        "time,node,port,ce_received,{column}\n{START},gpu1,mlx5_0,0,0\n{},gpu1,mlx5_0,0,{}\n",
        START + 10,
        10 * rate
    )
}

#[test]
fn a_tables_column_is_judged_or_named_as_passed_over() {
    let dir = Dir::new();
    for (column, rate, id) in [
        ("tx_link_pause_us", 700_000, "slow-receiver"),
        ("fec_errors", 50, "lossy-link"),
        ("implied_naks", 50, "lossy-link"),
        ("rnr_nak_received", 50, "receiver-not-ready"),
        ("access_errors", 1, "qp-failed"),
    ] {
        Records::of(&format!("why {}", dir.write("t.csv", table_of(column, rate))))
            .one(json!({"id": id}));
    }
    let names: Vec<&str> = Metric::ALL.iter().map(|metric| metric.name()).collect();
    let row = |time: u64| format!("{time},gpu1,mlx5_0{}\n", ",0".repeat(names.len()));
    let table = format!("time,node,port,{}\n{}{}", names.join(","), row(START), row(START + 10));
    let notes = rocemark(&format!("why {}", dir.write("t.csv", table))).ok().err;
    let passed_over: Vec<&str> = notes.split([' ', ',', '\n']).collect();
    for name in names {
        assert_eq!(
            passed_over.contains(&name),
            MetricColumn::named(name).is_none(),
            "{name}: {notes}"
        );
    }
}

#[test]
fn a_counter_of_32_bits_may_wrap_in_a_table_too() {
    let table = format!(
        "time,node,port,nak_received\n{START},gpu1,mlx5_0,4294967290\n{},gpu1,mlx5_0,44\n",
        START + 10
    );
    assert_has(&causes_of(&Dir::new().write("t.csv", table))[0], json!({"id": "lossy-link"}));
}

#[test]
fn why_finds_incast_and_loss_in_a_capture_only_where_read_does() {
    for (name, finding, cause, is_there) in [
        ("simulated/incast-receiver", "incast", "incast", true),
        ("simulated/busy-receiver", "incast", "incast", false),
        ("write_loss", "loss", "lossy-link", true),
        ("simulated/reordered", "loss", "lossy-link", false),
    ] {
        let has = |command: &str, id: &str| {
            !Records::of(&format!("{command} {}", capture(name))).all(json!({"id": id})).is_empty()
        };
        assert_eq!([has("read", finding), has("why", cause)], [is_there; 2], "{name}");
    }
    Records::of(&format!("why {}", capture("simulated/reordered")))
        .one(json!({"id": "reordering"}));
}

#[test]
fn why_reads_the_saved_counters_that_nic_reads() {
    let text = "NIC statistics:\n     rx_crc_errors_phy: 5000\n     rx_prio3_pause: 0\n";
    let dir = Dir::new();
    for command in ["nic", "why"] {
        let found = Records::of(&format!("{command} {}", dir.write("ticket.txt", text)));
        assert_eq!(found.one(json!({"id": "link-errors"}))["evidence"]["crc_errors"], 5000);
    }
}

/// A bundle with no history, of a node whose job 77 has four queue pairs at DSCP 0.
fn bundle_in(dir: &Dir, lacks: &[&str]) -> String {
    let mut queue_pairs = job(4121, 0x100, 4, 0);
    for qp in &mut queue_pairs {
        Arc::make_mut(&mut qp.owner).job = Some("77".into());
    }
    let records = queue_pairs.iter().map(|qp| QpRecord::new(qp, Some(START as f64 + 3.0)));
    let lacks = lacks.iter().map(ToString::to_string).collect();
    let manifest = Manifest::new(Some("gpu1".into()), lacks, records.collect());
    let at = |seconds: u64| {
        let mut node = snapshot("gpu1", 2);
        node["time"] = json!(START + seconds);
        node["ports"][1]["counters"] = json!({"np_cnp_sent": 5 + 100 * seconds});
        node.to_string().into_bytes()
    };
    let members = [
        (bundle::MANIFEST, serde_json::to_vec(&manifest).unwrap()),
        (bundle::SNAPSHOT, at(3)),
        (bundle::SNAPSHOT_BEFORE, at(0)),
    ];
    bundle::write(std::fs::File::create(dir.path("b.tar.gz")).unwrap(), &members).unwrap();
    dir.path("b.tar.gz")
}

#[test]
fn a_bundles_queue_pairs_and_what_it_lacks_are_read() {
    let dir = Dir::new();
    let bundle = bundle_in(&dir, &["history.db: there is none"]);
    let answer = Records::of(&format!("why {bundle}"));
    let cause = answer.one(json!({"type": "cause", "id": "mismarked", "node": "gpu1"}));
    assert!(cause["message"].as_str().unwrap().contains("job 77"), "{cause}");
    let gaps = answer.one(json!({"type": "coverage"}))["not_visible"].to_string();
    assert!(gaps.contains("gpu1 lacks history.db"), "{gaps}");
    assert_eq!(
        causes_of(&format!("{bundle} --since {} --until {}", START - 9000, START - 8000)),
        [""; 0]
    );
}

#[test]
fn nic_and_qps_read_a_bundle() {
    let dir = Dir::new();
    let bundle = bundle_in(&dir, &[]);
    let ports = Records::of(&format!("nic {bundle}"));
    ports.one(json!({"type": "port", "device": "mlx5_1", "cnp_sent_per_second": 100.0}));
    let listed = Records::of(&format!("qps {bundle}"));
    assert_eq!(listed.all(json!({"type": "qp", "job": "77", "dscp": 0, "state": "RTS"})).len(), 4);
    listed.one(json!({"type": "finding", "id": "mismarked"}));
    assert!(Records::of(&format!("qps {bundle} -i mlx5_1")).all(json!({"type": "qp"})).is_empty());
    rocemark(&format!("nic --history {bundle}")).refused(&["holds no history"]);
    rocemark(&format!("qps {}", bundle_in(&dir, &[bundle::NO_QUEUE_PAIRS])))
        .refused(&["cannot be listed"]);

    let stored = project("tests/formats/bundle-1.tar.gz");
    let past = Records::of(&format!("nic --history {}", stored.display()));
    assert!(!past.all(json!({"type": "port"})).is_empty());
}

#[test]
fn a_file_of_another_kind_is_named_with_the_command_that_reads_it() {
    for command in ["nic", "qps", "check host", "check switch"] {
        rocemark(&format!("{command} {}", capture("read")))
            .refused(&["is a capture", "rocemark read"]);
    }
}

#[test]
fn a_history_has_each_links_speed_of_that_time() {
    for (speeds, slow_from) in [([100, 400], 0.0), ([400, 100], 60.0)] {
        let dir = Dir::new();
        let mut recording = Recording::new(&dir.path("h.db"), DEFAULT_BYTES, 8);
        for speed in speeds {
            for (number, port) in recording.ports.iter_mut().enumerate() {
                let rate = format!("{} Gb/sec", if number == 3 { speed } else { 400 });
                *port = Arc::new(Port {
                    state: Some("ACTIVE".into()),
                    rate: Some(rate),
                    ..(**port).clone()
                });
            }
            let ports = recording.ports.iter().map(|port| (**port).clone()).collect();
            let host = Arc::new(Snapshot { ports, ..Snapshot::default() });
            (0..60).for_each(|_| recording.second(|_| calm(2_700_000)).host = Some(host.clone()));
        }
        recording.close();
        let causes = causes_of(&dir.path("h.db"));
        let [cause] = &causes[..] else { panic!("{causes:#?}") };
        let (start, end) = (MIDNIGHT + slow_from, MIDNIGHT + slow_from + 60.0);
        assert_has(
            cause,
            json!({"id": "slow-link", "port": "mlx5_3/1", "start": start, "end": end}),
        );
    }
}

#[test]
fn pause_frames_are_no_storm_if_the_other_end_has_timed_them() {
    let dir = Dir::new();
    dir.write("links.csv", "node,port,peer,peer_port\nleaf0,1,spine0,1\n");
    for (paused_us, storms) in [("1000", 0), ("", 1), ("900000", 2)] {
        let (end, zero) = (START + 10, if paused_us.is_empty() { "" } else { "0" });
        let rows = format!(
            "{START},leaf0,1,0,0,\n{end},leaf0,1,0,50000,\n{START},spine0,1,0,,{zero}\n{end},spine0,1,0,,{paused_us}\n"
        );
        dir.write(
            "counters.csv",
            format!("time,node,port,ecn_marked,tx_pause,rx_pause_us\n{rows}"),
        );
        let out = rocemark(&format!("why {} --all", dir.path(""))).ok().out;
        let expected =
            if storms == 0 { "No fault".into() } else { format!("{storms} pause-storm") };
        assert!(out.contains(&expected) && out.contains("pause-storm") == (storms > 0), "{out}");
    }
}

#[test]
fn snapshots_beside_a_history_add_to_it_and_hide_nothing_of_it() {
    // The damage is in the sixth second of the history, or in the snapshots' own time after it.
    for (times, crc_errors, in_history) in
        [([8, 9], [50, 50], 50), ([0, 600], [0, 50], 50), ([10, 13], [0, 50], 0)]
    {
        let dir = Dir::new();
        let mut recording = Recording::new(&dir.path("h.db"), DEFAULT_BYTES, 1);
        for second in 0..10 {
            recording.second(|_| {
                [(Metric::CrcErrors, if second == 5 { in_history } else { 0 })]
                    .into_iter()
                    .collect()
            });
        }
        recording.close();
        for (time, errors) in times.into_iter().zip(crc_errors) {
            let mut node = snapshot("gpu07", 1);
            node["time"] = json!(MIDNIGHT as u64 + time);
            node["ports"][0]["counters"] = json!({"ens0/rx_crc_errors_phy": errors});
            dir.write(&format!("{time}.json"), node.to_string());
        }
        let cause = &causes_of(&dir.path(""))[0];
        assert!(cause["evidence"].to_string().contains("got 50 damaged"), "{cause}");
        assert!(cause["end"].as_f64().unwrap() <= MIDNIGHT + 13.0, "{cause}");
    }
}

#[test]
fn files_of_several_hosts_are_not_taken_for_one_hosts() {
    let dir = Dir::new();
    for (node, errors) in [("n1", 0), ("n2", 90_000)] {
        dir.write(
            &format!("saved/{node}/ethtool.txt"),
            format!("NIC statistics:\n rx_crc_errors_phy: {errors}\n"),
        );
        let mut host = snapshot(node, 1);
        host["time"] = json!(START + errors);
        dir.write(&format!("bundles/{node}/snapshot.json"), host.to_string());
        dir.write(&format!("bundles/{node}/history.db"), "");
    }
    let found = Records::of(&format!("why {}", dir.path("saved")));
    assert!(found.one(json!({"id": "link-errors"}))["subject"].to_string().contains("n2/"));
    let [one, other] = ["n1", "n2"].map(|node| dir.path(&format!("bundles/{node}/snapshot.json")));
    rocemark(&format!("nic {one} {other}")).refused(&["different hosts"]);
    sh(&format!("tar -C {} -czf {} bundles", dir.path(""), dir.path("both.tgz")));
    for command in ["nic", "qps", "check host", "nic --history"] {
        rocemark(&format!("{command} {}", dir.path("both.tgz"))).refused(&["several bundles"]);
    }
}
