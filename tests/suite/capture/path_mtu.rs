//! Only large packets unanswered is `path-mtu`, and no other loss is.

use crate::support::dice::Dice;
use crate::support::*;

const SEQUENCE_NAK: u8 = 0x60;
const RNR_NAK: u8 = 0x20;
const SMALL: usize = 256;
const LARGE: usize = 4096;

/// Connection number `qp` sends writes of these sizes, four at a time. It goes back after each
/// round, and gives up after eight without progress. `arrives` gets each packet's place and size.
fn transfer(
    qp: u16,
    first_psn: u32,
    sizes: &[usize],
    mut arrives: impl FnMut(usize, usize) -> bool,
) -> Vec<Frame> {
    let psn = |at: usize| (first_psn + at as u32) & 0xff_ffff;
    let answer = |at, syndrome| ack(0x100 + u32::from(qp), psn(at), syndrome);
    let mut frames = Vec::new();
    let (mut expected, mut tries, mut has_sent_nak) = (0, 0, false);
    while expected < sizes.len() && tries < 8 {
        tries += 1;
        for (at, &size) in sizes.iter().enumerate().skip(expected).take(4) {
            frames.push(Frame::write(v4(1), v4(2), 0x200 + u32::from(qp), psn(at), size));
            if !arrives(at, size) {
                continue;
            }
            if at == expected {
                frames.push(answer(at, 0));
                (expected, tries, has_sent_nak) = (at + 1, 0, false);
            } else if !has_sent_nak {
                frames.push(answer(expected, SEQUENCE_NAK));
                has_sent_nak = true;
            }
        }
    }
    frames.into_iter().map(|frame| frame.port(50_000 + qp)).collect()
}

fn small_mtu(_: usize, size: usize) -> bool {
    size <= 1024
}

#[test]
fn only_large_requests_unanswered_is_path_mtu() {
    for first_psn in [0, 77_000, 0xff_fffe] {
        let with_nak = transfer(1, first_psn, &[SMALL, 1024, LARGE, SMALL], small_mtu);
        let silent = transfer(1, first_psn, &[SMALL, SMALL, 2048, LARGE], small_mtu);
        let beside_another = [
            transfer(1, first_psn, &[LARGE; 9], small_mtu),
            transfer(2, first_psn, &[SMALL; 5], small_mtu),
        ];
        for frames in [with_nak, silent, beside_another.concat()] {
            let records = read(frames);
            assert_eq!(records.faults(), ["path-mtu"], "from {first_psn}");
            records.assert_finding("path-mtu", "fail", &["10.0.0.2#0x201"]);
        }
    }
}

#[test]
fn a_peer_that_was_not_heard_from_again_is_named_as_a_cause() {
    let doubts = |sizes: &[usize]| {
        read(transfer(1, 0, sizes, small_mtu)).finding("path-mtu").contains("peer stopped")
    };
    assert!(doubts(&[SMALL, LARGE]));
    assert!(!doubts(&[SMALL, LARGE, SMALL]));
}

#[test]
fn another_flows_loss_is_still_told() {
    let mut is_first = true;
    let lossy = transfer(2, 500, &[SMALL; 8], |_, _| !std::mem::take(&mut is_first));
    let records = read([transfer(1, 0, &[SMALL, LARGE, SMALL], small_mtu), lossy].concat());
    records.assert_finding("path-mtu", "fail", &["#0x201"]);
    records.assert_finding("loss", "fail", &["1 sequence NAK and 4 retransmitted", "#0x202"]);
}

#[test]
fn a_dead_peer_is_loss() {
    let dies_at = |qp, end: usize, sizes: &[usize]| transfer(qp, 0, sizes, |at, _| at < end);
    let cases = [
        dies_at(1, 0, &[LARGE; 4]),
        dies_at(1, 0, &[SMALL, LARGE]),
        dies_at(1, 2, &[SMALL, LARGE, LARGE]),
        dies_at(1, 1, &[SMALL, SMALL, LARGE]),
        dies_at(1, 1, &[SMALL, LARGE, SMALL]),
        [dies_at(1, 1, &[SMALL, LARGE]), dies_at(2, 2, &[SMALL; 3])].concat(),
        [dies_at(2, 2, &[LARGE; 2]), dies_at(1, 1, &[SMALL, LARGE])].concat(),
    ];
    for (at, frames) in cases.into_iter().enumerate() {
        assert_eq!(read(frames).faults(), ["loss"], "case {at}");
    }
}

#[test]
fn neither_one_direction_nor_a_full_receiver_is_path_mtu() {
    let blocked = transfer(1, 0, &[SMALL, LARGE, SMALL], small_mtu);
    assert_eq!(read(blocked.into_iter().filter(|frame| frame.src == v4(1))).faults(), ["loss"]);

    let mut refused = transfer(1, 0, &[SMALL, LARGE], small_mtu);
    refused.push(ack(0x101, 1, RNR_NAK).port(50_001));
    assert!(!read(refused).faults().contains(&"path-mtu"));
}

#[test]
fn random_loss_is_not_path_mtu() {
    let mut dice = Dice(1500);
    for round in 0..40 {
        let sizes: Vec<usize> = (0..30).map(|_| [SMALL, LARGE][dice.below(2)]).collect();
        let percent = 20 + round;
        let first_large = sizes.iter().position(|size| *size == LARGE);
        let mut large_copies = 0;
        // To lose every copy of the first large packet is just what a small MTU does.
        let arrives = |at, _| {
            large_copies += usize::from(Some(at) == first_large);
            dice.below(100) >= percent || (Some(at) == first_large && large_copies >= 7)
        };
        assert_eq!(read(transfer(1, 0, &sizes, arrives)).faults(), ["loss"], "{percent}% lost");
    }
}

#[test]
fn why_lets_it_hide_no_loss_between_other_hosts() {
    let (dir, start) = (Dir::new(), 1_700_000_000);
    let frames = transfer(1, 0, &[SMALL, SMALL, LARGE, SMALL], small_mtu);
    let times = (0..).map(|at| at * 1000);
    dir.write("blocked.pcap", timed_pcap(times.zip(frames.iter().map(Frame::build))));
    let ids = || {
        let causes = scenarios::causes_of(&dir.path(""));
        causes.iter().map(|cause| cause["id"].clone()).collect::<Vec<_>>()
    };
    assert_eq!(ids(), ["path-mtu"]);
    let lost = format!("{start},gpu9,eth0,0\n{},gpu9,eth0,50\n", start + 10);
    dir.write("counters.csv", format!("time,node,port,nak_received\n{lost}"));
    assert_eq!(ids(), ["path-mtu", "lossy-link"]);
}
