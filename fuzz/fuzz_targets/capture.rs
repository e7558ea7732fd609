//! Whatever a capture holds, its flows add up to its totals.
#![no_main]

use roce_formats::capture::Analysis;
use roce_model::Ledger;
use roce_model::policy::Policy;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let policy = Policy::default();
    let mut analysis = Analysis::new(&policy, 16, None);
    if analysis.read("input", bytes).is_ok() {
        let traffic = analysis.finish();
        let (summary, in_flows) = (
            traffic.totals.summary(),
            traffic.flows.iter().map(|flow| flow.packets()).sum::<u64>(),
        );
        assert_eq!(
            in_flows + summary.untracked_packets,
            summary.roce_packets + summary.tcp_packets
        );
        traffic.timeline.bins();
        let totals = traffic.totals.clone();
        let mut ledger = Ledger::default();
        ledger.captured = traffic;
        roce_diagnose::findings(&ledger.whole(totals), &policy);
    }
});
