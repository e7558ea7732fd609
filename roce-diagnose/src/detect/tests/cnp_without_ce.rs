use super::*;

pub fn cases() -> Vec<Case> {
    vec![
        fires("five CNPs and no mark", Connection { cnps: 5, ..HEALTHY }, Unknown, PATH)
            .saying("5 CNPs"),
        silent("four CNPs", Connection { cnps: 4, ..HEALTHY }),
        silent("one mark is in view", Connection { cnps: 50, ce: 1, ..HEALTHY }),
        silent("a sender's port never sees its marks", nic([(CnpHandled, 50), (CeReceived, 0)])),
    ]
}
