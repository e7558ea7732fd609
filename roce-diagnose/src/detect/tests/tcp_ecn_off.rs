use roce_model::flows::TcpEcn;

use super::*;

pub fn cases() -> Vec<Case> {
    vec![
        fires("100 kB with no ECT", TCP, Warn, SENDER),
        silent("99 kB", Tcp { packets: 99, ..TCP }),
        silent("its packets have ECT", Tcp { tos: 2, ..TCP }),
        fires(
            "the handshake declined ECN",
            Tcp { tos: 2, negotiated: Some(TcpEcn::None), ..TCP },
            Warn,
            SENDER,
        ),
        silent("the handshake agreed on ECN", Tcp { negotiated: Some(TcpEcn::Classic), ..TCP }),
        silent("the policy wants none", (TCP, policy("[host]\ntcp_ecn = 0"))),
        silent("RoCE, which is `not-ect`", Connection { tos: 104, ..HEALTHY }),
    ]
}
