//! Packets that take many paths come out of order, and none is lost.

use roce_formats::capture::Analysis;
use roce_formats::history::{DEFAULT_BYTES, IntervalCounts};
use roce_model::policy::Policy;

use crate::support::history::{Recording, calm};
use crate::support::*;

const SEQUENCE_NAK: u8 = 0x60;
const WRITES: u32 = 4096;

/// Writes whose order is mixed within each `width`, a power of two, and then an ACK for all.
fn sprayed(qp: u32, width: u32) -> Vec<Frame> {
    let first = qp << 16;
    // With its bits reversed, the order leaves as many gaps open as it can.
    let mixed = |at: u32| (at - at % width) | (!at).reverse_bits() >> (32 - width.ilog2());
    let write = |at| data(qp, first + mixed(at)).port(49_152 + (at % 64) as u16);
    (0..WRITES).map(write).chain([ack(qp + 0x40, first + WRITES - 1, 0)]).collect()
}

/// Ten frames in a microsecond, as on a fast link.
fn fast(frames: &[Frame]) -> Vec<u8> {
    timed_pcap((0..).zip(frames).map(|(at, frame)| (at / 10, frame.build())))
}

fn causes(file: &str) -> Vec<String> {
    let records = Records::of(&format!("why {file}"));
    let causes = records.all(json!({"type": "cause"}));
    causes.iter().map(|cause| cause["id"].as_str().unwrap().into()).collect()
}

#[test]
fn reordering_is_no_alarm_however_wide() {
    let dir = Dir::new();
    for width in [8, 512, 4096] {
        let several: Vec<Frame> = (1..4).flat_map(|qp| sprayed(qp, width)).collect();
        let without_ack = &several[..WRITES as usize];
        for frames in [&several[..], without_ack] {
            let file = dir.write("in", fast(frames));
            assert_eq!(
                Records::of(&format!("read {file} --fail-on warn")).faults(),
                ["reordering"]
            );
            rocemark(&format!("why {file} --fail-on warn")).ok();
            assert_eq!(causes(&file), [""; 0], "{width} wide");
        }
    }
}

#[test]
fn loss_amid_reordering_is_still_found() {
    let dir = Dir::new();
    let last = (1 << 16) + WRITES - 1;
    for more in [data(1, last), ack(0x41, last, SEQUENCE_NAK)] {
        let file = dir.write("in", fast(&[sprayed(1, 512), vec![more], sprayed(2, 8)].concat()));
        Records::of(&format!("read {file}")).assert_finding("loss", "fail", &[]);
        assert_eq!(causes(&file), ["lossy-link"]);
    }
}

#[test]
fn late_packets_do_not_turn_what_a_second_capture_missed_into_loss() {
    let dir = Dir::new();
    let mut all: Vec<Frame> = writes(1000, 106).into_iter().chain([ack(0x21, 999, 0)]).collect();
    all[500..508].reverse();
    let mut thinned = all.clone();
    thinned.drain(100..103);
    let files = [dir.write("a", fast(&all)), dir.write("b", fast(&thinned))].join(" ");
    assert_eq!(Records::of(&format!("read {files}")).faults(), ["reordering"]);
}

#[test]
fn the_history_does_not_record_late_packets_as_resent() {
    let in_order = |psn| data(1, psn);
    let resent = [0, 1, 2, 1, 2].map(in_order).to_vec();
    for (frames, expected) in [(sprayed(1, 8), &[][..]), (resent, &["lossy-link"])] {
        let mut analysis = Analysis::new(&Policy::default(), 16, None);
        analysis.read("in", &fast(&frames)[..]).unwrap();
        let dir = Dir::new();
        let mut recording = Recording::new(&dir.path("history.db"), DEFAULT_BYTES, 1);
        let counts = IntervalCounts::of_flow(&analysis.finish().flows[0], 1.0);
        recording.second(|_| calm(10));
        recording.second(|_| calm(10)).counts.push(counts);
        recording.close();
        assert_eq!(causes(&dir.path("history.db")), expected);
    }
}

#[test]
fn a_flow_that_lost_a_packet_is_listed_before_one_that_is_only_reordered() {
    let dir = Dir::new();
    let file = dir.write("in", fast(&[sprayed(1, 8), vec![data(2, 0), data(2, 0)]].concat()));
    for key in ["trouble", "loss"] {
        assert_eq!(Records::of(&format!("read {file} --sort {key}")).flows()[0]["dest_qp"], 2);
    }
}
