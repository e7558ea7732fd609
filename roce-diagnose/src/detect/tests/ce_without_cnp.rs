use super::*;

pub fn cases() -> Vec<Case> {
    vec![
        fires("five marks and no CNP", Connection { ce: 5, ..HEALTHY }, Warn, PATH)
            .with_evidence([(CeReceived, 5), (CnpSent, 0)]),
        silent("four marks", Connection { ce: 4, ..HEALTHY }),
        silent("one CNP answers them", Connection { ce: 50, cnps: 1, ..HEALTHY }),
        fires(
            "the way back is not seen",
            Connection { ce: 5, shows_replies: false, ..HEALTHY },
            Unknown,
            PATH,
        )
        .with_evidence([(CeReceived, 5)]),
        fires("a port sends none", nic([(CeReceived, 5), (CnpSent, 0)]), Warn, PORT)
            .with_evidence([(CeReceived, 5), (CnpSent, 0)]),
        silent("a port sends one", nic([(CeReceived, 5), (CnpSent, 1)])),
        silent("a port does not count its CNPs", nic([(CeReceived, 5)])),
    ]
}
