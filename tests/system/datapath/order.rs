//! Late requests and reused queue pair numbers, in the real programs.

use crate::fixtures::datapath_order::*;
use crate::support::*;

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
    use roce_enforce::datapath::HookPoint;
    use roce_model::flows::LiveFlows;
    use roce_model::policy::Mode;
    need!(root);
    let _lab = Lab::new();
    for point in HookPoint::ALL {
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

#[test]
fn a_live_flow_at_rest_may_start_again() {
    use roce_enforce::datapath::HookPoint;
    use roce_model::flows::LiveFlows;
    use roce_model::policy::Mode;
    need!(root);
    let _lab = Lab::new();
    let loaded = Loaded::new(HookPoint::Egress, "", Mode::Observe, 16);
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

/// The kernel's clock counts ticks, whose length the loader has to tell.
#[test]
fn a_gap_that_is_filled_after_a_timeout_was_resent() {
    use roce_enforce::datapath::HookPoint;
    use roce_model::policy::Mode;
    need!(root);
    let _lab = Lab::new();
    let loaded = Loaded::new(HookPoint::Ingress, "", Mode::Observe, 16);
    [0, 2].into_iter().for_each(|psn| drop(loaded.pass(&data(0x21, psn).build())));
    std::thread::sleep(std::time::Duration::from_millis(67));
    loaded.pass(&data(0x21, 1).build());
    let flow = &loaded.read().0[0];
    assert_eq!((flow.disorder().late, flow.resent()), (0, Some(1)));
}
