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
        fires("a port receives marks", nic([(CeReceived, 5), (RxPackets, 500)]), Warn, PORT)
            .with_evidence([(CeReceived, 5), (RxPackets, 500)]),
        silent("a port receives few", nic([(CeReceived, 5), (RxPackets, 501)])),
        fires("a port handles CNPs", nic([(CnpHandled, 50), (TxPackets, 100)]), Warn, PORT),
        silent(
            "mlx5 made the CNPs up after timeouts",
            nic([(CnpHandled, 50), (CnpSlowRestart, 46), (TxPackets, 100)]),
        ),
    ]
}
