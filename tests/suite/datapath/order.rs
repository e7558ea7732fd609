//! Late requests and reused queue pair numbers, in the kernel's code and in captures.

use roce_common::count::{Concurrent, Volume};
use roce_common::order::{DEEPEST, Gaps, LATEST_MS, Order};
use roce_common::packet::{Class, Packet};
use roce_common::table::{PSN_MASK, Slot, event};

use crate::support::dice::Dice;
use crate::support::*;

const SEQUENCE_NAK: u8 = 0x60;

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

fn acknowledged(psns: impl IntoIterator<Item = u32>) -> Vec<Frame> {
    let psns: Vec<u32> = psns.into_iter().collect();
    let last = ack(0x11, *psns.iter().max().unwrap(), 0);
    psns.into_iter().map(|psn| data(0x21, psn)).chain([last]).collect()
}

fn live(frames: &[Frame]) -> Records {
    let lab = Lab::new();
    let run = Running::run(&format!("-i {TX}"));
    lab.send(frames);
    run.stop()
}

#[test]
fn live_flows_tell_reordering_from_loss() {
    need!(root);
    let deep = [0].into_iter().chain((1..60).rev());
    for frames in [acknowledged([5, 7, 6, 8]), acknowledged(deep)] {
        let records = live(&frames);
        assert_eq!(records.faults(), ["reordering"]);
        assert!(records.all(json!({"type": "episode", "id": "loss"})).is_empty());
    }
    let mut selective = acknowledged([0, 1, 3, 4, 2, 5]);
    selective.insert(3, ack(0x11, 2, SEQUENCE_NAK));
    for frames in [acknowledged([0, 1, 3, 4, 2, 3, 4]), acknowledged([0, 1, 2, 2]), selective] {
        assert_eq!(live(&frames).faults(), ["loss"]);
    }
}

#[test]
fn each_interval_has_its_own_late_requests() {
    use roce_enforce::datapath::Point;
    use roce_model::flows::LiveFlows;
    use roce_model::policy::Mode;
    need!(root);
    let _lab = Lab::new();
    for point in Point::ALL {
        let loaded = Loaded::new(point, "", Mode::Observe, 16);
        let (mut view, mut flows) = (loaded.attachment.view().unwrap(), LiveFlows::default());
        let mut interval = |psns: &[u32]| {
            psns.iter().for_each(|&psn| drop(loaded.pass(&data(0x21, psn).build())));
            view.read(&mut flows, roce_enforce::datapath::Idle::Ignored).unwrap();
            flows.settle(None);
            let parts = flows.take_interval();
            parts.first().map(|flow| (flow.disorder().late, flow.retransmits().unwrap()))
        };
        assert_eq!(interval(&[0, 3, 2, 1]), Some((2, 2)));
        assert_eq!(interval(&[4, 5]), None);
        assert_eq!(interval(&[4, 5]), Some((0, 2)));
        assert_eq!(interval(&[7, 6]), Some((1, 1)));
    }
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

#[test]
fn a_live_flow_at_rest_may_start_again() {
    use roce_enforce::datapath::Point;
    use roce_model::flows::LiveFlows;
    use roce_model::policy::Mode;
    need!(root);
    let _lab = Lab::new();
    let loaded = Loaded::new(Point::Egress, "", Mode::Observe, 16);
    let (mut view, mut flows) = (loaded.attachment.view().unwrap(), LiveFlows::default());
    let unanswered = (0..30).map(|psn| data(0x22, psn).port(50_000));
    let frames: Vec<Frame> = acknowledged(0..50).into_iter().chain(unanswered).collect();
    for _ in 0..2 {
        frames.iter().for_each(|frame| drop(loaded.pass(&frame.build())));
        view.read(&mut flows, roce_enforce::datapath::Idle::AfterTimeout).unwrap();
        flows.settle(None);
        std::thread::sleep(std::time::Duration::from_millis(1100));
        view.read(&mut flows, roce_enforce::datapath::Idle::AfterTimeout).unwrap();
    }
    let of = |qp| {
        let flow = flows.flows().iter().find(|flow| flow.key.id == qp).unwrap();
        (flow.retransmits(), flow.disorder().restarts)
    };
    assert_eq!([of(0x21), of(0x22)], [(Some(0), 1), (Some(30), 0)]);
}
