use super::*;

pub fn cases() -> Vec<Case> {
    vec![
        fires("a sequence NAK", Connection { naks: 1, resent: 4, ..HEALTHY }, Fail, PATH)
            .with_evidence([(NakReceived, 1), (Retransmits, 4)]),
        fires("resending after a timeout", Connection { resent: 1, ..HEALTHY }, Fail, PATH)
            .with_evidence([(NakReceived, 0), (Retransmits, 1)]),
        fires(
            "resending, with the way back not seen",
            Connection { resent: 1, shows_replies: false, ..HEALTHY },
            Fail,
            PATH,
        )
        .with_evidence([(Retransmits, 1)]),
        silent("resending after an RNR NAK", Connection { rnr_naks: 1, resent: 4, ..HEALTHY }),
        silent("packets that only came late", Connection { late: 4, ..HEALTHY }),
        silent(
            "resending for a small MTU is `path-mtu`",
            Connection { large_resends: Some(3), ..HEALTHY },
        ),
        fires("a port's sequence errors", nic([(OutOfSequence, 1)]), Fail, PORT)
            .with_evidence([(OutOfSequence, 1)]),
        fires("the same in its whole life", nic([(OutOfSequence, 1)]).in_its_life(), Warn, PORT),
        silent(
            "the policy allows more",
            (nic([(OutOfSequence, 1)]), policy("[thresholds]\nloss_events = 2")),
        ),
        silent("one NAK in a million packets", rail([(NakReceived, 3)])),
        fires("more", rail([(NakReceived, 4)]), Fail, PORT),
        silent("one timeout in a second", rail([(AckTimeouts, 1)])),
        fires("two", rail([(AckTimeouts, 2)]), Fail, PORT),
        silent(
            "all rails get sprayed packets",
            [9000; 3].map(|late| rail([(OutOfSequence, late), (NakReceived, 0)])),
        ),
        fires(
            "one rail alone has gaps",
            [9000, 0, 0].map(|late| rail([(OutOfSequence, late), (NakReceived, 0)])),
            Fail,
            PORT,
        ),
        fires("a switch drops at ingress", switch_port([(RxDiscards.at(3), 9)]), Fail, "leaf/1"),
        fires("discards on RoCE's priority", nic([(RxDiscards.at(3), 1)]), Fail, PORT),
        silent("discards on another priority", nic([(RxDiscards.at(0), 1)])),
        fires("discards of any traffic", switch_port([(TxDiscards, 1)]), Warn, "leaf/1"),
        silent("the same in its whole life", switch_port([(TxDiscards, 1000)]).in_its_life()),
        fires(
            "over one early resend in a million",
            nic([(AdaptiveRetransmits, 3), (TxPackets, 2_000_000)]),
            Warn,
            PORT,
        ),
        silent("fewer early resends", nic([(AdaptiveRetransmits, 1), (TxPackets, 2_000_000)])),
    ]
}
