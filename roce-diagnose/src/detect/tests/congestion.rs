use super::*;

pub fn cases() -> Vec<Case> {
    let marked = |ce, packets| Connection { ce, packets, ..HEALTHY };
    vec![
        fires("five marks in 500 packets", marked(5, 500), Warn, RECEIVER)
            .with_evidence([(CeReceived, 5), (CnpSent, 0)]),
        silent("four marks", marked(4, 100)),
        silent("five marks in 501 packets", marked(5, 501)),
        fires("thin marks that last", marked(150, 30_000), Warn, RECEIVER),
        silent("thin marks that do not last", marked(15, 3000)),
        silent("marks at the background's rate", marked(100, 60_000)),
        silent(
            "the policy asks for more",
            (marked(9, 100), policy("[thresholds]\ncongestion_ratio = 0.1")),
        ),
        fires("CNPs alone", Connection { cnps: 5, ..HEALTHY }, Warn, RECEIVER)
            .with_evidence([(CeReceived, 0), (CnpSent, 5)]),
        fires(
            "marks spread over two queue pairs",
            [0x20, 0x21].map(|qp| Connection { qp, ..marked(3, 100) }),
            Warn,
            RECEIVER,
        )
        .with_evidence([(CeReceived, 6), (CnpSent, 0)]),
        fires(
            "half of what a port receives is marked",
            rail([(CeReceived, 1_500_000)]),
            Warn,
            PORT,
        )
        .with_evidence([
            (CeReceived, 1_500_000),
            (RxPackets, 3_000_000),
            (TxPackets, 3_000_000),
        ]),
        silent("twice what the busiest all-to-all marks", rail([(CeReceived, 1_200_000)])),
        silent(
            "all of it, in a fabric without DCQCN",
            rail([(CeReceived, 3_000_000), (CnpSent, 0)]),
        ),
        silent(
            "the marks of a burst were read, and its packets not yet",
            rail([(CeReceived, 9000), (RxPackets, 50), (RxBytes, 200_000), (TxBytes, 200_000)]),
        ),
        silent("no packets are counted", nic([(CeReceived, 15_000), (CnpHandled, 15_000)])),
        fires("a port handles CNPs", nic([(CnpHandled, 50), (TxPackets, 100)]), Warn, PORT),
        silent(
            "mlx5 made the CNPs up after timeouts",
            nic([(CnpHandled, 50), (CnpSlowRestart, 46), (TxPackets, 100)]),
        ),
    ]
}
