use roce_model::flows::FatalNak;
use roce_model::host::QpState;

use super::*;

pub fn cases() -> Vec<Case> {
    let in_error = || QueuePair { state: QpState::Err, ..queue_pair(106) };
    vec![
        fires(
            "a NAK ends the connection",
            Connection { fatal_nak: Some(FatalNak::RemoteAccess), ..HEALTHY },
            Fail,
            "10.0.0.1#0x120 > 10.0.0.9#0x20",
        )
        .saying("remote access error"),
        silent("NAKs that end nothing", Connection { naks: 1, rnr_naks: 1, ..HEALTHY }),
        fires("retries ran out", nic([(RetriesExceeded, 1)]), Fail, PORT)
            .with_evidence([(RetriesExceeded, 1)]),
        fires("RNR retries ran out", nic([(RnrRetriesExceeded, 1)]), Fail, PORT),
        fires("an access error", nic([(AccessErrors, 1)]), Fail, PORT),
        fires(
            "a completion error that is no flush",
            nic([(CompletionErrors, 9), (FlushErrors, 8)]),
            Warn,
            PORT,
        )
        .with_evidence([(CompletionErrors, 1)]),
        silent("closing flushed its work", nic([(CompletionErrors, 9), (FlushErrors, 9)])),
        fires("a queue pair is in ERR", in_error(), Warn, JOB),
        silent("it was never connected", QueuePair { peer_qp: None, ..in_error() }),
        silent("its port counted no failure", (in_error(), nic([(RetriesExceeded, 0)]))),
    ]
}
