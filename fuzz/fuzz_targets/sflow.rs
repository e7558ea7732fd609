#![no_main]

use roce_formats::capture::Collector;
use roce_model::flows::LiveFlows;
use roce_model::policy::Policy;

libfuzzer_sys::fuzz_target!(|datagram: &[u8]| {
    let (mut collector, mut flows) = (Collector::new(&Policy::default(), 4), LiveFlows::default());
    collector.receive(datagram);
    collector.read(&mut flows, None);
    flows.settle(None);
    let summary = collector.totals().summary();
    assert_eq!(
        collector.totals().listed + summary.untracked_packets,
        summary.roce_packets + summary.tcp_packets
    );
});
