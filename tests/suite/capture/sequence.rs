//! What PSNs, opcodes and NAK codes tell apart from loss.

use crate::fixtures::capture_sequence::*;
use crate::support::*;

const SEQUENCE_NAK: u8 = 0x60;
const READ_REQUEST: u8 = 0x0c;

fn with_opcode(frame: &Frame, opcode: u8) -> Vec<u8> {
    const OPCODE_OFFSET: usize = 14 + 20 + 8;
    let mut bytes = frame.build();
    bytes[OPCODE_OFFSET] = opcode;
    bytes
}

/// Writes in this order from PSN `first`, and then an ACK for the highest.
fn acknowledged(first: u32, order: &[u32]) -> Vec<Frame> {
    let psn = |offset: &u32| (first + offset) & 0xff_ffff;
    let last = ack(0x11, psn(order.iter().max().unwrap()), 0);
    order.iter().map(|offset| data(0x21, psn(offset))).chain([last]).collect()
}

#[test]
fn a_late_packet_is_not_lost() {
    for (first, depth) in [(0, 2), (1000, 7), (0xff_ff80, 64)] {
        let mut order: Vec<u32> = (0..400).collect();
        order.chunks_mut(depth).for_each(<[u32]>::reverse);
        let frames = acknowledged(first, &order);
        assert_eq!(read(frames.clone()).faults(), ["reordering"], "{depth} deep");
        read(frames.clone()).assert_finding("reordering", "unknown", &["no NAK"]);
        read(frames[..400].to_vec()).assert_finding("reordering", "unknown", &["not in view"]);
    }
}

#[test]
fn a_gap_that_is_filled_after_a_nak_or_by_going_back_is_loss() {
    assert_eq!(read(acknowledged(0, &[0, 1, 3, 4, 2, 3, 4, 5])).faults(), ["loss"]);
    let mut selective = acknowledged(0, &[0, 1, 3, 4, 2, 5]);
    selective.insert(3, ack(0x11, 2, SEQUENCE_NAK));
    assert_eq!(read(selective).faults(), ["loss"]);
}

#[test]
fn what_comes_after_a_timeout_was_lost() {
    for (delay, id) in [(40, "reordering"), (66_000, "loss")] {
        let times = [0, 5, 10, 10 + delay, 15 + delay];
        let frames = acknowledged(0, &[0, 1, 3, 2]).into_iter().map(|frame| frame.build());
        assert_eq!(read_file(&timed_pcap(times.into_iter().zip(frames)), "").faults(), [id]);
    }
}

#[test]
fn reads_that_use_up_psns_may_come_late_too() {
    // A READ at 0 has 16 packets for its response.
    for order in [[16, 0, 17], [0, 17, 16]] {
        let request = |round: u32, at: u32| {
            let opcode = if at == 0 { READ_REQUEST } else { 0x0a };
            with_opcode(&data(0x21, 18 * round + at), opcode)
        };
        let requests = (0..50).flat_map(|round| order.map(|at| request(round, at)));
        assert_eq!(read_file(&pcap(requests), "").faults(), ["reordering"], "{order:?}");
    }
}

#[test]
fn neither_loss_nor_a_new_connection_is_blamed_on_the_capture() {
    let mut lost = acknowledged(0, &(0..50).chain(100..150).collect::<Vec<_>>());
    lost[100] = ack(0x11, 50, SEQUENCE_NAK);
    assert_eq!(read(lost).faults(), ["loss"]);
    let timed = |psn: u32| (200 * u64::from(psn), data(0x21, psn).build());
    let reused = (0..200).chain(30_000..30_200).map(timed);
    assert_eq!(read_file(&timed_pcap(reused), "").faults(), [""; 0]);
}

#[test]
fn a_capture_that_missed_packets_says_how_many() {
    let thinned = |step| read(acknowledged(7, &(0..7000).step_by(step).collect::<Vec<_>>()));
    thinned(14).assert_finding("capture-incomplete", "unknown", &["6487 requests (93%)"]);
    thinned(2).assert_finding("capture-incomplete", "unknown", &["(50%)"]);
    assert_eq!(thinned(1).faults(), [""; 0]);

    let reads = (0..100).map(|at| with_opcode(&data(0x21, 16 * at), READ_REQUEST));
    assert_eq!(read_file(&pcap(reads), "").faults(), [""; 0]);
}

#[test]
fn a_peak_is_never_below_the_mean() {
    let records = read(writes(5, 106));
    let rate = |name: &str| records.flows()[0][name].as_f64().unwrap();
    assert!(rate("peak_bits_per_second") >= rate("bits_per_second"));
}

#[test]
fn a_fatal_nak_names_its_flow_and_its_code() {
    for (syndrome, code) in [(0x61, "invalid request"), (0x62, "access"), (0x63, "operational")] {
        let records = read(refused_with(syndrome));
        records.assert_finding("qp-failed", "fail", &["10.0.0.1#0x11 > 10.0.0.2#0x21", code]);
    }
    assert_eq!(read(refused_with(0x1f)).faults(), [""; 0]);
}

#[test]
fn xrc_counts_as_rc_and_a_vendors_transport_is_unknown() {
    let lossy = |prefix: u8| {
        let write = |psn| with_opcode(&data(0x21, psn), prefix | 0x0a);
        let nak = with_opcode(&ack(0x11, 2, SEQUENCE_NAK), prefix | 0x11);
        read_file(&pcap([write(1), write(3), nak, write(2), write(3)]), "")
    };
    lossy(0xa0).assert_finding("loss", "fail", &["1 sequence NAK and 2 retransmitted"]);
    let vendors = lossy(0xc0);
    assert!(!vendors.flows().is_empty());
    assert!(vendors.flows().iter().all(|flow| flow["retransmits"].is_null()));
}

#[test]
fn unreliable_connections_need_source_ports_too() {
    const UC_WRITE_ONLY: u8 = 0x2a;
    for (ports, is_low) in [(1, true), (8, false)] {
        let frame = |qp: u16| data(0x30 + u32::from(qp), 0).port(49_152 + qp % ports);
        let records = read_file(&pcap((0..8).map(|qp| with_opcode(&frame(qp), UC_WRITE_ONLY))), "");
        assert_eq!(records.faults().contains(&"low-port-entropy"), is_low);
    }
}
