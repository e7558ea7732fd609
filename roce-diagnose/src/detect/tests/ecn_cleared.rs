use super::*;

pub fn cases() -> Vec<Case> {
    vec![
        fires("ECT at one hop and not at the next", at_two_hops(106, 104), Warn, HOPS),
        silent("ECT at both", at_two_hops(106, 106)),
        silent("ECT at neither", at_two_hops(104, 104)),
        silent("a hop sets ECT", at_two_hops(104, 106)),
        fires(
            "a probe arrives without ECN",
            Path { ecn_cleared: Some(1), ..probes(0) },
            Fail,
            PATH,
        ),
        silent("the sender's driver clears it", Path { ecn_cleared: None, ..probes(0) }),
    ]
}
