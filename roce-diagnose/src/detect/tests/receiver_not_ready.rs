use super::*;

pub fn cases() -> Vec<Case> {
    vec![
        fires("an RNR NAK", Connection { rnr_naks: 1, ..HEALTHY }, Warn, PATH)
            .with_evidence([(RnrNakReceived, 1)]),
        silent("a sequence NAK", Connection { naks: 1, ..HEALTHY }),
        silent(
            "the policy allows more",
            (Connection { rnr_naks: 1, ..HEALTHY }, policy("[thresholds]\nrnr_naks = 2")),
        ),
        fires("a port receives them", nic([(RnrNakReceived, 2)]), Warn, PORT)
            .with_evidence([(RnrNakReceived, 2)]),
        fires(
            "a port is out of buffers too",
            nic([(OutOfBuffer, 3), (RnrNakReceived, 2)]),
            Warn,
            PORT,
        )
        .with_evidence([(OutOfBuffer, 3), (RnrNakReceived, 2)]),
        silent("a port counts none", nic([(OutOfBuffer, 0), (RnrNakReceived, 0)])),
    ]
}
