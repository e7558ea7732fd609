#![no_main]

use rocemark::capture::Collector;
use rocemark::flows::LiveFlows;
use rocemark::policy::Policy;

libfuzzer_sys::fuzz_target!(|datagram: &[u8]| {
    let (mut collector, mut flows) = (Collector::new(&Policy::default(), 4), LiveFlows::default());
    collector.receive(datagram);
    collector.read(&mut flows, None);
    flows.settle(None);
    let summary = collector.totals().summary();
    assert_eq!(
        collector.listed_packets() + summary.untracked_packets,
        summary.roce_packets + summary.tcp_packets
    );
});
