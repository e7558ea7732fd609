//! `read`: real captures against their ground truth, and every way of saving one.

use crate::support::*;

#[test]
fn ce_marks_equal_those_of_the_red_queue() {
    let records = Records::of(&format!("read {}", capture("write_ce_red"))).balanced();
    for (qp, ce) in [(0x3f, 54), (0x40, 63), (0x41, 54), (0x42, 65)] {
        let expected = json!({
            "source": "capture", "packets": 150, "ce": ce, "dscp": 26, "peer_qp": qp - 0x20,
            "cnp_received": 0, "retransmits": 0,
        });
        assert_has(records.flow(json!({"dest_qp": qp})), expected);
    }
    assert_has(
        records.summary(),
        json!({"packets": 1205, "roce_packets": 1200, "other_packets": 5, "ce": 236}),
    );
}

#[test]
fn loss_shows_as_naks_against_the_flow_that_lost() {
    let records = Records::of(&format!("read {}", capture("write_loss")));
    assert_has(
        records.flow(json!({"dest_qp": 0x44})),
        json!({"packets": 581, "nak": 0, "nak_received": 19}),
    );
    assert_has(
        records.flow(json!({"dest_qp": 0x24})),
        json!({"packets": 419, "nak": 19, "retransmits": 0}),
    );
    assert!(records.flow(json!({"dest_qp": 0x44}))["retransmits"].as_u64() >= Some(581 - 400));
}

#[test]
fn tcp_flags_of_the_handshake_are_not_congestion() {
    let records = Records::of(&format!("read {}", capture("tcp_ecn_red"))).balanced();
    assert_has(
        records.flow(json!({"src_port": 40685})),
        json!({"ce": 61, "cwr": 35, "ece": 0, "dscp": 10, "tcp_ecn": "classic"}),
    );
    assert_has(
        records.flow(json!({"dst_port": 40685})),
        json!({"ece": 116, "cwr": 0, "dest_qp": null}),
    );
}

#[test]
fn accecn_flags_are_a_counter() {
    let reply = |flags| Frame::tcp(v4(2), v4(1), (80, 40_000), flags, 0);
    let counter = |value: u16| reply(0x10 | (value % 8) << 6);
    let records =
        read([tcp(80, 0x1c2), reply(0x92), tcp(80, 0x90), counter(5), counter(7), counter(10)]);
    assert_has(
        records.flow(json!({"src_port": 80})),
        json!({"tcp_ecn": "accecn", "ce_echoed": 5, "ece": null, "cwr": null}),
    );
    assert_has(
        read([tcp(80, 0x02), reply(0x12)]).flow(json!({"src_port": 80})),
        json!({"tcp_ecn": "none"}),
    );
    assert_has(read([tcp(80, 0x50)]).flow(json!({})), json!({"tcp_ecn": null, "ece": 1}));
}

#[test]
fn the_psn_wraps_and_reads_jump() {
    let request = |psn| Frame::roce(v4(1), v4(2), 9, 0x0c, psn, vec![0; 16]);
    let frames = [
        data(9, 0xff_fffe),
        data(9, 0xff_ffff),
        data(9, 0),
        request(1),
        data(9, 65),
        data(9, 0xff_ffff),
        data(9, 65),
        data(9, 66),
    ];
    assert_has(read(frames).flow(json!({})), json!({"packets": 8, "retransmits": 2}));
}

#[test]
fn a_tag_is_split_into_vlan_and_priority() {
    let records = read([
        data(9, 0).tagged(&[0x6064]),
        data(9, 1).tagged(&[0x0064]),
        data(9, 2).tagged(&[0x6064]),
        data(9, 0),
    ]);
    assert_has(records.flow(json!({"vlan": 100})), json!({"pcp": 3, "packets": 3}));
    assert_has(records.flow(json!({"vlan": null})), json!({"pcp": null, "packets": 1}));
}

fn big_endian(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_be_bytes()).collect()
}

#[test]
fn every_link_type_in_big_endian() {
    let (frame, datagram) = (data(9, 0).build(), data(9, 0).datagram());
    let cooked = [&[0, 4, 0, 1, 0, 6, 0, 0, 0, 0, 0, 0, 0, 0, 8, 0][..], &datagram].concat();
    let cooked2 =
        [&[8, 0, 0, 0, 0, 0, 0, 5, 0, 1, 0, 6, 0, 0, 0, 0, 0, 0, 0, 0][..], &datagram].concat();
    for (link, bytes, expected) in [
        (1, &frame, json!({"bytes": frame.len(), "direction": null})),
        (101, &datagram, json!({"bytes": datagram.len()})),
        (113, &cooked, json!({"bytes": frame.len(), "direction": "egress"})),
        (276, &cooked2, json!({"bytes": frame.len(), "direction": "ingress", "interface": "if5"})),
    ] {
        let len = bytes.len() as u32;
        let file = [
            big_endian(&[0xa1b2_c3d4, 0x0002_0004, 0, 0, 65535, link, 1, 2, len, len]),
            bytes.clone(),
        ]
        .concat();
        assert_has(read_file(&file, "").flow(json!({"dest_qp": 9})), expected);
    }
}

#[test]
fn pcapng_sections_and_interfaces() {
    let block = |kind: u32, body: Vec<u8>| {
        let len = 12 + body.len().next_multiple_of(4);
        [
            big_endian(&[kind, len as u32]),
            body.clone(),
            vec![0; len - 12 - body.len()],
            big_endian(&[len as u32]),
        ]
        .concat()
    };
    let section =
        || block(0x0a0d_0d0a, big_endian(&[0x1a2b_3c4d, 0x0001_0000, u32::MAX, u32::MAX]));
    let interface = |link: u32, name: &str| {
        block(1, [big_endian(&[link << 16, 0, 0x0002_0004]), name.into(), vec![0; 4]].concat())
    };
    let packet = |on: u32, bytes: Vec<u8>| {
        block(6, [big_endian(&[on, 0, 1, bytes.len() as u32, bytes.len() as u32]), bytes].concat())
    };
    let first = [
        section(),
        interface(1, "ens1"),
        interface(101, "tun0"),
        packet(1, data(9, 0).datagram()),
        packet(0, data(9, 0).build()),
    ];
    let second = [
        section(),
        interface(101, "tun0"),
        block(0xbad, vec![0; 8]),
        packet(0, data(9, 1).datagram()),
    ];
    let records = read_file(&[first.concat(), second.concat()].concat(), "");
    assert_has(records.flow(json!({"interface": "ens1"})), json!({"packets": 1}));
    assert_has(records.flow(json!({"interface": "tun0"})), json!({"packets": 2}));
}

#[test]
fn a_file_that_is_cut_off_gives_what_came_before() {
    let (dir, file) = (Dir::new(), pcap(writes(10, 106).iter().map(Frame::build)));
    for missing in [1, 200, 340] {
        let ran = rocemark(&format!(
            "read --format json {}",
            dir.write("cut", &file[..file.len() - missing])
        ))
        .ok();
        assert!(ran.err.contains("truncated"), "{}", ran.err);
        assert_has(ran.records().summary(), json!({"roce_packets": 9}));
    }
    let whole = std::fs::read(capture("write_ce_red")).unwrap();
    let ran = rocemark(&format!(
        "read --format json {}",
        dir.write("cut", &whole[..whole.len() * 9 / 10])
    ))
    .ok();
    assert!(
        ran.err.contains("warning") && ran.records().summary()["roce_packets"].as_u64() > Some(0),
        "{}",
        ran.err
    );
}

#[test]
fn a_snap_length_that_is_too_short_is_not_malformed() {
    let mut file = Vec::new();
    rocemark::synth::write_pcap(&mut file, 44, [(0, data(9, 0).build())]).unwrap();
    let records = read_file(&file, "");
    assert_has(records.summary(), json!({"malformed": 0, "cut_packets": 1}));
    records.assert_finding("unparsed", "unknown", &["-s 128"]);
}

#[test]
fn what_is_not_a_capture_is_named() {
    let dir = Dir::new();
    rocemark(&format!("read {}", dir.write("notes.txt", "hello, world"))).refused(&[
        "notes.txt",
        "not a capture",
        "tcpdump -w",
    ]);
    rocemark(&format!("read {}", dir.write("empty", ""))).refused(&["empty"]);
    rocemark(&format!("read {}", dir.write("x.xz", b"\xfd7zXZ\0"))).refused(&["unpack it"]);
    rocemark(&format!("read {}", dir.path("missing"))).refused(&["missing", "No such file"]);
    rocemark(&format!(
        "read {}",
        dir.write("wifi", big_endian(&[0xa1b2_c3d4, 0x0002_0004, 0, 0, 65535, 105]))
    ))
    .refused(&["link type is 105"]);
}

#[test]
#[ignore = "needs the public samples"]
fn public_hardware_and_v1_frames() {
    let base = public("captures");
    let read = |file: &str| Records::of(&format!("read {}", base.join(file).display()));
    assert_has(
        read("frames/scapy-connectx4lx-cnp.pcap").flow(json!({})),
        json!({"cnp": 1, "dest_qp": 0x118, "dscp": 48, "mismarked": 0}),
    );
    read("frames/scapy-rocev1.pcap").assert_finding("rocev1", "warn", &["2 RoCEv1 packets"]);
    assert_has(
        read("softroce-tutorial/rping.pcap").summary(),
        json!({"roce_packets": 65, "mismarked": 65}),
    );
    let handshake = read("tcpdump/accecn_handshake.pcap");
    assert!(!handshake.flows().is_empty());
    assert!(handshake.flows().iter().all(|flow| flow["tcp_ecn"] == "accecn"));
    read("tcpdump/dcb_pfc.pcap").assert_finding("dcbx-mismatch", "fail", &["PFC is on for 2,4,5"]);
}

#[test]
fn a_report_replaces_only_a_report() {
    let dir = Dir::new();
    let [first, second] =
        ["first", "second"].map(|name| dir.write(name, pcap([data(2, 0).build()])));
    rocemark(&format!("read --html {first} {second}")).refused(&["would overwrite"]);
    for _ in 0..2 {
        rocemark(&format!("read --html {} {first}", dir.path("page"))).ok();
    }
}

#[test]
fn files_read_at_once_give_what_one_core_gives() {
    let dir = Dir::new();
    let paused = (0..200).flat_map(|psn| [data(7, psn).tos(CE).build(), pfc(3, 65_535)]);
    let paused = dir.write("paused", pcap(paused));
    let sampled = dir.write("sampled", pcap([udp(6343, sflow(64, &writes(3, CE))).build()]));
    let own = |names: &str| names.split(' ').map(capture).collect::<Vec<_>>().join(" ");
    let plain = format!("{} {paused} {}", own("write_loss"), own("write_ce_red write_ipv6"));
    for inputs in [
        plain.clone(),
        format!("{plain} --max-flows 3"),
        format!("{paused} {sampled} {}", own("read")),
        own("write_cm_tos106 rping_default_roce_tos106 send_ud"),
    ] {
        let read = |cpus: &str| {
            let page = dir.path("page.html");
            let line = format!("{cpus} rocemark read {inputs} --format json --html {page}");
            (Ran::of(&mut tool(&line)).ok().out, dir.read("page.html"))
        };
        let alone = read("taskset -c 0");
        assert!(alone.0.contains("\"flow\""));
        assert!(read("") == alone, "{inputs}");
    }
}

/// Two threads take turns of 32,768 packets, and what lies between two packets must keep its place.
#[test]
fn a_long_file_reads_the_same_on_one_core_and_on_all() {
    let kinds =
        |qp: u32| [data(qp, 0), data(qp, 0).tos(CE), ack(qp + 0x100, 0, 0), cnp(qp + 0x100)];
    let templates: Vec<_> =
        (2..9).map(|qp| kinds(qp).map(|it| it.port(50_000 + qp as u16).build())).collect();
    let frame = |at: u32| {
        if at % 4096 == 4095 {
            return pfc(3, 100);
        }
        let (flow, step) = (at % 7, at / 7);
        let mut frame = templates[flow as usize][step as usize % 4].clone();
        let psn = flow * 100_000 + step / 4 * 2 + (step % 4).min(1);
        frame[50..54].copy_from_slice(&(psn | 1 << 31).to_be_bytes());
        frame
    };
    let dir = Dir::new();
    let file = dir.write("long.pcap", pcap((0..100_000).map(frame)));
    let read = |before: &str| {
        Ran::of(&mut tool(&format!("{before} rocemark read {file} --format json"))).ok()
    };
    let (alone, together) = (read("taskset -c 0"), read("env"));
    assert_eq!(alone.out, together.out);
    assert_has(
        together.records().summary(),
        json!({"packets": 100_000, "roce_packets": 100_000 - 24}),
    );
}

#[test]
fn captures_are_read_where_no_thread_can_start() {
    let dir = Dir::new();
    let [plain, packed] =
        ["plain", "packed"].map(|name| dir.write(name, pcap([data(2, 0).build()])));
    sh(&format!("gzip {packed}"));
    for (command, files) in
        [("read", format!("{plain} {packed}.gz")), ("read", plain), ("why", packed + ".gz")]
    {
        let line = format!("rocemark {command} {files} --format json");
        // No stack of this size can be mapped.
        let alone = Ran::of(tool(&line).env("RUST_MIN_STACK", (1u64 << 60).to_string())).ok();
        assert_eq!(alone.out, Ran::of(&mut tool(&line)).ok().out);
    }
}
