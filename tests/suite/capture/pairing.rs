//! Joining the two directions of a connection, and what timestamps then tell.

use crate::support::*;

#[test]
fn a_cnp_from_port_0_is_traced_by_ack_psns() {
    let frames = [
        data(0x21, 100),
        data(0x22, 900_000).tos(CE),
        ack(0x11, 100, 0),
        ack(0x12, 900_000, 0),
        cnp(0x12),
        cnp(0x12),
        ack(0x11, 100, 0x2e),
    ];
    let records = read(frames);
    assert_has(
        records.flow(json!({"dest_qp": 0x22})),
        json!({
            "peer_qp": 0x12, "paired_by": "ack_psn", "cnp_received": 2, "cnp": 0,
            "rnr_nak_received": 0,
        }),
    );
    assert_has(
        records.flow(json!({"dest_qp": 0x21})),
        json!({"peer_qp": 0x11, "cnp_received": 0, "rnr_nak_received": 1}),
    );
    assert_has(
        records.flow(json!({"dest_qp": 0x12})),
        json!({"cnp": 2, "dscp": 26, "cnp_dscp": 48}),
    );
}

/// Two connections whose PSNs advance together, as NCCL's do.
fn in_step(ports: [u16; 2]) -> Records {
    let round = |psn| {
        [
            data(0x21, psn).port(ports[0]),
            data(0x22, psn).port(ports[1]),
            ack(0x11, psn, 0).port(ports[0]),
            ack(0x12, psn, 0).port(ports[1]),
        ]
    };
    read((0..5).flat_map(round).chain([cnp(0x11)]))
}

#[test]
fn source_ports_decide_when_psns_cannot() {
    assert_has(
        in_step([50_001, 50_002]).flow(json!({"dest_qp": 0x21})),
        json!({"peer_qp": 0x11, "paired_by": "source_port", "cnp_received": 1}),
    );
}

#[test]
fn ambiguous_evidence_is_counted_against_the_hosts() {
    let records = in_step([49_152; 2]);
    assert_has(
        records.flow(json!({"dest_qp": 0x21})),
        json!({"peer_qp": null, "cnp_received": null, "request_to_ack_p50_us": null}),
    );
    assert_has(
        records.one(json!({"type": "unpaired"})),
        json!({"src": "10.0.0.1", "dst": "10.0.0.2", "cnp_received": 1}),
    );
}

#[test]
fn one_connections_data_and_anothers_acks_are_no_pair() {
    let peer_from = |first: u32| {
        let round = |psn| [data(0x21, psn).port(50_001), ack(0x12, psn, 0).port(50_002)];
        let records = read((first..first + 50).flat_map(round));
        records.flow(json!({"dest_qp": 0x21}))["peer_qp"].clone()
    };
    assert_eq!(peer_from(0), Value::Null);
    // Two connections would not both start there.
    assert_eq!(peer_from(9_123_456), 0x12);
}

#[test]
fn a_capture_that_kept_one_packet_in_14_is_paired() {
    let requests = (1000..8000).step_by(14).map(|psn| data(0x22, psn));
    // The last ACK is for a request that was not kept.
    let records = read(requests.chain([ack(0x11, 8005, 0), cnp(0x11)]));
    assert_has(records.flow(json!({"dest_qp": 0x22})), json!({"peer_qp": 0x11, "cnp_received": 1}));
    records.assert_finding("capture-incomplete", "unknown", &["93%"]);

    let whole = (1000..1500).map(|psn| data(0x22, psn));
    let records = read(whole.chain([ack(0x11, 1505, 0)]));
    assert_has(records.flow(json!({"dest_qp": 0x22})), json!({"peer_qp": null}));
}

#[test]
fn the_parts_of_a_rotated_capture_are_paired_as_one() {
    let dir = Dir::new();
    let part = |name, psns: std::ops::Range<u32>, ack_every| {
        let acks = psns.clone().step_by(ack_every).map(|psn| ack(0x11, psn, 0));
        let frames = psns.map(|psn| data(0x21, psn)).chain(acks);
        dir.write(name, pcap(frames.map(|frame| frame.build())))
    };
    // Most of the data is in one part, and most of the ACKs in the other.
    let records = Records::of(&format!("read {} {}", part("a", 0..90, 30), part("b", 90..100, 1)));
    assert_eq!(records.all(json!({"dest_qp": 0x21, "peer_qp": 0x11})).len(), 2);
}

#[test]
fn qp_numbers_repeat_across_hosts() {
    let other = [
        Frame::write(v4(3), v4(2), 0x21, 7, 4),
        Frame::ack(v4(2), v4(3), 0x11, 7, 0),
        Frame::cnp(v4(2), v4(3), 0x11),
    ];
    let records = read([data(0x21, 7), ack(0x11, 7, 0)].into_iter().chain(other));
    assert_has(records.flow(json!({"src": "10.0.0.1"})), json!({"cnp_received": 0}));
    assert_has(records.flow(json!({"src": "10.0.0.3"})), json!({"cnp_received": 1}));
}

#[test]
fn a_cm_handshake_names_both_ends() {
    let records = Records::of(&format!("read {}", capture("write_cm_tos106")));
    assert_has(records.flow(json!({"dest_qp": 0x32})), json!({"peer_qp": 0x12, "paired_by": "cm"}));
    assert_has(records.flow(json!({"dest_qp": 0x11})), json!({"peer_qp": 0x31, "paired_by": "cm"}));
    let management = records.all(json!({"dest_qp": 1}));
    assert!(!management.is_empty());
    assert!(management.iter().all(|flow| flow["peer_qp"].is_null()));
}

#[test]
#[ignore = "needs the public samples"]
fn every_nccl_flow_pairs_alone_and_across_nodes() {
    let base = public("captures/softroce-tutorial");
    for job in ["nccl", "ring2"] {
        let files = [0, 1, 2].map(|node| format!("{}/{job}_node{node}.pcap", base.display()));
        for files in files.iter().chain([&files.join(" ")]) {
            let records = Records::of(&format!("read {files} --protocol roce"));
            assert!(records.flows().len() >= 4);
            for flow in records.flows() {
                let back = json!({
                    "src": flow["dst"], "dst": flow["src"], "dest_qp": flow["peer_qp"],
                    "peer_qp": flow["dest_qp"], "src_port": flow["src_port"],
                });
                assert!(!records.all(back).is_empty(), "{flow}");
            }
        }
    }
}

#[test]
fn each_direction_may_be_in_another_file() {
    let dir = Dir::new();
    let there = dir.write("there", pcap([data(0x21, 5).build()]));
    let back = dir.write("back", pcap([ack(0x11, 5, 0).build(), cnp(0x11).build()]));
    assert_has(
        Records::of(&format!("read {there} {back}")).flow(json!({"dest_qp": 0x21})),
        json!({"file": there, "cnp_received": 1}),
    );
}

#[test]
fn delays_and_the_peak_rate() {
    let round = |psn: u32| {
        let (start, ack_delay) = (1000 * u64::from(psn), if psn == 99 { 800 } else { 8 });
        [
            (start, data(0x21, psn).tos(CE)),
            (start + 20, cnp(0x11)),
            (start + ack_delay, ack(0x11, psn, 0)),
        ]
    };
    let mut frames: Vec<_> =
        (0..100).flat_map(round).chain((100..110).map(|psn| (200_000, data(0x21, psn)))).collect();
    frames.sort_by_key(|(time, _)| *time);
    let records =
        read_file(&timed_pcap(frames.into_iter().map(|(time, frame)| (time, frame.build()))), "");
    let flow = records.flow(json!({"dest_qp": 0x21}));
    for (field, expected) in [
        ("ce_to_cnp_p50_us", 20.0),
        ("ce_to_cnp_max_us", 20.0),
        ("request_to_ack_p50_us", 8.0),
        ("request_to_ack_p99_us", 8.0),
        ("request_to_ack_max_us", 800.0),
    ] {
        assert!((flow[field].as_f64().unwrap() / expected - 1.0).abs() < 0.02, "{field}: {flow}");
    }
    assert_eq!(flow["peak_bits_per_second"], 10.0 * 330.0 * 8.0 / 100e-6);
}

#[test]
fn a_resume_ends_a_pause_early() {
    // At 100 Gb/s, 10,000 quanta are 51.2 µs.
    let records = read_file(
        &timed_pcap([
            (0, pfc(3, 10_000)),
            (100, pfc(3, 10_000)),
            (110, pfc(3, 0)),
            (1000, link_pause(10_000)),
        ]),
        "",
    );
    assert_has(
        records.one(json!({"type": "pause", "priority": 3})),
        json!({
            "sender": "02:00:00:00:00:09", "frames": 2, "resumes": 1, "paused_us": 61.2,
            "link_speed_assumed": true,
        }),
    );
    assert_has(records.one(json!({"type": "pause", "priority": null})), json!({"paused_us": 51.2}));
}
