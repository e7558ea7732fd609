//! Captures that are flawed in the ways that those from real fabrics are.

use crate::fixtures::capture_sflow::{assert_among, words};
use crate::support::*;

#[test]
fn unreliable_connections_are_judged_in_frames_that_a_switch_cut() {
    const UC_WRITE_MIDDLE: u8 = 0x27;
    let frame = |at: u32| {
        let payload = vec![0; 4096];
        let frame = Frame::roce(v4(1), v4(2), 0x30 + at % 8, UC_WRITE_MIDDLE, at / 8, payload);
        frame.port(4791).build()[..243].to_vec()
    };
    let dir = Dir::new();
    let file = dir.write("cut.pcap", pcap((0..64).map(frame)));
    Records::of(&format!("read {file}")).assert_finding("unparsed", "unknown", &["64", "--mirror"]);
    let records = Records::of(&format!("read --mirror {file}"));
    assert_eq!(records.all(json!({"packets": 8, "bytes": 8 * 4154, "src_port": 4791})).len(), 8);
    assert_eq!(records.faults(), ["low-port-entropy"]);
}

fn block(kind: u32, body: &[u8]) -> Vec<u8> {
    let padded = body.len().next_multiple_of(4);
    let len = 12 + padded as u32;
    [&words(&[kind, len]), body, &vec![0; padded - body.len()], &words(&[len])].concat()
}

/// A section with two interfaces and one packet. Each statistic is of an interface, what that has
/// dropped so far, and what the system has.
fn section(statistics: &[[u32; 3]]) -> Vec<u8> {
    let frame = data(9, 0).build();
    let len = frame.len() as u32;
    let interface = block(1, &words(&[1 << 16, 0]));
    let mut blocks = vec![
        block(0x0a0d_0d0a, &words(&[0x1a2b_3c4d, 0x0001_0000, u32::MAX, u32::MAX])),
        interface.clone(),
        interface,
        block(6, &[words(&[0, 0, 1, len, len]), frame].concat()),
    ];
    for &[on, by_interface, by_system] in statistics {
        let body = [on, 0, 2, 0x0005_0008, 0, by_interface, 0x0007_0008, 0, by_system, 0];
        blocks.push(block(5, &words(&body)));
    }
    blocks.concat()
}

#[test]
fn what_a_pcapng_file_says_was_dropped_is_a_finding() {
    let dir = Dir::new();
    let growing = section(&[[0, 10, 0], [1, 7, 0], [0, 100, 20]]);
    let lossy = dir.write("lossy.pcapng", [growing, section(&[[0, 3, 0]])].concat());
    let other = dir.write("other.pcapng", section(&[[1, 0, 1]]));
    let whole = dir.write("whole.pcapng", section(&[[0, 0, 0]]));
    let records = Records::of(&format!("read {lossy} {other} {whole}"));
    assert_among(&records, "capture-incomplete", "unknown", &["lossy.pcapng", " 130 packets"]);
    assert_among(&records, "capture-incomplete", "unknown", &["other.pcapng", " 1 packet"]);
    assert_eq!(records.all(json!({"id": "capture-incomplete"})).len(), 2);
}
