//! A billion packets through the real programs, from both CPUs, while a reader follows them.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use roce_enforce::datapath::{HookPoint, Idle};
use roce_model::flows::LiveFlows;

use crate::support::kernel::{Options, test_run};
use crate::support::*;

const BURST: u32 = 100_000;

#[test]
fn every_packet_and_byte_is_counted_on_each_path() {
    need!(root, "ip");
    let _lab = Lab::new();
    let loaded = Loaded::on_mirror(HookPoint::Ingress, false);
    // A test run repeats one packet. ACKs and CNPs have no sequence that this would break.
    let frames = [
        ack(2, 0, 0),
        ack(2, 0, 0).tos(CE),
        cnp(2),
        ack(3, 0, 0x60).tagged(&[100]),
        mirror(2, &ack(4, 0, 0).tos(CE).build()),
        vxlan(7, &tcp(80, 0x10)).tos(0),
        tcp(80, 0x10),
        udp(53, vec![0; 40]).tos(0),
    ]
    .map(|frame| frame.build());
    let packets = size(16_000_000, 1_000_000_000);
    let each = packets / frames.len() as u64;
    let mut view = loaded.attachment.view().unwrap();
    let mut flows = LiveFlows::default();
    let running = AtomicUsize::new(2);
    std::thread::scope(|scope| {
        for cpu in 0..2 {
            let (program, frames, running) = (loaded.fd(), &frames, &running);
            scope.spawn(move || {
                lab::pin_to_cpu(cpu);
                let bursts = frames.iter().cycle().take((packets / 2) as usize / BURST as usize);
                let options = Options { repeat: BURST, ..Options::default() };
                let failures = bursts.filter(|frame| test_run(program, frame, options).is_err());
                let failures = failures.count();
                running.fetch_sub(1, Relaxed);
                assert_eq!(failures, 0);
            });
        }
        while running.load(Relaxed) > 0 {
            view.read(&mut flows, Idle::Ignored).unwrap();
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
    });
    view.read(&mut flows, Idle::Ignored).unwrap();

    let summary = view.totals().summary();
    // A mirror's own headers are no part of the packet.
    let mirror_header = frames[4].len() - frames[0].len();
    let bytes = frames.iter().map(Vec::len).sum::<usize>() - mirror_header;
    assert_eq!((summary.packets, summary.bytes), (packets, each * bytes as u64));
    assert_eq!([summary.ce, summary.cnp, summary.other_packets], [2 * each, each, each]);
    assert_eq!(flows.flows().iter().map(|flow| flow.packets()).sum::<u64>(), packets - each);
    let naks = flows.flows().iter().filter_map(|flow| flow.carried()).map(|carried| carried.nak);
    assert_eq!(naks.sum::<u64>(), each);
}
