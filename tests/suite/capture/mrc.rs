//! Multipath Reliable Connection is counted, and gets none of RC's verdicts.

use roce_formats::capture::Analysis;
use roce_model::flows::{Flow, LiveFlows};
use roce_model::policy::Policy;

use crate::support::*;

// OCP MRC 1.0, 6.2.2.
const WRITES: std::ops::RangeInclusive<u8> = 0xc6..=0xcb;
const WRITE_ONLY: u8 = 0xca;
const NACK: u8 = 0xdd;
const CONTROL: [u8; 6] = [0xd1, 0xd8, 0xd9, 0xdc, NACK, 0xde];

const ETHERNET: usize = 14;
const TRIM_SIZE: usize = 138;

#[derive(Clone, Copy, Debug)]
enum Carrier {
    V4,
    V6,
    V6InV6,
}

impl Carrier {
    const ALL: [Self; 3] = [Self::V4, Self::V6, Self::V6InV6];

    /// A packet from host 1 to host 2, or for a control opcode the other way.
    fn packet(self, opcode: u8, psn: u32, tos: u8) -> Vec<u8> {
        let host = |number| if matches!(self, Self::V4) { v4(number) } else { v6(number as u16) };
        let (src, dst, len) = if CONTROL.contains(&opcode) { (2, 1, 36) } else { (1, 2, 1024) };
        let frame = Frame::roce(host(src), host(dst), 0x20 + src, opcode, psn, vec![0; len]);
        let frame = frame.tos(tos).port(49_152 + psn as u16);
        if !matches!(self, Self::V6InV6) {
            return frame.build();
        }
        let inner = Body::Ip { protocol: 41, payload: frame.datagram() };
        Frame::new(v6(101), v6(102), inner).tos(tos).build()
    }

    /// 100 writes of which 5 have a CE mark, and then 10 that were trimmed, refused and resent.
    fn connection(self, [data, resent, trimmed, control]: [u8; 4]) -> Vec<Vec<u8>> {
        let write = |(psn, opcode): (u32, u8)| {
            self.packet(opcode, psn ^ 3, data << 2 | if psn % 20 == 0 { 3 } else { 2 })
        };
        let mut frames: Vec<_> = (0..100).zip(WRITES.cycle()).map(write).collect();
        for psn in 100..110 {
            frames.push(trim(self.packet(WRITE_ONLY, psn, trimmed << 2 | 2)));
            frames.extend(CONTROL.map(|opcode| self.packet(opcode, psn, control << 2)));
            frames.push(self.packet(WRITE_ONLY, psn, resent << 2 | 2));
        }
        frames
    }
}

/// Cuts a frame as a switch does, which mends the length of the outer IP header alone.
fn trim(mut frame: Vec<u8>) -> Vec<u8> {
    frame.truncate(TRIM_SIZE);
    let (at, len) = match frame[ETHERNET] >> 4 {
        4 => (ETHERNET + 2, TRIM_SIZE - ETHERNET),
        _ => (ETHERNET + 4, TRIM_SIZE - ETHERNET - 40),
    };
    frame[at..at + 2].copy_from_slice(&(len as u16).to_be_bytes());
    frame
}

fn flows_of(frames: impl IntoIterator<Item = Vec<u8>>) -> Vec<Flow> {
    let mut analysis = Analysis::new(&Policy::default(), 16, None);
    analysis.read("in", &pcap(frames)[..]).unwrap();
    analysis.finish().flows
}

/// Of data, resent data, trimmed packets and control.
const DSCPS: [u8; 4] = [26, 27, 11, 48];

#[test]
fn it_is_counted_with_its_trimmed_packets_and_only_its_marks_are_judged() {
    for carrier in Carrier::ALL {
        for dscps in [DSCPS, [6, 0, 9, 46]] {
            let frames = carrier.connection(dscps);
            let bytes: usize = frames.iter().map(Vec::len).sum();
            let records = read_file(&pcap(frames), "");
            assert_eq!(records.faults(), ["congestion", "mrc"], "{carrier:?}");
            assert_eq!(records.one(json!({"id": "mrc"}))["status"], "unknown");
            records.assert_finding("mrc", "unknown", &["180 packets", "trimmed 10", "not judged"]);
            assert_has(
                records.summary(),
                json!({"bytes": bytes, "malformed": 0, "mismarked": 0, "trimmed_packets": 10}),
            );
            assert_has(
                records.flow(json!({"dest_qp": 0x21})),
                json!({
                    "transport": "mrc", "packets": 120, "ce": 5, "mismarked": null,
                    "retransmits": null, "nak": null,
                }),
            );
        }
    }
}

#[test]
fn each_of_its_opcodes_is_known_and_no_other() {
    for opcode in 0xc0..=0xff {
        let is_mrc = WRITES.contains(&opcode) || CONTROL.contains(&opcode);
        let flow = &flows_of([Carrier::V4.packet(opcode, 0, 0)])[0];
        assert_eq!((flow.is_mrc(), flow.counts().mismarked()), (is_mrc, (!is_mrc).into()));
    }
}

#[test]
fn why_blames_no_class_and_no_link_for_it() {
    let dir = Dir::new();
    let mut frames = Carrier::V4.connection(DSCPS);
    frames.drain(..100);
    let records = Records::of(&format!("why {} --fail-on warn", dir.write("in", pcap(frames))));
    assert!(records.all(json!({"type": "cause"})).is_empty());
    records.assert_finding("mrc", "unknown", &[]);
}

#[test]
fn marks_on_its_control_packets_slow_no_data() {
    let marked = (0..60).zip(CONTROL.into_iter().cycle());
    let frames = marked.map(|(psn, opcode)| Carrier::V4.packet(opcode, psn, CE));
    assert_eq!(read_file(&pcap(frames), "").faults(), ["mrc"]);
}

#[test]
fn an_interval_keeps_it_out_of_the_sum_of_other_calm_flows() {
    let rc = [data(1, 0).tos(CE), data(2, 0)].map(|frame| frame.build());
    let frames = [Carrier::V4.packet(WRITE_ONLY, 0, 106)].into_iter().chain(rc);
    let mut live = LiveFlows::default();
    for flow in flows_of(frames) {
        live.entry(flow.key, || flow.origin.clone()).set_reading(&flow.reading());
    }
    let interval = live.take_interval();
    let of_rc = interval.iter().filter(|flow| !flow.is_mrc());
    assert_eq!(of_rc.map(Flow::packets).sum::<u64>(), 2);
}

#[test]
fn roce_between_the_same_hosts_is_still_judged() {
    let rc = [data(0x11, 0).tos(2), data(0x11, 0).tos(2), ack(0x12, 0, 0)].map(|it| it.build());
    let records = read_file(&pcap(Carrier::V4.connection(DSCPS).into_iter().chain(rc)), "");
    assert_eq!(records.one(json!({"id": "mismarked"}))["subject"], "10.0.0.1");
    records.assert_finding("mismarked", "fail", &["2 packets at DSCP 0"]);
    records.assert_finding("loss", "fail", &["0 sequence NAKs and 1 retransmitted"]);
}

#[test]
fn trimming_between_two_points_is_no_remarking() {
    let dir = Dir::new();
    let sent = Carrier::V4.packet(WRITE_ONLY, 0, 106);
    let mut arrived = trim(Carrier::V4.packet(WRITE_ONLY, 0, 46));
    arrived[ETHERNET + 8] -= 1;
    let files =
        [dir.write("tx", pcap(vec![sent; 3])), dir.write("rx", pcap(vec![arrived; 3]))].join(" ");
    let records = Records::of(&format!("read {files}"));
    assert_eq!(records.faults(), ["mrc"]);
    assert_eq!(records.summary()["trimmed_packets"], 3);
}

#[test]
fn trimmed_packets_are_known_in_a_mirror_and_in_sflow() {
    let trimmed = trim(Carrier::V4.packet(WRITE_ONLY, 0, 46));
    let sampled = Body::Ip { protocol: 17, payload: trimmed[ETHERNET + 20..].to_vec() };
    let datagram = udp(6343, sflow(100, &[Frame::new(v4(1), v4(2), sampled)]));
    for frame in [mirror(2, &trimmed), datagram] {
        assert_has(read([frame]).summary(), json!({"malformed": 0, "trimmed_packets": 1}));
    }
}

#[test]
fn a_nack_with_the_length_of_what_it_answers_is_neither_malformed_nor_trimmed() {
    let mut nack = Carrier::V4.packet(NACK, 0, 192);
    nack[ETHERNET + 24..][..2].copy_from_slice(&4144u16.to_be_bytes());
    let records = read_file(&pcap([nack]), "");
    assert_has(records.summary(), json!({"roce_packets": 1, "trimmed_packets": 0}));
}

#[test]
fn trimmed_rc_is_in_no_flow_and_is_named() {
    let records = read_file(&pcap([trim(data(0x11, 0).tos(46).build())]), "");
    assert_eq!(records.faults(), ["unparsed"]);
    records.assert_finding("unparsed", "unknown", &["trimmed 1 of them"]);
}

#[test]
fn other_ports_are_not_judged() {
    for port in [4971u16, 4793] {
        let moved = |mut frame: Vec<u8>| {
            frame[ETHERNET + 22..][..2].copy_from_slice(&port.to_be_bytes());
            frame
        };
        let frames = [WRITE_ONLY, NACK].map(|opcode| moved(Carrier::V4.packet(opcode, 0, 106)));
        let records = read_file(&pcap(frames), "");
        assert_eq!(records.faults(), [""; 0]);
        assert_eq!(records.summary()["other_packets"], 2);
    }
}
