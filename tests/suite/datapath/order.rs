//! Late requests and reused queue pair numbers, in the kernel's code and in captures.

use roce_common::count::{Concurrent, Volume};
use roce_common::follow::Follow;
use roce_common::order::{DEEPEST, Gaps, LATEST_MS, Order};
use roce_common::packet::{Class, Packet};
use roce_common::table::{PSN_MASK, Slot, event};

use crate::fixtures::datapath_order::*;
use crate::support::dice::Dice;
use crate::support::*;

#[derive(Default)]
struct KernelFlow {
    slot: Slot,
    order: Order,
    gaps: Gaps,
}

impl KernelFlow {
    fn request(&self, now_ms: u64, psn: u32) {
        let packet = Packet { class: Class::Roce, psn: psn & PSN_MASK, ..Packet::default() };
        let stray = || self.gaps.follow(&self.slot, &self.order, packet.psn, 1, now_ms);
        self.slot.follow::<Concurrent>(&packet, Volume::single(&packet), stray);
    }
}

/// Late and resent requests by the kernel's code, given each one's time in milliseconds and PSN.
fn counted(requests: impl IntoIterator<Item = (u64, u32)>) -> (u64, u64) {
    let flow = KernelFlow::default();
    for (now_ms, psn) in requests {
        flow.request(now_ms, psn);
    }
    (flow.order.late.get(), flow.slot.events[event::RETRANSMIT].get())
}

#[test]
fn cpus_that_share_a_flow_find_nothing_resent() {
    let (flow, barrier) = (KernelFlow::default(), std::sync::Barrier::new(2));
    flow.request(0, 0);
    let every_other = |first: u32| {
        for round in 0..2000 {
            (0..100).for_each(|at| flow.request(0, first + 200 * round + 2 * at));
            barrier.wait();
        }
    };
    std::thread::scope(|scope| {
        scope.spawn(|| every_other(1));
        every_other(2);
    });
    assert!(flow.order.late.get() > 0);
    assert_eq!(flow.slot.events[event::RETRANSMIT].get(), 0);
}

#[test]
fn every_first_copy_is_late_and_every_second_is_resent() {
    let mut dice = Dice(4791);
    for round in 0..200 {
        let first = [0, 12_345, PSN_MASK - 1000][round % 3];
        let depth = 1 + dice.below(DEEPEST as usize);
        let mut psns: Vec<u32> = (0..3000).collect();
        psns[1..].sort_by_cached_key(|&psn| psn as usize + dice.below(depth));
        let overtaken =
            |at: &usize| psns[at.saturating_sub(depth)..*at].iter().max() > psns.get(*at);
        let late = (0..psns.len()).filter(overtaken).count() as u64;
        let resent = dice.below(3) * dice.below(40);
        for _ in 0..resent {
            let at = 1 + dice.below(psns.len());
            psns.insert(at, psns[dice.below(at)]);
        }
        let requests = psns.iter().map(|psn| (round as u64 * 1000, first + psn));
        assert_eq!(counted(requests), (late, resent as u64), "round {round}, {depth} deep");
    }
}

#[test]
fn a_gap_that_is_filled_after_a_timeout_or_from_too_far_back_was_lost() {
    for start in [0, (1 << 17) - 10, 1 << 40] {
        let after = |delay| counted([(start, 900), (start, 902), (start + delay, 901)]);
        assert_eq!(after(LATEST_MS), (1, 0));
        // The ACK timeouts from 67 ms on.
        for exponent in 14..=31 {
            assert_eq!(after((4096 << exponent) / 1_000_000), (0, 1), "timeout {exponent}");
        }
    }
    // PSN 1 has the same place in the ring as 513, which is missing.
    assert_eq!(counted((0..513).chain([514, 1]).map(|psn| (0, psn))), (0, 1));
}

/// A capture of bursts with `pause_ms` between them.
fn bursts(pause_ms: u64, bursts: &[Vec<Frame>]) -> Records {
    let timed = (0..).zip(bursts).flat_map(|(round, frames)| {
        (round * pause_ms * 1000..).zip(frames.iter().map(Frame::build))
    });
    read_file(&timed_pcap(timed), "")
}

#[test]
fn psn_0_after_all_was_acknowledged_is_a_new_connection() {
    for lengths in [&[50, 50][..], &[1, 1], &[900, 20, 300, 40]] {
        let connections: Vec<_> = lengths.iter().map(|&len| acknowledged(0..len)).collect();
        let records = bursts(5000, &connections);
        assert_eq!(records.faults(), [""; 0], "{lengths:?}");
        assert_has(
            records.flow(json!({"dest_qp": 0x21})),
            json!({"retransmits": 0, "restarts": lengths.len() - 1}),
        );
    }
    let lossy = [acknowledged(0..50), acknowledged((0..20).chain(10..20))];
    bursts(5000, &lossy).assert_finding("loss", "fail", &["10 retransmitted"]);
}

#[test]
fn what_may_be_a_resend_is_not_taken_for_a_new_connection() {
    let whole = acknowledged(0..50);
    let unanswered = whole[..50].to_vec();
    let answered_with = |psn, syndrome| [&unanswered[..], &[ack(0x11, psn, syndrome)]].concat();
    let cases = [
        (5000, vec![unanswered.clone(), whole.clone()]),
        (5000, vec![answered_with(30, 0), whole.clone()]),
        (5000, vec![answered_with(49, SEQUENCE_NAK), whole.clone()]),
        (5000, vec![whole.clone(), acknowledged(1..50)]),
        (268, vec![whole.clone(), whole.clone()]),
        // The ACKs pass the capture, and never reach the sender.
        (5000, vec![whole.clone(); 3]),
    ];
    for (at, (pause_ms, frames)) in cases.iter().enumerate() {
        assert_eq!(bursts(*pause_ms, frames).faults(), ["loss"], "case {at}");
    }
}
